"""Elementwise formulas as one GPU kernel each, where numpy would make a pass for every operation.

A formula is a CUDA C++ expression in its arrays' names and their type, `T`. It keeps to the syntax that
Python shares, so that the tests can evaluate the same text with no GPU.
"""

from functools import cache
from typing import Any

from ckptscope.runtime.arrays import Array, ArrayModule


def can_fuse(xp: ArrayModule, *arrays: Array | None) -> bool:
    """Whether these are all on the device, and all float32 or all float64."""
    if not hasattr(xp, "ElementwiseKernel"):
        return False
    dtypes = {None if array is None else array.dtype.name for array in arrays}
    return dtypes in ({"float32"}, {"float64"})


def fused(xp: ArrayModule, formula: str, *, out: Array | None = None, **arrays: Array) -> Array:
    """The formula's value over arrays that broadcast together."""
    return _kernel(xp, formula, tuple(arrays))(*arrays.values(), *([] if out is None else [out]))


@cache
def _kernel(xp: ArrayModule, formula: str, names: tuple[str, ...]) -> Any:
    parameters = ", ".join(f"T {name}" for name in names)
    return xp.ElementwiseKernel(parameters, "T result", f"result = {formula}", "ckptscope_fused")
