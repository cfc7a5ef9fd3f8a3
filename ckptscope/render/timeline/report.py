"""A run's history: the conclusion, the logged scalars as plots, and a row for each tensor."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter

from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.timeline import NonFinite, Point, Series, Timeline, Track
from ckptscope.analysis.timeline.history import Fetched
from ckptscope.model import Role
from ckptscope.render.inspect.summary import problem_lines
from ckptscope.render.layout.columns import columns, wrapped
from ckptscope.render.layout.lines import Line, Piece, bad, bold, dim, good, line_width, sections, warn
from ckptscope.render.layout.numbers import format_number, format_share
from ckptscope.render.layout.text import joined, listed, plural
from ckptscope.render.plots.plot import plot, trend
from ckptscope.render.tensor.stats import STATS_TITLES, non_finite_mark, stats_cells

_WEIGHTS = (Role.PARAMETER, Role.STATISTIC)
_METRIC = re.compile(r"entropy|cost|error|acc|auc|precision|recall|reward|perplexity", re.IGNORECASE)
_PLOT_HEIGHT = 6
_PLOT_WIDTH = 110
_MAX_PLOTS = 4
_MAX_ROWS = 40
_MAX_SPIKES = 3
_TREND_WIDTHS = (16, 10, 7, 0)
_ROWS_PER_PLOT = _PLOT_HEIGHT + 3
_OTHER_ROWS = 5
"""Around the table's rows, and for a status line and the cursor."""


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
    plots, rows = (_MAX_PLOTS, _MAX_ROWS) if is_folded else (None, None)
    if height is not None:
        room = height - sum(1 + max(line_width(line) - 1, 0) // width for line in head) - _OTHER_ROWS
        plots = min(max((room - 4 * bool(timeline.tensors)) // _ROWS_PER_PLOT, 1), len(timeline.scalars))
        rows = max(room - plots * _ROWS_PER_PLOT, 1)
    if timeline.fetched and is_folded:
        return sections(head, _fetched(timeline, width), [dim("--all shows the scalars and weights too.")])
    return sections(
        head,
        _fetched(timeline, width),
        _scalars(timeline, width, plots, height is None),
        _tensors(timeline, width, rows, all_roles),
    )


def conclusion(timeline: Timeline, width: int) -> Iterator[Line]:
    """What went wrong and when, in a sentence each."""
    first, logged = timeline.first_non_finite, timeline.first_non_finite_scalar
    alarms = []
    if first is not None:
        alarms.append(_first_in_tensors(timeline, first))
    if (computed := timeline.first_non_finite_fetch) is not None:
        what = "NaN" if computed.has_nan else "Inf"
        alarms.append(f"{what} is first computed at step {computed.step}, in {listed(computed.names, 3)}.")
    if timeline.blow_ups:
        alarms.append(_blow_up(timeline))
    if logged is not None:
        what = "NaN" if logged.has_nan else "Inf"
        tags = joined(logged.names) if len(logged.names) <= 3 else listed(logged.names, 3)
        alarms.append(f"The logged {tags} first read {what} at step {logged.step}.")
    alarms += _spikes(timeline)
    if timeline.trouble and timeline.checkpoints:
        step, last = timeline.trouble
        named = f"The last good checkpoint is {timeline.checkpoints[last]}." if last is not None else ""
        alarms.insert(1, named or f"No checkpoint is from before step {step}, when it went wrong.")
    frozen = _never_changed(timeline)
    for at, sentence in enumerate([*alarms, *frozen]):
        yield from wrapped(sentence, width, str if at else bad if timeline.trouble or logged else warn)
    if first is None and timeline.tensors:
        tensors, checkpoints = (
            plural(len(timeline.tensors), "tensor"),
            plural(len(timeline.steps), "checkpoint"),
        )
        all_finite = f"No NaN or Inf in {tensors} across {checkpoints}"
        if not (alarms or frozen) and len(timeline.checkpoints) > 1:
            yield good("No weight blew up or stood still.")
        yield from wrapped(f"{all_finite}.", width, str if alarms or frozen else good)
    elif not alarms and timeline.scalars:
        yield good("No logged scalar leapt, or turned NaN or Inf.")
    elif not (timeline.checkpoints or timeline.scalars):
        yield "Nothing has been saved or logged yet."


def _first_in_tensors(timeline: Timeline, first: NonFinite) -> str:
    by_role = sorted(first.names, key=lambda name: timeline.tensors[name].role is not Role.PARAMETER)
    what, names = "NaN" if first.has_nan else "Inf", _names(timeline, by_role)
    if first.last_finite_step is None:
        return f"{what} is already in the earliest checkpoint, step {first.step}, in {names}."
    return f"{what} first appears at step {first.step}, in {names}."


def _spikes(timeline: Timeline) -> Iterator[str]:
    """The lasting ones first."""
    found = sorted(timeline.spikes, key=lambda each: each.healed_at is not None)
    for tag, step, level, peak, _, healed_at in found[:_MAX_SPIKES]:
        leap = f"The logged {tag} leapt at step {step}, from about {format_number(level, 3)}"
        end = "did not come back" if healed_at is None else f"was back by step {healed_at}"
        yield f"{leap} to as much as {format_number(peak, 3)}, and {end}."
    if found[_MAX_SPIKES:]:
        yield f"--json lists {plural(len(found) - _MAX_SPIKES, 'more spike')}."


def _blow_up(timeline: Timeline) -> str:
    worst, *others = timeline.blow_ups
    points = dict.fromkeys((worst.before, worst.onset, worst.last))
    course = ", then ".join(f"{format_number(point.max_abs, 3)} at step {point.step}" for point in points)
    lead = "Before the NaN or Inf, " if timeline.first_non_finite else ""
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
    """A title with the last value, or the last up to the mark, and the plot."""
    step, value = series[-1 if mark is None else max(bisect_right(series, mark, key=itemgetter(0)) - 1, 0)]
    yield [bold(tag), "  ", figure(value, 4), dim(f" at step {step}")]
    yield from plot(series, width, height, mark=mark)


def main_tags_first(tags: Iterable[str]) -> list[str]:
    """Losses, then other measures of how well a model does, then the rest."""
    return sorted(
        tags, key=lambda tag: ("loss" not in tag.lower(), not _METRIC.search(tag), natural_key(tag))
    )


def _fetched(timeline: Timeline, width: int) -> Iterator[Line]:
    """A plot of each one's mean, and its figures at the checkpoints: of many, the first and the last."""

    def lines(name: str, points: Sequence[Fetched]) -> Iterator[Line]:
        is_scalar = all(each.stats.count == 1 for each in points)
        means = [
            (each.step, math.nan if each.stats.nan or each.stats.mean is None else each.stats.mean)
            for each in points
        ]
        yield from scalar_plot(
            name if is_scalar else f"{name}, mean", means, min(width, _PLOT_WIDTH), _PLOT_HEIGHT
        )
        rows: list[list[Line]] = [
            [
                str(each.step),
                *stats_cells(each.stats)[: 1 if is_scalar else None],
                non_finite_mark(each.stats),
            ]
            for each in points
        ]
        if len(rows) > _MAX_ROWS:
            rows[_MAX_ROWS // 2 : -_MAX_ROWS // 2] = [[dim("...")]]
        yield from columns(rows, align=">>>>>", header=("step", *(("value",) if is_scalar else STATS_TITLES)))

    return sections(*(lines(*each) for each in (timeline.fetched or {}).items()))


def _scalars(timeline: Timeline, width: int, most: int | None, lists_rest: bool) -> Iterator[Line]:
    """Those that say most about a run's health are plotted first."""
    failed = timeline.first_non_finite_scalar.names if timeline.first_non_finite_scalar else ()
    tags = sorted(main_tags_first(timeline.scalars), key=lambda tag: tag not in failed)
    plotted = [tag for tag in tags if len(timeline.scalars[tag]) > 1][:most]
    shown = set(plotted)
    rest = [tag for tag in tags if tag not in shown] if lists_rest else []
    rows: list[list[Line]] = []
    for tag in rest[: most and _MAX_ROWS]:
        (_, first), (step, last) = timeline.scalars[tag][0], timeline.scalars[tag][-1]
        rows.append([tag, figure(first, 4), figure(last, 4), str(step)])
    table = columns(rows, align="<>>>", header=("scalar", "first", "last", "at step")) if rows else ()
    return sections(
        *(scalar_plot(tag, timeline.scalars[tag], min(width, _PLOT_WIDTH), _PLOT_HEIGHT) for tag in plotted),
        chain(table, _more(len(rest) - len(rows), "scalar")),
    )


def _tensors(timeline: Timeline, width: int, most: int | None, all_roles: bool) -> Iterator[Line]:
    tracks, notes = timeline.tensors, tensor_notes(timeline)
    faulty = {each.tensor for each in timeline.blow_ups}
    faulty.update(timeline.first_non_finite.names if timeline.first_non_finite else ())
    names = [name for name in tracks if all_roles or tracks[name].role in _WEIGHTS or name in faulty]
    if most is not None and len(names) > most:
        by_interest = sorted(
            names, key=lambda n: (n not in faulty, tracks[n].role not in _WEIGHTS, n not in notes)
        )
        kept = set(by_interest[:most])
        names = [name for name in names if name in kept]
    if names:
        yield from _table([(tracks[name], notes.get(name, "")) for name in names], width)
        yield from _more(len(tracks) - len(names), "tensor")


def _table(rows: Sequence[tuple[Track, Line]], width: int) -> list[Line]:
    """With the widest trends that fit, and at worst with none."""
    for room in _TREND_WIDTHS:
        header = (
            "tensor",
            "first L2",
            "trend" if room else "",
            "last L2",
            "changes" if room else "",
            "latest",
        )
        lines = list(columns((_row(*each, room) for each in rows), align="<><><>", header=header))
        if max(map(line_width, lines)) <= width:
            break
    return lines


def _row(track: Track, note: Line, room: int) -> list[Line]:
    norms, changes = [norm_of(point) for point in track.points], [point.change for point in track.points]
    latest = _relative(track.points[-1].relative_change)
    return [
        track.name,
        figure(norms[0]),
        trend(norms, room),
        figure(norms[-1]),
        trend(changes, room),
        latest,
        note,
    ]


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
