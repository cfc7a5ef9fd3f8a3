"""Floats to another float type, rounded once, and never past its range."""

import re
from collections.abc import Iterator

import numpy as np

from ckptscope.errors import UsageError
from ckptscope.model import DType, Kind, Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.storage.base import Values
from ckptscope.runtime.kernels.casting import float_limits, is_native

_TARGETS = (
    *("float16", "bfloat16", "float32", "float64"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)
_SHORT_NAMES = {"bf16": "bfloat16", "half": "float16", "float": "float32", "double": "float64"} | {
    f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)
}


def float_type(name: str) -> DType:
    """The type that a user names, with any library's prefix, such as `torch.`."""
    bare = re.sub(r"^[a-z_.]+\.", "", name.strip().lower())
    full = _SHORT_NAMES.get(bare, bare)
    if full not in _TARGETS:
        hint = f"Floats can be cast to {', '.join(_TARGETS)}. Other tensors keep their types."
        raise UsageError(f"cannot cast to {name!r}", hint=hint)
    return DTYPES[full]


def can_overflow(stored: DType, written: DType) -> bool:
    if stored.kind is not Kind.FLOAT:
        return False
    before, after = (float(float_limits(dtype.to_numpy()).max) for dtype in (stored, written))
    return after < before


def cast_blocks(tensor: Tensor, dtype: DType) -> Iterator[Values]:
    """`tensor.blocks()`, each rounded to the nearest value of `dtype`, ties to even."""
    blocks, start = tensor.blocks(), 0
    largest = float(float_limits(dtype.to_numpy()).max)
    for block in blocks:
        with np.errstate(all="ignore"):
            # ml_dtypes converts few pairs of narrow types directly, and float32 holds them all.
            values = block if block.itemsize >= 4 else block.astype(np.float32)
            rounded = _round(values, dtype)
            fits = -largest <= float(values.min()) and float(values.max()) <= largest
            lost = [] if fits else np.flatnonzero(_is_lost(values, rounded))[:1].tolist()
        if lost:
            error = _overflow(tensor, start + lost[0], float(values[lost[0]]), dtype, largest)
            for _ in blocks:  # If the value is there through damage, the checksum should say so.
                pass
            raise error
        yield rounded
        start += len(block)


def _round(values: Values, dtype: DType) -> Values:
    target = dtype.to_numpy()
    needs_care = values.dtype == np.float64 and not is_native(target)
    return (_round_to_odd(values) if needs_care else values).astype(target, copy=False)


def _round_to_odd(values: Values) -> Values:
    """float64 as float32 that rounds on to a narrower type just as the float64 itself would.

    Rounding to nearest twice can make a tie of what was none. A last bit that is set when inexact cannot.
    """
    nearest = values.astype(np.float32)
    went_up = np.abs(nearest) > np.abs(values)
    odd: Values = (nearest.view(np.uint32) - went_up) | (nearest != values)
    return odd.view(np.float32)


def _is_lost(values: Values, rounded: Values) -> Values:
    """Where a number became Inf or NaN, or, in a type with no Inf, where Inf became NaN."""
    result = rounded.astype(values.dtype)
    lost: Values = ~np.isfinite(result) & ~np.isnan(values) & (result != values)
    return lost


def _overflow(tensor: Tensor, at: int, value: float, dtype: DType, largest: float) -> UsageError:
    index = [int(number) for number in np.unravel_index(at, tensor.shape)]
    place = f" at {index}" if index else ""
    return UsageError(
        f"the value {value:.9g}{place} overflows {dtype}, whose largest is {largest:.6g}",
        where=f"tensor {tensor.name!r}",
        hint="Nothing was written. Choose a `dtype=` with a wider range, or leave it out with `exclude=`.",
    )
