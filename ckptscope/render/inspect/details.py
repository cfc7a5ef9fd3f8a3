"""A tensor or a scope, as a row of the browser's tree and as the pane beside it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from ckptscope.analysis.inspect.entries import Entry, totals_by_role
from ckptscope.analysis.inspect.scopes import Leaf, Scope
from ckptscope.model import Role, Tensor
from ckptscope.render.inspect.summary import quantization_lines, scheme_line, totals_table
from ckptscope.render.layout.columns import flowed
from ckptscope.render.layout.lines import Line, accent, bold, dim, pieces, sections, titled
from ckptscope.render.layout.numbers import format_bytes, format_shape, format_share
from ckptscope.render.layout.rows import abridged, spread
from ckptscope.render.layout.text import plural
from ckptscope.render.plots.bars import sparkline
from ckptscope.render.plots.charts import histogram_chart
from ckptscope.render.tensor.stats import STATS_TITLES, non_finite_mark, stats_cells, stats_panel

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import Stats

Item: TypeAlias = Scope | Leaf | Entry
"""An entry on its own is an optimizer's slot."""

_ROOM_FOR_COUNTS = 50
_MAX_LARGEST = 10
_MAX_VALUES_SHOWN = 16


def entry_of(item: Leaf | Entry) -> Entry:
    return item.entry if isinstance(item, Leaf) else item


def tensor_facts(tensor: Tensor, width: int, nbytes: int | None = None) -> Iterator[Line]:
    size = format_bytes(tensor.nbytes if nbytes is None else nbytes)
    facts: list[Line] = [tensor.dtype.name, format_shape(tensor.shape), dim(size)]
    return flowed(facts, width, " ")


def entry_heading(entry: Entry, width: int) -> Iterator[Line]:
    yield bold(entry.name)
    yield from tensor_facts(entry.tensor, width, entry.nbytes)
    if entry.name != entry.tensor.name:
        yield dim(f"stored as {entry.tensor.name}")
    if entry.role is not Role.PARAMETER:
        yield dim(f"optimizer state of {entry.owner}" if entry.owner else f"role: {entry.role}")
    if entry.tied_to:
        yield dim(f"tied to {entry.tied_to}")
    if entry.scheme:
        yield scheme_line(entry.scheme)
    yield from quantization_lines(entry.quantization)


def few_values(tensor: Tensor) -> Tensor | None:
    """A copy in memory, if the tensor is small enough to show whole."""
    return Tensor.from_array(tensor.name, tensor.numpy()) if 0 < tensor.size <= _MAX_VALUES_SHOWN else None


def distribution_lines(stats: Stats, values: Tensor | None, width: int) -> Iterator[Line]:
    """The histogram over the figures. A single value speaks for itself."""
    from ckptscope.render.tensor.values import value_lines

    shown: list[Line] = [] if values is None else [accent(line) for line in value_lines(values, width)]
    if shown and stats.count == 1:
        return iter(shown)
    chart = histogram_chart(stats.histogram, width) if stats.histogram and stats.min != stats.max else ()
    return sections(shown, chart, stats_panel(replace(stats, histogram=None), width))


def brief_stats(stats: Stats, width: int) -> Iterator[Line]:
    """For a pane of a few rows."""
    counts = stats.histogram.counts if stats.histogram and stats.min != stats.max else ()
    figures: list[Line] = [
        [dim(f"{title} "), *pieces(cell)]
        for title, cell in zip(STATS_TITLES, stats_cells(stats), strict=True)
    ]
    return flowed(
        filter(None, [accent(sparkline(counts)) if counts else "", *figures, non_finite_mark(stats)]),
        width,
        " ",
    )


def scope_lines(scope: Scope, width: int) -> Iterator[Line]:
    """Its totals by role, and what takes the most room in it."""
    entries = list(scope.entries())
    by_role = totals_by_role(entries)
    totals = list(totals_table(by_role))
    if width < _ROOM_FOR_COUNTS and by_role:
        totals = [dim(plural(len(entries), "tensor"))]
        for role, each in by_role.items():
            totals.append(spread(dim(role), f"{each.elements:,}  {format_bytes(each.nbytes):>8}", width))
    return sections(totals, titled("Largest", _largest(scope, width - 2)))


def _largest(scope: Scope, width: int) -> Iterator[Line]:
    whole = scope.totals.nbytes
    largest = heapq.nlargest(_MAX_LARGEST, scope.children, key=lambda child: child.totals.nbytes)
    names = [child.name.removeprefix(scope.name) for child in largest]
    room = min(max(map(len, names), default=0), width // 2)
    for child, name in zip(largest, names, strict=True) if whole and len(largest) > 1 else ():
        share = dim(f" {format_share(child.totals.nbytes, whole):>6} ")
        length = child.totals.nbytes / largest[0].totals.nbytes * min(width - room - 8, 40)
        yield [abridged(name, room).ljust(room), share, accent("━" * round(length))]
