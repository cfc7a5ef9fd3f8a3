"""The least that must be computed of every value, so that checking keeps up with reading."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ckptscope.analysis.scan.scanner import Blocks, SparseReducer
from ckptscope.analysis.stats.moments import count_and_first, measure, real_values
from ckptscope.model.storage.base import Values

_SIGN_AND_MAGNITUDE = frozenset(
    {"float16", "bfloat16", "float8_e3m4", "float8_e4m3", "float8_e4m3fn", "float8_e5m2"}
)
"""numpy is slow at these. Their magnitudes are in the order of their bits, with Inf and NaN last."""


@dataclass(slots=True)
class Count:
    count: int = 0
    first: int | None = None
    """A flat index."""

    def add(self, count: int, first: int | None) -> None:
        self.count += count
        if self.first is None:
            self.first = first


@dataclass(slots=True)
class Screening:
    nan: Count
    inf: Count
    negative: Count
    """Counted only on request."""
    has_positive_inf: bool = False
    low: float = 0.0
    """How far the finite values reach below zero; `high` is how far above."""
    high: float = 0.0

    def reach(self, *values: float) -> None:
        self.low, self.high = min(self.low, *values), max(self.high, *values)


@dataclass(frozen=True, slots=True)
class Screen(SparseReducer[Screening]):
    counts_negatives: bool = False

    def map(self, blocks: Blocks, start: int) -> Screening:
        found = Screening(Count(), Count(), Count())
        with np.errstate(all="ignore"):
            for (block,) in blocks:
                if block.dtype.kind not in "Ob":  # Strings and truth values are read for their checksum.
                    self._add(found, block, start)
                start += len(block)
        return found

    def map_entries(self, values: tuple[Values, ...], places: Values, zeros: int) -> Screening:
        found = self.map(iter([values]), 0)
        for each in (found.nan, found.inf, found.negative):
            each.first = None if each.first is None else int(places[each.first])
        return found

    def _add(self, found: Screening, block: Values, start: int) -> None:
        one, other = _extremes(block)
        is_finite = math.isfinite(one) and math.isfinite(other)
        if is_finite:
            found.reach(one, other)
        else:
            _add_non_finite(found, real_values(block), start)
        if self.counts_negatives and (not is_finite or min(one, other) < 0):
            found.negative.add(*count_and_first(real_values(block) < 0, start))

    def merge(self, earlier: Screening, later: Screening) -> Screening:
        earlier.nan.add(later.nan.count, later.nan.first)
        earlier.inf.add(later.inf.count, later.inf.first)
        earlier.negative.add(later.negative.count, later.negative.first)
        earlier.has_positive_inf |= later.has_positive_inf
        earlier.reach(later.low, later.high)
        return earlier


def _extremes(block: Values) -> tuple[float, float]:
    """Two values, among which are the farthest from zero on each side, or else a NaN."""
    if views := _integer_views(block.dtype):
        signed, unsigned = (block.view(each).max().view(block.dtype) for each in views)
        return float(signed), float(unsigned)
    values = real_values(block)
    return float(values.min()), float(values.max())


@cache
def _integer_views(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    kinds = "iu" if dtype.name in _SIGN_AND_MAGNITUDE else ""
    return tuple(np.dtype(f"{kind}{dtype.itemsize}") for kind in kinds)


def _add_non_finite(found: Screening, values: Values, start: int) -> None:
    moments, _ = measure(values, start)
    found.nan.add(moments.nan, moments.first_nan)
    found.inf.add(moments.inf, moments.first_inf)
    if moments.inf and not found.has_positive_inf:
        found.has_positive_inf = bool(np.isposinf(values).any())
    if moments.finite:
        found.reach(moments.low, moments.high)
