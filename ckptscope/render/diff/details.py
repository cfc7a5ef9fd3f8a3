"""A comparison of weights in the browser: its rows, and the pane beside them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ckptscope.analysis.diff.pairs import Pair, Status
from ckptscope.analysis.diff.tree import HARMLESS, Outcome
from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.stats.describe import Stats, position_of
from ckptscope.analysis.stats.distribution import Histogram
from ckptscope.render.diff.weights import pair_remark, transposition
from ckptscope.render.layout.columns import columns, fields
from ckptscope.render.layout.lines import Line, Styled, bold, dim, sections
from ckptscope.render.layout.numbers import format_number, format_shape, format_share
from ckptscope.render.layout.rows import error_lines
from ckptscope.render.plots.charts import overlaid_histograms
from ckptscope.render.tensor.stats import STATS_TITLES, non_finite_mark, stats_cells

_STYLES: dict[Outcome, str] = {
    "only in A": "magenta",
    "only in B": "green",
    Status.CHANGED: "yellow",
    Status.ROUNDED: "cyan",
    Status.QUANTIZED: "cyan",
    Status.ADJUSTED: "cyan",
    Status.FOLDED: "dim",
    "left aside": "dim",
    Status.CLOSE: "dim",
    Status.IDENTICAL: "dim",
}


def coloured(text: str, outcome: Outcome) -> Styled:
    return Styled(text, _STYLES.get(outcome, "bold red"))


def outcome_cell(outcome: Pair | Outcome) -> Styled:
    """For a tensor that changed, by how much of its norm."""
    if not isinstance(outcome, Pair):
        return coloured(outcome, outcome)
    is_lossy = outcome.status in (Status.QUANTIZED, Status.ROUNDED)
    change = outcome.rel_l2 if is_lossy or outcome.status is Status.CHANGED else None
    if not change or change > 1000:
        return coloured(outcome.status, outcome.status)
    return coloured(
        f"{outcome.status}, " * is_lossy
        + f"Δ {format_share(change, 1) if change < 1 else format_number(change, 3) + 'x'}",
        outcome.status,
    )


def counts_cell(counts: Mapping[Outcome, int]) -> Styled:
    differing = sum(count for outcome, count in counts.items() if outcome not in HARMLESS)
    worst, total = next(iter(counts), Status.IDENTICAL), sum(counts.values()) - counts.get("left aside", 0)
    return coloured(f"{differing:,} of {total:,}" if differing else "same" if total else "left aside", worst)


def counts_lines(counts: Mapping[Outcome, int]) -> Iterator[Line]:
    return columns(
        ([f"{count:,}", coloured(outcome, outcome)] for outcome, count in counts.items()), align=">"
    )


def pair_heading(pair: Pair) -> Iterator[Line]:
    yield bold(pair.a.name)
    yield coloured(pair.status, pair.status) if pair.error else pair_remark(pair)
    yield from fields([("A", _side(pair.a, pair)), ("B", _side(pair.b, pair))])


def _side(entry: Entry, pair: Pair) -> Line:
    name = "" if pair.a.name == pair.b.name else f"{entry.name}  "
    return f"{name}{entry.stored_dtype} {format_shape(entry.tensor.shape)}"


def pair_lines(
    pair: Pair, stats: Sequence[Stats], histograms: Sequence[Histogram], width: int, *, has_colour: bool
) -> Iterator[Line]:
    """`stats` and `histograms` are those of A and B, or empty."""
    cells = [[*stats_cells(each), non_finite_mark(each)] for each in stats]
    rows = ([dim(title), *figures] for title, *figures in zip((*STATS_TITLES, ""), *cells, strict=True))
    return sections(
        pair_heading(pair),
        error_lines(pair.error) if pair.error else (),
        overlaid_histograms(histograms[0], histograms[1], width, has_colour=has_colour) if histograms else (),
        fields(_distances(pair)),
        columns(rows, align="<>>", header=("", "A", "B")) if stats else (),
    )


def _distances(pair: Pair) -> Iterator[tuple[str, Line]]:
    turned, distance = transposition(pair.permutation), pair.distance
    if turned:
        yield "A is", turned
    if distance is None or not distance.changed:
        return
    yield "changed", [f"{distance.changed:,}", dim(f"  {format_share(distance.changed, distance.count)}")]
    at = None if turned else position_of(distance.largest_at, pair.b.tensor.shape)
    yield "largest", [format_number(distance.max_abs, 4), dim(f"  at {format_shape(at)}" if at else "")]
    yield "relative L2", format_number(distance.rel_l2, 4)
    yield "cosine", format_number(distance.cosine)
