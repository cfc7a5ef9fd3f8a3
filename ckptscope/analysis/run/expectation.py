"""Comparing a result with saved values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ckptscope.analysis.stats.describe import position_of
from ckptscope.model import Kind, Tensor
from ckptscope.runtime.arrays import HostArray

DEFAULT_RTOL, DEFAULT_ATOL = 1e-4, 1e-5


@dataclass(frozen=True)
class Comparison:
    name: str
    count: int
    differing: int
    max_abs: float | None = None
    """The largest difference where both values are finite."""
    first: tuple[int, ...] | None = None
    """The index of the first value that differs."""
    got: Any = None
    expected: Any = None
    mismatch: str | None = None
    """Why the values cannot be compared at all."""

    @property
    def ok(self) -> bool:
        return not self.differing and self.mismatch is None


def compare(name: str, got: HostArray, expected: HostArray, *, rtol: float, atol: float) -> Comparison:
    """Floats agree within `atol + rtol * |expected|`, and NaN with NaN. Other values agree exactly."""
    ours, theirs = Tensor.from_array(name, got), Tensor.from_array(name, expected)
    if ours.shape != theirs.shape:
        return Comparison(
            name, ours.size, 0, mismatch=f"has the shape {list(ours.shape)}, not {list(theirs.shape)}"
        )
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if Kind.STRING in kinds and len(kinds) > 1:
        return Comparison(name, ours.size, 0, mismatch=f"is {ours.dtype}, not {theirs.dtype}")
    done = differing = 0
    max_abs, first = None, None
    for a, b in zip(ours.blocks(), theirs.blocks(), strict=True):
        agree = a == b
        if Kind.STRING not in kinds:
            wide_a, wide_b = (
                x.astype(np.complex128 if Kind.COMPLEX in kinds else np.float64) for x in (a, b)
            )
            with np.errstate(all="ignore"):
                distance = np.abs(wide_a - wide_b)
                if ours.dtype.kind in (Kind.FLOAT, Kind.COMPLEX):
                    agree = np.isclose(wide_a, wide_b, rtol=rtol, atol=atol, equal_nan=True)
            max_abs = float(distance[np.isfinite(distance)].max(initial=max_abs or 0))
        if first is None and not agree.all():
            first = done + int(agree.argmin())
        differing += len(a) - int(np.count_nonzero(agree))
        done += len(a)
    if first is None:
        return Comparison(name, ours.size, 0, max_abs)
    values = (tensor.storage.read(first, first + 1).item() for tensor in (ours, theirs))
    return Comparison(name, ours.size, differing, max_abs, position_of(first, ours.shape), *values)
