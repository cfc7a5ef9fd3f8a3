"""The norm of each row, column or channel of a tensor, and those that stand out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ckptscope.analysis.scan.scanner import Blocks, Reducer, Scanner
from ckptscope.analysis.stats.moments import real_values
from ckptscope.errors import UsageError
from ckptscope.limits import check_limit
from ckptscope.model import Kind, Tensor
from ckptscope.model.storage.base import Values

_MAX_SLICES = 1 << 24
_DEVIATIONS, _LEAST_FACTOR = 5 * 1.4826, 2.5
"""An outlier's logarithm is five robust standard deviations from the median's, and at least this factor."""
_MIN_SLICES, _MIN_SLICE_SIZE = 5, 8
"""A slice of fewer values is often near zero by chance."""


@dataclass(frozen=True)
class Slices:
    axis: int
    l2: Values
    median: float | None
    """Of the norms that are finite and not zero."""
    zero: list[int]
    non_finite: list[int]
    outliers: list[int]
    """The furthest from the median first."""

    def json(self) -> dict[str, Any]:
        return {**vars(self), "l2": self.l2.tolist()}


@dataclass(frozen=True)
class _Squares(Reducer[Values]):
    count: int
    run: int
    """How many neighbouring values are of one slice."""

    def map(self, blocks: Blocks, start: int) -> Values:
        sums = np.zeros(self.count)
        for (block,) in (each for each in blocks if each[0].size):
            with np.errstate(all="ignore"):
                squares = np.square(real_values(block).reshape(-1), dtype=np.float64)
            firsts = np.arange(-(start % self.run), block.size, self.run)
            runs = np.add.reduceat(squares, firsts.clip(0)) if self.run > 1 else squares
            sums += np.bincount((start + firsts) // self.run % self.count, runs, self.count)
            start += block.size
        return sums

    def merge(self, earlier: Values, later: Values) -> Values:
        return np.add(earlier, later, out=earlier)


def check_numbers(tensor: Tensor) -> None:
    if tensor.dtype.kind in (Kind.STRING, Kind.OPAQUE) or not tensor.size:
        raise UsageError("holds no numbers", where=f"tensor {tensor.name!r}", hint="Choose another tensor.")


def slices_of(tensor: Tensor, axis: int, scanner: Scanner | None = None) -> Slices:
    where = f"tensor {tensor.name!r}"
    if not -tensor.ndim <= axis < tensor.ndim:
        hint = f"Its axes are numbered from 0 to {tensor.ndim - 1}." if tensor.ndim else "It is a scalar."
        raise UsageError(f"has no axis {axis}: its shape is {list(tensor.shape)}", where=where, hint=hint)
    check_numbers(tensor)
    axis %= tensor.ndim
    check_limit("the length of the axis", count := tensor.shape[axis], _MAX_SLICES, where=where)
    l2 = np.sqrt((scanner or Scanner()).reduce(_Squares(count, math.prod(tensor.shape[axis + 1 :])), tensor))
    (usual,) = np.nonzero(np.isfinite(l2) & (l2 > 0))
    median, outliers = float(np.median(l2[usual])) if usual.size else None, []
    if median is not None and usual.size >= _MIN_SLICES:
        apart = np.log(l2[usual] / median)
        reach = max(_DEVIATIONS * float(np.median(abs(apart))), math.log(_LEAST_FACTOR))
        apart = abs(apart) if tensor.size // count >= _MIN_SLICE_SIZE else apart
        outliers = usual[np.argsort(-apart, kind="stable")[: np.count_nonzero(apart > reach)]].tolist()
    zero, non_finite = (np.flatnonzero(mask).tolist() for mask in (l2 == 0, ~np.isfinite(l2)))
    return Slices(axis, l2, median, zero, non_finite, outliers)
