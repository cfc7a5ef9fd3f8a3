"""The histograms of two tensors, over the same bins."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ckptscope.analysis.scan.scanner import Blocks, Reducer, Scanner
from ckptscope.analysis.stats.describe import Stats
from ckptscope.analysis.stats.distribution import Histogram
from ckptscope.analysis.values.plane import as_floats
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values

BINS = 40


def shared_histograms(sides: list[tuple[Tensor, Stats]], scanner: Scanner) -> list[Histogram]:
    """Of the finite values, one for each side. There are none unless those values differ."""
    ends = [float(end) for _, stats in sides for end in (stats.min, stats.max) if end is not None]
    if not ends or min(ends) == max(ends):
        return []
    edges = (
        np.linspace(min(ends) / 2, max(ends) / 2, BINS + 1) * 2
    )  # Halved, so that the range cannot overflow.
    edges[0], edges[-1] = min(ends), max(ends)
    counts = (scanner.reduce(_Count(edges), tensor) for tensor, _ in sides)
    return [Histogram(tuple(edges.tolist()), tuple(each.tolist())) for each in counts]


@dataclass(frozen=True)
class _Count(Reducer[Values]):
    edges: Values

    def map(self, blocks: Blocks, start: int) -> Values:
        counts = np.zeros(BINS, np.int64)
        for (block,) in blocks:
            values = as_floats(block)
            counts += np.histogram(values[np.isfinite(values)], self.edges)[0]
        return counts

    def merge(self, earlier: Values, later: Values) -> Values:
        earlier += later
        return earlier
