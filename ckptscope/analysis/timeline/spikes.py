"""Leaps of a loss or a gradient norm, measured against the run's own level and noise."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median

from ckptscope.analysis.timeline.history import Series, Spike

_LOSS = re.compile(r"loss(?!.?(scal|weight|coef))|cost|cross.?entropy|nll|perplexity|\bppl\b", re.I)
_GRADIENT_NORM = re.compile(r"grad\w*[ _./]*\w*norm|global_norm|gnorm", re.I)
_WINDOW = 25
_LOSS_FACTOR, _GRADIENT_FACTOR = 4, 8
_DEVIATIONS = 6
_MAD_TO_DEVIATION = 1.4826 / math.sqrt(2)
"""For the differences of neighbouring values, from which a trend drops out."""
_DRIFT_FACTOR = 10


def is_loss(tag: str) -> bool:
    return _LOSS.search(tag) is not None and not _GRADIENT_NORM.search(tag)


def spikes(scalars: Mapping[str, Series]) -> list[Spike]:
    found: list[Spike] = []
    for tag, series in scalars.items():
        finite = [point for point in series if math.isfinite(point[1])]
        if is_loss(tag):
            leaps = list(_leaps(tag, finite, _LOSS_FACTOR, least=1))
            found += leaps + ([] if leaps and leaps[-1].healed_at is None else _drift(tag, finite))
        elif _GRADIENT_NORM.search(tag):
            found += _leaps(tag, finite, _GRADIENT_FACTOR, least=5)
    return sorted(found, key=lambda each: (each.step, not is_loss(each.tag)))


def _leaps(tag: str, series: Series, factor: float, least: int) -> Iterator[Spike]:
    """One for each stretch above the level before it, however long."""
    recent, at = deque[float](maxlen=_WINDOW), 0
    while at < len(series):
        step, value = series[at]
        is_high = len(recent) >= least and (value > factor * (low := min(recent)) or low <= 0)
        if not is_high or value <= (bound := _bound(recent, factor)):
            recent.append(value)
            at += 1
            continue
        level = median(recent)
        usual = math.sqrt(level * bound) if min(recent) > 0 else level + (bound - level) / 4
        end = next((later for later in range(at, len(series)) if series[later][1] <= usual), len(series))
        peak, healed_at = (
            max(value for _, value in series[at:end]),
            series[end][0] if series[end:][:1] else None,
        )
        yield Spike(tag, step, level, peak, series[at - 1][0], healed_at)
        at = end


def _bound(recent: Sequence[float], factor: float) -> float:
    """Noise is taken in ratios, as that of small batches has a long tail."""
    level = median(recent)
    if min(recent) <= 0:
        spread = max(recent) - min(recent)
        is_known = len(recent) >= 5 and level
        return level + max(2 * factor * spread, factor * abs(level)) if is_known else math.inf
    changes = [math.log(after) - math.log(before) for before, after in pairwise(recent)]
    trend = median(changes) if len(changes) > 3 else 0
    noise = _MAD_TO_DEVIATION * median([abs(each - trend) for each in changes]) if len(changes) > 3 else 0
    return max(level * max(factor, math.exp(min(_DEVIATIONS * noise, 700))), 2 * max(recent))


def _drift(tag: str, series: Series) -> list[Spike]:
    """A loss that climbs, too slowly for a leap, to far above where it started."""
    size = max(min(_WINDOW, len(series) // 4), 1)
    levels = [median(value for _, value in series[at : at + size]) for at in range(0, len(series), size)]
    if len(levels) < 4 or min(levels) <= 0 or levels[-1] < _DRIFT_FACTOR * levels[0]:
        return []
    at = size * max(at for at, level in enumerate(levels) if level <= 2 * min(levels))
    at = next(later for later in range(at + 1, len(series)) if series[later][1] > 2 * min(levels))
    return [Spike(tag, series[at][0], min(levels), max(levels), series[at - 1][0], None)]
