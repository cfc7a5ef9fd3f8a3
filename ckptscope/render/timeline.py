"""A run's history: the conclusion, the logged scalars as plots, and a row for each tensor."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ckptscope.analysis.scopes import natural_key
from ckptscope.analysis.timeline import NonFinite, Point, Series, Timeline, Track
from ckptscope.model import Role
from ckptscope.render.columns import columns, wrapped
from ckptscope.render.lines import Line, Piece, bad, bold, dim, good, line_width, sections, warn
from ckptscope.render.numbers import format_number, format_share
from ckptscope.render.plot import plot, trend
from ckptscope.render.summary import problem_lines
from ckptscope.render.text import listed, plural

_WEIGHTS = (Role.PARAMETER, Role.STATISTIC)
_TELLING = re.compile(r"entropy|cost|error|acc|auc|precision|recall|reward|perplexity", re.IGNORECASE)
_PLOT_HEIGHT = 6
_WIDEST_PLOT = 110
_MOST_PLOTS = 4
_MOST_ROWS = 40
_TREND_WIDTH = 16
_ROWS_PER_PLOT = _PLOT_HEIGHT + 3


def timeline_report(
    timeline: Timeline,
    width: int,
    *,
    is_folded: bool = False,
    height: int | None = None,
    all_roles: bool = False,
) -> Iterator[Line]:
    """`is_folded` limits the plots and rows; with a `height` too, they are fitted to one screen."""
    head = list(sections(conclusion(timeline, width), [extent(timeline)], problem_lines(timeline.problems)))
    plots, rows = (_MOST_PLOTS, _MOST_ROWS) if is_folded else (None, None)
    if height is not None:
        room = height - len(head) - 6
        plots = min(max((room - 6 * bool(timeline.tensors)) // _ROWS_PER_PLOT, 1), len(timeline.scalars))
        rows = max(room - plots * _ROWS_PER_PLOT, 3)
    return sections(
        head, _scalars(timeline, width, plots, height is None), _tensors(timeline, width, rows, all_roles)
    )


def conclusion(timeline: Timeline, width: int) -> Iterator[Line]:
    """What went wrong and when, in a sentence each."""
    first, logged = timeline.first_non_finite, timeline.first_non_finite_scalar
    alarms = []
    if first is not None:
        alarms += _first_in_tensors(timeline, first)
    if timeline.blow_ups:
        alarms.append(_blow_up(timeline))
    if logged is not None:
        what = "NaN" if logged.has_nan else "Inf"
        alarms.append(f"The logged {listed(logged.names, 3)} first read {what} at step {logged.step}.")
    frozen = _never_changed(timeline)
    for at, sentence in enumerate([*alarms, *frozen]):
        yield from wrapped(sentence, width, str if at else bad if first or logged else warn)
    if first is None and timeline.tensors:
        tensors, checkpoints = (
            plural(len(timeline.tensors), "tensor"),
            plural(len(timeline.steps), "checkpoint"),
        )
        calm = f"No NaN or Inf in {tensors} across {checkpoints}"
        if not (alarms or frozen) and len(timeline.checkpoints) > 1:
            calm += "; no weight blew up or stood still"
        yield from wrapped(f"{calm}.", width, str if alarms or frozen else good)
    elif not alarms and timeline.scalars:
        yield good("No logged scalar turned NaN or Inf.")


def _first_in_tensors(timeline: Timeline, first: NonFinite) -> list[str]:
    by_role = sorted(first.names, key=lambda name: timeline.tensors[name].role is not Role.PARAMETER)
    what, names = "NaN" if first.has_nan else "Inf", _names(timeline, by_role)
    if first.last_finite_step is None:
        return [f"{what} is already in the earliest checkpoint, step {first.step}, in {names}."]
    return [
        f"{what} first appears at step {first.step}, in {names}.",
        f"The last finite checkpoint is {timeline.checkpoints[first.last_finite_step]}.",
    ]


def _blow_up(timeline: Timeline) -> str:
    worst, *others = timeline.blow_ups
    points = dict.fromkeys((worst.before, worst.onset, worst.last))
    course = ", then ".join(f"{format_number(point.max_abs, 3)} at step {point.step}" for point in points)
    lead = "Before that, " if timeline.first_non_finite else ""
    also = f" So did {_names(timeline, [each.tensor for each in others])}." if others else ""
    return f"{lead}{timeline.tensors[worst.tensor].name} blew up: its largest magnitude was {course}.{also}"


def _never_changed(timeline: Timeline) -> list[str]:
    names = [name for name in timeline.unchanged if timeline.tensors[name].role in _WEIGHTS]
    if not names:
        return []
    count = sum(track.role in _WEIGHTS for track in timeline.tensors.values())
    steps = f"from step {timeline.steps[0]} to {timeline.steps[-1]}"
    if len(names) == count > 1:
        return [f"None of the {count:,} weights changed {steps}."]
    return [f"{len(names):,} of {plural(count, 'weight')} never changed {steps}: {_names(timeline, names)}."]


def _names(timeline: Timeline, stored: Sequence[str]) -> str:
    return listed((timeline.tensors[name].name for name in stored), 4)


def extent(timeline: Timeline) -> Line:
    steps = timeline.steps
    span = f", steps {steps[0]} to {steps[-1]}" if steps[1:] else f", step {steps[0]}" if steps else ""
    facts = f"  {plural(len(steps), 'checkpoint')}{span}; {plural(len(timeline.scalars), 'logged scalar')}"
    return [bold(timeline.folder), dim(facts)]


def scalar_plot(
    tag: str, series: Series, width: int, height: int, *, mark: int | None = None
) -> Iterator[Line]:
    """A title with the last value, and the plot."""
    step, value = series[-1]
    yield [bold(tag), "  ", figure(value, 4), dim(f" at step {step}")]
    yield from plot(series, width, height, mark=mark)


def telling_first(tags: Iterable[str]) -> list[str]:
    """Losses, then other measures of how well a model does, then the rest."""
    return sorted(
        tags, key=lambda tag: ("loss" not in tag.lower(), not _TELLING.search(tag), natural_key(tag))
    )


def _scalars(timeline: Timeline, width: int, most: int | None, lists_rest: bool) -> Iterator[Line]:
    """Those that say most about a run's health are plotted first."""
    failed = timeline.first_non_finite_scalar.names if timeline.first_non_finite_scalar else ()
    tags = sorted(telling_first(timeline.scalars), key=lambda tag: tag not in failed)
    plotted = [tag for tag in tags if len(timeline.scalars[tag]) > 1][:most]
    shown = set(plotted)
    rest = [tag for tag in tags if tag not in shown] if lists_rest else []
    rows: list[list[Line]] = []
    for tag in rest[: most and _MOST_ROWS]:
        (_, first), (step, last) = timeline.scalars[tag][0], timeline.scalars[tag][-1]
        rows.append([tag, figure(first, 4), figure(last, 4), str(step)])
    table = columns(rows, align="<>>>", header=("scalar", "first", "last", "at step")) if rows else ()
    return sections(
        *(scalar_plot(tag, timeline.scalars[tag], min(width, _WIDEST_PLOT), _PLOT_HEIGHT) for tag in plotted),
        chain(table, _more(len(rest) - len(rows), "scalar")),
    )


