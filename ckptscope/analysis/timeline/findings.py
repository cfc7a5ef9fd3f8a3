"""When a run went wrong, and what led up to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from statistics import median

from ckptscope.analysis.timeline.history import BlowUp, NonFinite, Point, Series, Spike, Track, Trouble
from ckptscope.analysis.timeline.spikes import is_loss
from ckptscope.model import Role

_GROWTH_ALONE = 1000
"""How many times its first size a weight must reach to be remarked on in a run that stayed finite."""
_GROWTH_BEFORE_NAN = 30
_GROWTH_AT_ONSET = 10
_JUMP, _JUMP_FROM_START = 20, 200
"""Small initial values may grow fast in a healthy run."""
_SQUARED_ROLES = (Role.OPTIMIZER, Role.STATISTIC)
"""These hold sums of squares, which grow large in healthy runs too."""


def first_non_finite(tracks: Mapping[str, Track], steps: Sequence[int]) -> NonFinite | None:
    firsts = {name: point for name, track in tracks.items() if (point := _first_fault(track))}
    if not firsts:
        return None
    step = min(point.step for point in firsts.values())
    names = tuple(name for name, point in firsts.items() if point.step == step)
    earlier = max((each for each in steps if each < step), default=None)
    return NonFinite(step, names, any(firsts[name].nan for name in names), earlier)


def _first_fault(track: Track) -> Point | None:
    """An Inf that is there from the start is meant if it is a constant mask, or a lone best-so-far."""
    is_inf_meant = track.points[0].inf > 0 and (track.is_unchanged or track.size == 1)
    return next((point for point in track.points if point.nan or (point.inf and not is_inf_meant)), None)


def first_non_finite_scalar(scalars: Mapping[str, Series]) -> NonFinite | None:
    """A tag that starts out undefined and then has values, as a precision may, has not gone wrong."""
    firsts: dict[str, tuple[int, float]] = {}
    for tag, series in scalars.items():
        start = next((at for at, (_, value) in enumerate(series) if math.isfinite(value)), 0)
        if found := next((pair for pair in series[start:] if not math.isfinite(pair[1])), None):
            firsts[tag] = found
    if not firsts:
        return None
    step = min(at for at, _ in firsts.values())
    tags = tuple(tag for tag, (at, _) in firsts.items() if at == step)
    earlier = max((at for at, _ in scalars[tags[0]] if at < step), default=None)
    return NonFinite(step, tags, any(math.isnan(firsts[tag][1]) for tag in tags), earlier)


def blow_ups(tracks: Mapping[str, Track], until: int | None) -> list[BlowUp]:
    """`until` is the first step with a NaN or Inf, if there is one."""
    firsts = [_peak(t.points[0]) for t in tracks.values() if t.role is Role.PARAMETER and t.points[0].max_abs]
    usual = median(firsts) if firsts else 1.0
    found = [
        min(each, key=lambda blow_up: blow_up.onset.step)
        for name, track in tracks.items()
        if (each := [*_blow_up(name, track, until), *_jump(name, track, until, usual)])
    ]
    return sorted(
        found,
        key=lambda each: (tracks[each.tensor].role is not Role.PARAMETER, each.onset.step, -_peak(each.last)),
    )


def _blow_up(name: str, track: Track, until: int | None) -> Iterator[BlowUp]:
    points = list(takewhile(lambda point: until is None or point.step < until, track.points))
    if len(points) < 2:
        return
    if track.role is Role.PARAMETER:
        growth = _GROWTH_ALONE if until is None else _GROWTH_BEFORE_NAN
    elif track.role in _SQUARED_ROLES and until is not None:
        growth = _GROWTH_ALONE**2
    else:
        return
    start = max(_peak(points[0]), 1.0)  # A bias that starts at zero has grown by any factor.
    if _peak(points[-1]) >= growth * start:
        at = max(at for at, point in enumerate(points) if _peak(point) < _GROWTH_AT_ONSET * start)
        yield BlowUp(name, points[at], points[at + 1], points[-1])


def _jump(name: str, track: Track, until: int | None, usual: float) -> Iterator[BlowUp]:
    """From one checkpoint to the next, and for good. One that starts at zero may reach the `usual` size."""
    points = list(takewhile(lambda point: until is None or point.step < until, track.points))
    for before, after in pairwise(points) if track.role is Role.PARAMETER else ():
        size, factor = max(_peak(before), usual), _JUMP if before.step > 1 else _JUMP_FROM_START
        if _peak(after) >= factor * size and _peak(points[-1]) >= _GROWTH_AT_ONSET * size:
            yield BlowUp(name, before, after, points[-1])


def trouble(
    first: NonFinite | None,
    blown: Sequence[BlowUp],
    spikes: Sequence[Spike],
    scalars: Mapping[str, Series],
    steps: Sequence[int],
) -> Trouble | None:
    """A spike that heals is none. Nor is an infinite gradient, which a loss scaler skips."""
    logged = first_non_finite_scalar({tag: series for tag, series in scalars.items() if is_loss(tag)})
    signs = [(each.step, each.step) for each in (first, logged, *(b.onset for b in blown)) if each]
    # A step's loss is that of the weights before it, so the checkpoint of the step before is suspect too.
    signs += [
        (each.step, each.step - (each.step_before == each.step - 1))
        for each in spikes
        if each.healed_at is None and is_loss(each.tag)
    ]
    if not signs:
        return None
    spoiled = min(since for _, since in signs)
    return Trouble(min(signs)[0], max((step for step in steps if step < spoiled), default=None))


def _peak(point: Point) -> float:
    return point.max_abs or 0.0
