"""Quantiles and histograms, from values in order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.stats.grid import Grid
from ckptscope.model.storage.base import Values

PERCENTILES = (1, 5, 25, 50, 75, 95, 99)


@dataclass(frozen=True, slots=True)
class Histogram:
    """Exact counts. As in numpy, a bin holds its left edge, and the last holds its right edge too."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]


class Distribution(NamedTuple):
    quantiles: Mapping[float, float]
    histogram: Histogram
    has_exact_quantiles: bool


class Ranked(NamedTuple):
    """Ascending values, each of which stands for any number of elements."""

    values: Values
    below: Values
    """How many elements come before each value, and then their total."""

    @classmethod
    def counted(cls, values: Values, counts: Values) -> Ranked:
        return cls(values, np.concatenate([[0], np.cumsum(counts)]))

    @property
    def total(self) -> int:
        return int(self.below[-1])

    def place_of(self, rank: int) -> int:
        return int(self.below.searchsorted(rank, "right")) - 1

    def quantile(self, percent: int) -> float:
        """Interpolated between neighbours, as numpy does by default."""
        rank, hundredths = divmod(percent * (self.total - 1), 100)
        lower: float = self.values[self.place_of(rank)].item()
        upper: float = self.values[self.place_of(rank + 1)].item() if hundredths else lower
        if lower == upper:
            return lower
        between = (Fraction(lower) * (100 - hundredths) + Fraction(upper) * hundredths) / 100
        return int(between) if isinstance(lower, int) and between.denominator == 1 else float(between)

    def histogram(self, edges: list[float]) -> Histogram:
        inner = np.array(edges[1:-1], np.float64 if self.values.dtype.kind == "f" else self.values.dtype)
        below = self.below[self.values.searchsorted(inner)]
        return Histogram(tuple(edges), tuple(np.diff([0, *below, self.total]).tolist()))


def exact_distribution(ranked: Ranked, bins: int) -> Distribution:
    quantiles = {percent / 100: ranked.quantile(percent) for percent in PERCENTILES}
    edges = _edges(ranked.values[0].item(), ranked.values[-1].item(), bins)
    return Distribution(quantiles, ranked.histogram(edges), has_exact_quantiles=True)


def grid_distribution(grid: Grid, counts: Values, sample: Values, bins: int) -> Distribution:
    """The counts tell which cell holds a quantile, and the sorted sample where in that cell it lies."""
    ranked = Ranked.counted(grid.starts(), counts)
    if grid.is_lossless:
        return exact_distribution(ranked, bins)
    sampled_below = [*sample.searchsorted(ranked.values).tolist(), len(sample)]
    quantiles = {}
    for percent in PERCENTILES:
        rank = percent * (ranked.total - 1) // 100
        cell = ranked.place_of(rank)
        inside = sample[sampled_below[cell] : sampled_below[cell + 1]]
        place = (rank - int(ranked.below[cell])) * len(inside) // int(counts[cell])
        quantiles[percent / 100] = (inside[place] if len(inside) else ranked.values[cell]).item()
    edges = _edges(grid.low, grid.high, bins, grid.width)
    return Distribution(quantiles, ranked.histogram(edges), has_exact_quantiles=False)


def _edges(low: float, high: float, bins: int, unit: Fraction | None = None) -> list[float]:
    """Up to `bins` bins of equal width. Given a unit, inner edges move to its nearest multiple."""
    if isinstance(low, int) and isinstance(high, int) and unit is None:
        # Each bin holds equally many integers, or else an even spread would look like a comb.
        width = math.ceil(Fraction(high - low + 1, bins))
        return [*range(low, high + 1, width), high + 1]
    if unit is None:
        inner = [low * (1 - at / bins) + high * (at / bins) for at in range(1, bins)]  # This cannot overflow.
    else:
        step = (Fraction(high) - Fraction(low)) / bins
        inner = [type(low)(round((Fraction(low) + at * step) / unit) * unit) for at in range(1, bins)]
    return [low, *sorted({edge for edge in inner if low < edge < high}), high]
