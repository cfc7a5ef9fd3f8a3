"""Ways to keep, in one pass and in little memory, enough of a tensor for its quantiles and histogram."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from ckptscope.analysis.scan.scratch import converted
from ckptscope.analysis.stats.distribution import Distribution, Ranked, exact_distribution, grid_distribution
from ckptscope.analysis.stats.grid import Grid
from ckptscope.analysis.stats.moments import Moments, real_values
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values

EXACT_SIZE = 1 << 20
"""Up to this many values are simply sorted."""
_PATTERNS_FROM_SIZE = 1 << 14
"""Fewer values are quicker to sort than 65,536 counters are to clear and read."""
_SAMPLE_SIZE = 1 << 17
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class QuantileSketch(ABC):
    @abstractmethod
    def add(self, block: Values, finite: Values, so_far: Moments) -> None:
        """Take a block as it was read, its finite real values, and the moments up to its end."""

    @abstractmethod
    def extend(self, later: Self) -> None: ...

    @abstractmethod
    def distribution(self, bins: int) -> Distribution:
        """Only for a sketch that holds a finite value."""


def quantile_sketch(tensor: Tensor, start: int) -> QuantileSketch:
    """An empty sketch for the values from the flat index `start` on."""
    dtype = tensor.dtype.to_numpy()
    if dtype.itemsize <= 2 and tensor.size >= _PATTERNS_FROM_SIZE:
        return _Patterns(dtype)
    return _AllValues() if tensor.size <= EXACT_SIZE else _Cells(tensor.size // _SAMPLE_SIZE, start)


class _AllValues(QuantileSketch):
    """Every value."""

    def __init__(self) -> None:
        self.blocks: list[Values] = []

    def add(self, block: Values, finite: Values, so_far: Moments) -> None:
        self.blocks.append(finite.copy())

    def extend(self, later: Self) -> None:
        self.blocks += later.blocks

    def distribution(self, bins: int) -> Distribution:
        values = np.concatenate(self.blocks)
        values.sort()
        return exact_distribution(Ranked(values, np.arange(len(values) + 1)), bins)


class _Patterns(QuantileSketch):
    """How often each bit pattern of an 8- or 16-bit type occurs, which loses nothing."""

    def __init__(self, dtype: np.dtype[np.generic]) -> None:
        self.dtype = dtype
        self.counts = np.zeros(1 << 8 * dtype.itemsize, np.int64)

    def add(self, block: Values, finite: Values, so_far: Moments) -> None:
        counts = np.bincount(converted("cells", block.view(f"u{block.itemsize}"), np.intp))
        self.counts[: len(counts)] += counts

    def extend(self, later: Self) -> None:
        self.counts += later.counts

    def distribution(self, bins: int) -> Distribution:
        seen = np.flatnonzero(self.counts)
        values = real_values(seen.astype(f"u{self.dtype.itemsize}").view(self.dtype))
        finite = np.flatnonzero(np.isfinite(values))
        order = finite[values[finite].argsort()]
        return exact_distribution(Ranked.counted(values[order], self.counts[seen][order]), bins)


class _Cells(QuantileSketch):
    """Exact counts on a fine grid, and a sample that tells where in a cell a quantile lies.

    The sample is what keeps quantiles meaningful when one outlier puts all other values into a single cell.
    """

    def __init__(self, stride: int, start: int) -> None:
        self.stride = stride
        self.draws = start
        self.grid: Grid | None = None
        self.counts: Values = np.zeros(0, np.int64)
        self.sample: list[Values] = []

    def add(self, block: Values, finite: Values, so_far: Moments) -> None:
        grid = self._cover(so_far.low, so_far.high, finite.dtype)
        self.counts += np.bincount(grid.cells_of(finite), minlength=grid.size)
        self.sample.append(finite[self._sample_positions(len(finite))])

    def extend(self, later: Self) -> None:
        if later.grid is not None:
            grid = self._cover(later.grid.low, later.grid.high, later.grid.dtype)
            self.counts += later.grid.recount(later.counts, grid)
            self.sample += later.sample

    def _cover(self, low: float, high: float, dtype: np.dtype[np.generic]) -> Grid:
        """Widen the grid to take in these values."""
        old = self.grid
        if old is not None and old.low <= low and high <= old.high:
            return old
        if old is None:
            self.grid = Grid.covering(low, high, dtype)
            self.counts = np.zeros(self.grid.size, np.int64)
        else:
            self.grid = Grid.covering(min(low, old.low), max(high, old.high), dtype)
            self.counts = old.recount(self.counts, self.grid)
        return self.grid

    def _sample_positions(self, count: int) -> Values:
        """One in each stride, scattered so as to follow no column, and the same on every run."""
        firsts = np.arange(0, count, self.stride, dtype=np.uint64)
        # Fibonacci hashing with one more round of mixing; numpy.random is slow to import.
        hashed = (firsts + np.uint64(self.draws)) * _GOLDEN
        hashed = ((hashed ^ (hashed >> 32)) * _GOLDEN) >> 32
        self.draws += count
        positions: Values = firsts + hashed % self.stride
        return positions[positions < count].astype(np.intp)

    def distribution(self, bins: int) -> Distribution:
        assert self.grid is not None
        return grid_distribution(self.grid, self.counts, np.sort(np.concatenate(self.sample)), bins)
