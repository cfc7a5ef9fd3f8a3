"""The browser's table of layers, whose rows can carry a run's values or a comparison's errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ckptscope.analysis.graph.layers.flow import Flow
from ckptscope.analysis.stats.describe import Stats
from ckptscope.render.graph.layers import HEADER, LayerRow, fitted
from ckptscope.render.layout.lines import Line, Piece, Styled, accent, bad, bold, dim, line_width, warn
from ckptscope.render.layout.numbers import format_number
from ckptscope.render.plots.bars import sparkline

if TYPE_CHECKING:
    from ckptscope.analysis.diff.run.by_layer import ByLayer

OP_STYLE = "magenta"
_BINS, _BAR_WIDTH = 10, 6
_ROOM_FOR_NAMES, _ROOM_FOR_OPS = 44, 28
_HEADROOM = 4 / 3
"""So that the bars of one row do not touch the row above."""
_POOR_SQNR, _FAIR_SQNR, _EXACT_SQNR = 10, 25, 100


class Marks(NamedTuple):
    """More columns."""

    titles: tuple[str, ...]
    widths: tuple[int, ...]
    cells: Callable[[range], Sequence[Piece]]
    """For the layers that a row stands for."""


def value_marks(flow: Flow, described: Mapping[str, Stats]) -> Marks:
    """A folded row has the range of all its layers, and the histogram of the one that reaches furthest."""

    def cells(places: range) -> list[Piece]:
        found = list(filter(None, (described.get(flow.layers[at].output) for at in places)))
        ends = [(each.min, each.max, each) for each in found if each.min is not None and each.max is not None]
        low, high = (
            min((each[0] for each in ends), default=None),
            max((each[1] for each in ends), default=None),
        )
        widest = max(ends, key=lambda each: each[1] - each[0])[2].histogram if ends else None
        counts = widest.counts if widest and low != high else ()
        step = -(-len(counts) // _BINS) or 1
        heights = [sum(counts[at : at + step]) for at in range(0, len(counts), step)]
        picture = accent(sparkline([max(heights, default=0) * _HEADROOM, *heights])[1:])
        faults = [word for word in ("NaN", "Inf") if any(getattr(each, word.lower()) for each in found)]
        picture = bad(", ".join(faults)) if faults else picture
        return [_short(low), _short(high), picture._replace(text=picture.text.ljust(_BINS))]

    return Marks(("min", "max", "values".ljust(_BINS)), (6, 6, _BINS), cells)


def _short(value: float | None) -> str:
    """In six characters, where that can be."""
    texts = (
        "" if value is None else format_number(value + 0 if abs(value) < 1e5 else float(value), digits)
        for digits in (3, 2, 1)
    )
    shorter = [each.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-") for each in texts]
    return next((each for each in shorter if len(each) <= 6), shorter[-1])


def error_marks(compared: ByLayer) -> Marks:
    """SQNR in dB. A folded row has the worst of its layers."""
    from ckptscope.render.diff.accuracy import error_bar

    def figure(sqnr: float) -> Piece:
        text = "equal" if sqnr > _EXACT_SQNR else f"{sqnr:.0f} dB" if math.isfinite(sqnr) else "NaN"
        return (
            dim if sqnr > _EXACT_SQNR else str if sqnr > _FAIR_SQNR else warn if sqnr > _POOR_SQNR else bad
        )(text)

    def cells(places: range) -> list[Piece]:
        found, is_first = (
            [each for at in places for each in compared.errors.get(at, ())],
            compared.first in places,
        )
        # Where the models first differ, only the steps before the difference may have been measured.
        if not found or (
            is_first and all(each.so_far.sqnr > _EXACT_SQNR and each.so_far.signal for each in found)
        ):
            return ["", "", bad("◀ here" if is_first else "")]
        if not all(each.so_far.signal or each.so_far.error for each in found):
            return [warn("?"), warn("?"), bad("◀ here") if is_first else ""]  # Both are NaN, or all zeros.
        own = min(each.own.sqnr for each in found)
        picture = bad("◀ here") if is_first else accent(error_bar(own, _BAR_WIDTH).ljust(_BAR_WIDTH))
        return [figure(min(each.so_far.sqnr for each in found)), figure(own), picture]

    return Marks(("so far", "own", "error "), (6, 6, _BAR_WIDTH), cells)


class LayerTable:
    """Where the width is short, the costs go first, and then the ops."""

    def __init__(self, rows: Sequence[LayerRow], marks: Sequence[Marks], width: int) -> None:
        self._rows, self._marks = rows, marks
        room = width - sum(each + 1 for own in marks for each in own.widths) - bool(marks)
        table = [row.cells for row in rows]
        lanes, names, ops, shapes, *costs = (
            max(map(len, column)) for column in zip(*table, HEADER, strict=True)
        )
        left = room - lanes - shapes - 6
        has_costs = not marks or left - sum(costs) - 4 >= min(names + ops, _ROOM_FOR_NAMES)
        self._has_ops = left >= min(names + ops, _ROOM_FOR_OPS)
        table = [
            [*cells[:2], cells[2] * self._has_ops, *cells[3 : None if has_costs else 4]] for cells in table
        ]
        for row, cells in zip(rows, table, strict=True):
            if row.is_heading and row.repeat and not self._has_ops:
                cells[3] = row.cells[2].removesuffix(":")
        self._cells = fitted(table, room + 4 * (not self._has_ops))
        self._widths = [max(map(line_width, column)) for column in zip(*self._cells, HEADER, strict=False)]

    def header(self) -> Line:
        return self._line(list(map(dim, HEADER)), [list(map(dim, each.titles)) for each in self._marks])

    def row(self, at: int) -> Line:
        row, (lanes, name, op, *rest) = self._rows[at], self._cells[at]
        own: list[Piece] = (
            [*map(bold, (name, op, *rest))] if row.is_heading else [name, Styled(op, OP_STYLE), *rest]
        )
        return self._line([accent(lanes), *own], [each.cells(row.layers) for each in self._marks])

    def _line(self, own: Sequence[Piece], marked: Sequence[Sequence[Piece]]) -> Line:
        line: list[Piece] = []
        for at, (cell, width) in enumerate(zip(own, self._widths, strict=False)):
            padding = " " * (width - line_width(cell))
            if at != 2 or self._has_ops:
                line += ["  " * bool(at), *((padding, cell) if at > 3 else (cell, padding))]
        line.append(" ")
        for marks, cells in zip(self._marks, marked, strict=True):
            for cell, width in zip(cells, marks.widths, strict=True):
                line += [" " * (width + 1 - line_width(cell)), cell]
        return line
