"""One checkpoint's tensors, each measured and compared with its predecessor in the same pass."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ckptscope.analysis.scan.scanner import Blocks, Job, Scanner, SparseReducer
from ckptscope.analysis.stats.distance import Distance, DistanceReducer
from ckptscope.analysis.stats.moments import Moments, measure, real_values
from ckptscope.analysis.timeline.history import Point
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values

_Partial: TypeAlias = tuple[Moments, Distance]


def measure_step(
    step: int, tensors: Sequence[Tensor], earlier: Mapping[str, Tensor], scanner: Scanner
) -> dict[str, Point | CkptscopeError]:
    """By name, each tensor's point or why it cannot be read."""

    def scan(groups: list[tuple[Tensor, ...]]) -> dict[str, Point | CkptscopeError]:
        results = scanner.scan([Job(_Measure(), group) for group in groups])
        return {
            group[-1].name: result
            if isinstance(result, CkptscopeError)
            else _point(step, result, len(group) > 1)
            for group, result in zip(groups, results, strict=True)
        }

    groups: list[tuple[Tensor, ...]] = [
        (earlier[each.name], each)
        if each.name in earlier and earlier[each.name].shape == each.shape
        else (each,)
        for each in tensors
    ]
    points = scan(groups)
    # The fault may be the predecessor's.
    failed = [
        group[1:] for group in groups if group[1:] and isinstance(points[group[1].name], CkptscopeError)
    ]
    return points | scan(failed)


class _Measure(SparseReducer[_Partial]):
    """The moments of a job's last tensor and, if there are two, the distance between them."""

    def map(self, blocks: Blocks, start: int) -> _Partial:
        moments = Moments()

        def pairs() -> Blocks:
            for group in blocks:
                moments.extend(measure(real_values(group[-1]), start + moments.count)[0])
                if len(group) > 1:
                    yield group

        with np.errstate(all="ignore"):
            return moments, DistanceReducer().map(pairs(), start)

    def map_entries(self, values: tuple[Values, ...], places: Values, zeros: int) -> _Partial:
        moments = self.map(iter([values[-1:]]), 0)[0]
        moments.spread(places, zeros)
        return moments, DistanceReducer().map_entries(values, places, zeros) if values[1:] else Distance()

    def merge(self, earlier: _Partial, later: _Partial) -> _Partial:
        earlier[0].extend(later[0])
        earlier[1].extend(later[1])
        return earlier


def _point(step: int, partial: _Partial, is_compared: bool) -> Point:
    moments, distance = partial
    l2, max_abs = (
        (moments.l2(), float(max(-moments.low, moments.high)) + 0.0) if moments.finite else (None, None)
    )
    point = Point(step, l2, max_abs, moments.nan, moments.inf)
    if not is_compared:
        return point
    if distance.became_nan or distance.became_inf or distance.became_finite:
        change = math.inf if distance.became_inf and not distance.became_nan else math.nan
        return point._replace(change=change, relative_change=change)
    return point._replace(change=distance.l2, relative_change=distance.rel_l2, is_same=not distance.changed)
