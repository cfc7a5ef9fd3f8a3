"""The values of outputs, in the forms in which they are compared in full."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.diff.run.count_sketch import as_real, norm_of
from ckptscope.analysis.pairing.axes import squeezed
from ckptscope.runtime.arrays import HostArray

_MAX_MASK = -9000
"""Masks write -1e4 or less, which bfloat16 rounds to a little more."""
_MASK_GAP = 100
"""How many times larger a mask's value is than any other, and than its own spread."""
_SAME = 1e-6


def as_array(value: Any) -> HostArray | None:
    """A list or a map as one array: stacked if its items have one shape, or else end to end."""
    if not isinstance(value, list | dict):
        return value if isinstance(value, np.ndarray) else None
    items = value.values() if isinstance(value, dict) else value
    found = [np.asarray(e, object) if isinstance(e, bytes) else e for e in items]
    found = [np.asarray(e) if isinstance(e, int | float) else as_array(e) for e in found]
    arrays = [each for each in found if each is not None]
    if len(arrays) < len(found):
        return None
    if len({each.shape for each in arrays}) > 1:
        return np.concatenate([each.reshape(-1) for each in arrays])
    return np.stack(arrays) if arrays else np.zeros(0)


def as_numbers(value: Any) -> HostArray | None:
    """Strings become their hashes, which are integers."""
    array = as_array(value)
    if array is None or array.dtype.kind not in "Oc":
        return array
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag])
    return as_real(array).astype(np.int64)


def are_ids(values: HostArray) -> bool:
    """Narrower integers are quantized values or pixels."""
    return values.dtype.kind in "iu" and values.itemsize >= 4


def have_same_items(a: Any, b: Any) -> bool:
    """Whether two lists or maps have the same lengths, keys and shapes. An array fits either."""
    if isinstance(a, dict) and isinstance(b, dict):
        return list(a) == list(b)
    if not (isinstance(a, list) and isinstance(b, list)):
        return True
    return len(a) == len(b) and all(
        shapes_fit(x, y) if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) else have_same_items(x, y)
        for x, y in zip(a, b, strict=True)
    )


def shapes_fit(a: HostArray, b: HostArray) -> bool:
    """A converter may add axes of size 1 or flatten, but not cut the values into other rows."""
    return squeezed(a.shape) == squeezed(b.shape) or (a.size == b.size and a.ndim != b.ndim)


def without_mask(a: HostArray, b: HostArray) -> tuple[HostArray, HostArray]:
    """With zeros where both hold a mask's value, such as -1e9, beside which any error would be small."""
    if a.shape != b.shape or a.dtype.kind in "biuc" or not (is_low := a < _MAX_MASK).any():
        return a, b
    x, y, is_masked = a.astype(np.float64), b.astype(np.float64), is_low & np.isfinite(a)
    rest, mask = x[~is_low & np.isfinite(x)], np.concatenate([x[is_masked], y[is_masked]])
    if rest.size and mask.size and _MASK_GAP * max(np.abs(rest).max(), np.ptp(mask)) < -mask.max():
        return np.where(is_masked, 0, x), np.where(is_masked, 0, y)
    return a, b


class Summary(NamedTuple):
    """Figures that stay the same for an output that ignores its input, whatever the input's sizes."""

    rms: float = 0.0
    least: float = 0.0
    greatest: float = 0.0
    column: int = 0
    """Where on the last axis the greatest value first is."""

    @classmethod
    def of(cls, array: HostArray) -> Summary:
        if not array.size:
            return cls()
        values = np.atleast_1d(as_real(array))
        values = values if np.isfinite(values).all() else np.where(np.isfinite(values), values, 0)
        greatest = float(values.max())
        first = int(np.argmax(values >= greatest - _SAME * abs(greatest)))
        return cls(
            norm_of(values) / math.sqrt(values.size), float(values.min()), greatest, first % values.shape[-1]
        )

    def is_like(self, other: Summary) -> bool:
        return all(math.isclose(x, y, rel_tol=_SAME) for x, y in zip(self, other, strict=True))
