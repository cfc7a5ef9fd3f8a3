"""PyTorch's types. The program states each result's, so operands are brought to that."""

from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, is_array, is_narrow_float
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.axes import normalize_axes

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def result_dtype(ctx: OpContext, position: int = 0) -> np.dtype[Any]:
    """To compute in: float32 for any narrower float."""
    stated = ctx.output_type(position).dtype
    dtype = np.dtype(np.float32) if stated is None else stated.to_numpy()
    return np.dtype(np.float32) if is_narrow_float(dtype) else dtype


def in_dtype(ctx: OpContext, value: Any, dtype: np.dtype[Any]) -> Array:
    return (
        value.astype(dtype, copy=False) if is_array(value) else ctx.xp.asarray(np.array(value).astype(dtype))
    )


def promoted(ctx: OpContext, *values: Any) -> list[Array]:
    """Tensors and plain numbers. None stays."""
    dtype = result_dtype(ctx)
    return [None if each is None else in_dtype(ctx, each, dtype) for each in values]


def comparable(ctx: OpContext, *values: Any) -> list[Array]:
    """The highest kind decides, and in that kind a tensor with axes comes before one without, or a number."""

    def rank(value: Any) -> tuple[int, int, int]:
        dtype = value.dtype if is_array(value) else np.array(value).dtype
        return _KINDS[dtype.kind], min(value.ndim, 1) if is_array(value) else -1, dtype.itemsize

    best = max(values, key=rank)
    dtype = best.dtype if is_array(best) else np.dtype(np.float32 if isinstance(best, float) else np.int64)
    dtype = np.dtype(np.int64) if dtype.kind in "iu" else dtype
    return [in_dtype(ctx, each, dtype) for each in values]


def axes_of(x: Array, dim: int | tuple[int, ...] | None) -> tuple[int, ...]:
    """None, or no axis, stands for all. A scalar's are all none."""
    listed = (dim,) if isinstance(dim, int) else dim
    return normalize_axes(listed, x.ndim) if listed and x.ndim else tuple(range(x.ndim))


def for_each(values: Any, count: int) -> tuple[Any, ...]:
    """A list with one item stands for that item on every axis."""
    listed = values if isinstance(values, tuple) else (values,)
    return listed * count if len(listed) == 1 else listed