def _tensors(timeline: Timeline, width: int, most: int | None, all_roles: bool) -> Iterator[Line]:
    notes = tensor_notes(timeline)
    names = [
        name
        for name, track in timeline.tensors.items()
        if all_roles or track.role in _WEIGHTS or (name in notes and not track.is_unchanged)
    ]
    if most is not None and len(names) > most:
        kept = set(sorted(names, key=lambda name: _urgency(timeline, name, notes))[:most])
        names = [name for name in names if name in kept]
    if not names:
        return
    cells = [_cells(timeline.tensors[name], notes.get(name, "")) for name in names]
    spare = width - sum(max(line_width(row[at]) for row in cells) + 2 for at in range(len(cells[0]))) - 4
    room = min(max(spare // 2, 6), _TREND_WIDTH)
    rows = []
    for name, (label, first, last, change, note) in zip(names, cells, strict=True):
        points = timeline.tensors[name].points
        norms, changes = [norm_of(point) for point in points], [point.change for point in points]
        rows.append([label, first, trend(norms, room), last, trend(changes, room), change, note])
    yield from columns(
        rows, align="<><><>", header=("tensor", "first", "L2 norm", "last", "change", "latest")
    )
    yield from _more(len(timeline.tensors) - len(names), "tensor")


def _urgency(timeline: Timeline, name: str, notes: dict[str, Line]) -> tuple[float, bool]:
    points = timeline.tensors[name].points
    return next((each.step for each in points if each.nan or each.inf), math.inf), name not in notes


def tensor_notes(timeline: Timeline) -> dict[str, Line]:
    notes: dict[str, Line] = dict.fromkeys(timeline.unchanged, warn("never changed"))
    notes |= {each.tensor: warn(f"blew up at {each.onset.step}") for each in timeline.blow_ups}
    if timeline.first_non_finite is None:
        return notes
    for name, track in timeline.tensors.items():
        point = next((each for each in track.points if each.nan or each.inf), None)
        if point is not None and not track.is_unchanged:
            style = bad if name in timeline.first_non_finite.names else str
            notes[name] = style(f"{'NaN' if point.nan else 'Inf'} at {point.step}")
    return notes


def _cells(track: Track, note: Line) -> list[Line]:
    first, last = track.points[0], track.points[-1]
    return [track.name, figure(norm_of(first)), figure(norm_of(last)), _relative(last.relative_change), note]


def norm_of(point: Point) -> float | None:
    return math.nan if point.nan else math.inf if point.inf else point.l2


def figure(value: float | None, digits: int = 3) -> Piece:
    text = format_number(value, digits)
    return text if value is None or math.isfinite(value) else bad(text)


def _relative(change: float | None) -> Line:
    if change is None or not math.isfinite(change):
        return "-"
    return format_share(change, 1) if change < 0.999 else f"{format_number(change, 2)}x"


def _more(count: int, noun: str) -> list[Line]:
    return [dim(f"and {plural(count, f'more {noun}')}, which --all shows")] if count else []
