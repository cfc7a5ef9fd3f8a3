"""Statistics of a tensor, in one pass over its blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ckptscope.analysis.scan.scanner import Blocks, Job, Scanner, SparseReducer
from ckptscope.analysis.stats.distribution import Distribution, Histogram, Ranked, exact_distribution
from ckptscope.analysis.stats.moments import Moments, measure, real_values
from ckptscope.analysis.stats.quantile_sketch import QuantileSketch, quantile_sketch
from ckptscope.errors import CkptscopeError
from ckptscope.escaping import html_table
from ckptscope.model import Kind, Tensor
from ckptscope.model.storage.base import Values

BINS = 20

Position = tuple[int, ...]
Measure = Literal["value", "magnitude", "length"]
_MEASURES: dict[Kind, Measure] = {Kind.COMPLEX: "magnitude", Kind.STRING: "length"}


@dataclass(frozen=True, slots=True)
class Stats:
    """From `min` to `histogram`, figures cover the finite values, and are None if there are none."""

    count: int
    nan: int
    inf: int
    zeros: int
    min: float | None
    """Exact, and an `int` for an integer type; so is `max`."""
    max: float | None
    mean: float | None
    std: float | None
    """Divided by n."""
    l2: float | None
    quantiles: Mapping[float, float] | None
    histogram: Histogram | None
    argmin: Position | None
    argmax: Position | None
    first_nan: Position | None
    first_inf: Position | None
    approximate: tuple[str, ...]
    """The fields that are estimates: `quantiles`, for over a million values of 32 bits or more."""
    of: Measure
    """What was measured: magnitudes for complex numbers, and lengths in bytes for strings."""

    @property
    def finite(self) -> int:
        return self.count - self.nan - self.inf

    def _repr_html_(self) -> str:
        names = ("count", "nan", "inf", "zeros", "min", "max", "mean", "std", "l2")
        figures = html_table((), names, [[getattr(self, name) for name in names]])
        if self.histogram is None:
            return figures
        edges, counts = self.histogram.edges, self.histogram.counts
        bins = ((*edges[at : at + 2], n, "█" * round(30 * n / max(counts))) for at, n in enumerate(counts))
        return figures + html_table((), ("from", "to", "count", ""), bins)


def stats(values: Any, *, distribution: bool = True, scanner: Scanner | None = None) -> Stats:
    """The statistics of a stored tensor, whose checksum is verified on the way, or of an array.

    Without `distribution` there are no quantiles and no histogram, and it takes half the time.
    """
    tensor = Tensor.from_values("array", values)
    (result,) = stats_of_each([tensor], distribution=distribution, scanner=scanner)
    if isinstance(result, CkptscopeError):
        raise result
    return result


def stats_of_each(
    tensors: Iterable[Tensor], *, distribution: bool = True, scanner: Scanner | None = None
) -> Iterator[Stats | CkptscopeError]:
    """In order, each tensor's statistics, or why it cannot be read."""
    jobs = [Job(_Describe(tensor, distribution), (tensor,)) for tensor in tensors]
    for job, result in zip(jobs, (scanner or Scanner()).scan(jobs), strict=True):
        yield result if isinstance(result, CkptscopeError) else _finished(job.tensors[0], result)


@dataclass(slots=True)
class _Partial:
    moments: Moments
    sketch: QuantileSketch | None
    distribution: Distribution | None = None


@dataclass(frozen=True, slots=True)
class _Describe(SparseReducer[_Partial]):
    tensor: Tensor
    with_distribution: bool

    def map(self, blocks: Blocks, start: int) -> _Partial:
        moments = Moments()
        sketch = quantile_sketch(self.tensor, start) if self.with_distribution else None
        with np.errstate(all="ignore"):
            for (block,) in blocks:
                measured, finite = measure(real_values(block), start + moments.count)
                moments.extend(measured)
                if sketch is not None and len(finite):
                    sketch.add(block, finite, moments)
        return self._finish_if_whole(_Partial(moments, sketch))

    def map_entries(self, values: tuple[Values, ...], places: Values, zeros: int) -> _Partial:
        with np.errstate(all="ignore"):
            moments, finite = measure(real_values(values[0]), 0)
            moments.spread(places, zeros)
            if not (self.with_distribution and moments.finite):
                return _Partial(moments, None)
            distinct, counts = np.unique(finite, return_counts=True)
            counts[distinct == 0] += zeros
            return _Partial(moments, None, exact_distribution(Ranked.counted(distinct, counts), BINS))

    def merge(self, earlier: _Partial, later: _Partial) -> _Partial:
        earlier.moments.extend(later.moments)
        if earlier.sketch is not None and later.sketch is not None:
            with np.errstate(all="ignore"):
                earlier.sketch.extend(later.sketch)
        return self._finish_if_whole(earlier)

    def _finish_if_whole(self, partial: _Partial) -> _Partial:
        """Once a sketch covers the whole tensor, it gives way to its far smaller result."""
        moments = partial.moments
        if partial.sketch is None or moments.count < self.tensor.size:
            return partial
        with np.errstate(all="ignore"):
            return _Partial(moments, None, partial.sketch.distribution(BINS) if moments.finite else None)


def _finished(tensor: Tensor, partial: _Partial) -> Stats:
    moments, distribution = partial.moments, partial.distribution
    some = moments.finite > 0
    return Stats(
        count=moments.count,
        nan=moments.nan,
        inf=moments.inf,
        zeros=moments.zeros,
        min=moments.low if some else None,
        max=moments.high if some else None,
        mean=moments.mean() if some else None,
        std=moments.std() if some else None,
        l2=moments.l2() if some else None,
        quantiles=distribution.quantiles if distribution else None,
        histogram=distribution.histogram if distribution else None,
        argmin=position_of(moments.low_at, tensor.shape),
        argmax=position_of(moments.high_at, tensor.shape),
        first_nan=position_of(moments.first_nan, tensor.shape),
        first_inf=position_of(moments.first_inf, tensor.shape),
        approximate=("quantiles",) if distribution and not distribution.has_exact_quantiles else (),
        of=_MEASURES.get(tensor.dtype.kind, "value"),
    )


def position_of(flat: int | None, shape: tuple[int, ...]) -> Position | None:
    """The index, axis by axis, of a flat index in C order."""
    return None if flat is None else tuple(map(int, np.unravel_index(flat, shape)))
