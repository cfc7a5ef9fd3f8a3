"""The browser's table of tensors: which columns fit, how they sort, and each row's cells."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ckptscope.analysis.inspect.entries import Entry, Totals
from ckptscope.analysis.inspect.readings import FIGURES, Readings
from ckptscope.analysis.inspect.repeats import Repeated
from ckptscope.analysis.inspect.scopes import Leaf, Scope
from ckptscope.render.inspect.details import Item, entry_of
from ckptscope.render.inspect.summary import type_name
from ckptscope.render.layout.lines import Line, Piece, Styled, accent, bad, bold, dim, line_width, warn
from ckptscope.render.layout.numbers import format_bytes, format_count, format_number
from ckptscope.render.layout.rows import abridged, compact_shape, spread, tensor_label
from ckptscope.render.layout.text import plural
from ckptscope.render.plots.plot import trend

COLUMNS = ("type", "shape", "params", "size", "mean", "std", "max")
_BY_PRIORITY = ("shape", "type", "params", "std", "max", "size", "mean")
_WIDTHS = {"params": 7, "size": 9, "mean": 9, "std": 8, "max": 8}
_MAX_TEXT_WIDTH, _MIN_NAME_WIDTH, _MEASURED_ENTRIES = 18, 24, 2000
_MAX_NAME_WIDTH = 36


class TensorTable:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        some = readings.entries[:: len(readings.entries) // _MEASURED_ENTRIES + 1]
        self._name_width = min(
            max([_MIN_NAME_WIDTH, *(len(each.name) + 4 for each in some)]), _MAX_NAME_WIDTH
        )
        self._widths = _WIDTHS | {
            column: min(max([len(column) + 1, *(len(_text(each, column)) for each in some)]), _MAX_TEXT_WIDTH)
            for column in ("type", "shape")
        }

    def columns(self, width: int, order: str) -> dict[str, int]:
        """Those that fit, with their widths. The shape and the sorted one always do."""
        kept, room = set[str](), width - self._name_width
        for column in dict.fromkeys(each for each in ("shape", order, *_BY_PRIORITY) if each in COLUMNS):
            room -= self._widths[column] + 1
            kept.update([column] * (room >= 0 or column in ("shape", order)))
        return {column: self._widths[column] + 1 for column in COLUMNS if column in kept}

    def header(self, width: int, order: str) -> Line:
        def title(column: str, room: int) -> Piece:
            return accent(f"▾{column}".rjust(room)) if column == order else dim(column.rjust(room))

        return spread(title("name", 0), [title(*each) for each in self.columns(width, order).items()], width)

    def column_at(self, x: int, width: int, order: str) -> str:
        for column, room in reversed(self.columns(width, order).items()):
            width -= room
            if x >= width:
                return column
        return "name"

    def row(self, item: Item, label: str, width: int, columns: dict[str, int], *, is_marked: bool) -> Line:
        slots = len(item.slots) if isinstance(item, Leaf) else 0
        marks: list[Piece] = [dim(f" +{slots}" if slots else ""), self._flaw(item)]
        cells: list[Piece] = [
            (str if column in ("params", *FIGURES) else dim)(
                abridged(self._cell(item, column), room - 1).rjust(room)
            )
            for column, room in columns.items()
        ]
        name = "✓ " * is_marked + tensor_label(
            label, width - line_width([*marks, *cells]) - 1 - 2 * is_marked
        )
        is_heading = isinstance(item, Scope) and not isinstance(item, Repeated)
        styled = bold(name) if is_heading else dim(name) if isinstance(item, Entry) else name
        return spread([Styled(name, "bold green") if is_marked else styled, *marks], cells, width)

    def _flaw(self, item: Item) -> Piece:
        flaws, holders = self._readings.flaws, self._readings.holders
        if flaw := flaws.get(item.name):
            return (warn if flaw.is_warning else bad)(f" {flaw.word}")
        is_joined = holders and isinstance(item, Scope) and "{" in item.name
        inner = (entry.name for entry in item.entries()) if isinstance(item, Scope) and is_joined else ()
        return bad(" !" if item.name in holders or not holders.isdisjoint(inner) else "")

    def _cell(self, item: Item, column: str) -> str:
        totals = Totals.of([item]) if isinstance(item, Entry) else item.totals
        if column == "params":
            return format_count(totals.parameters) if totals.parameters else ""
        if column == "size":
            return format_bytes(totals.nbytes)
        entries = _entries(item)
        if column in FIGURES:
            known = (value for each in entries if (value := self._readings.figure(each, column)) is not None)
            largest = max(known, key=abs, default=None)
            return "" if largest is None else format_number(float(largest), 3)
        texts = {_text(each, column) for each in entries}
        return "mixed" if len(texts) > 1 else "".join(texts)

    def across_layers(self, item: Repeated, width: int) -> Iterator[Line]:
        """Each figure as a row of bars, one for each layer."""
        entries = _entries(item)
        yield [bold(item.name), dim(f"  {plural(len(entries), 'tensor')}")]
        for name in ("std", "max"):
            values = [self._readings.figure(each, name) for each in entries]
            if known := [value for value in values if value is not None]:
                ends = " to ".join(format_number(float(each(known)), 3) for each in (min, max))
                yield [dim(f"{name} "), *trend(values, width - len(ends) - 5), " ", ends]
        yield from ("", dim("Enter lists them, and m maps them."))

    def sorted_by(self, column: str, leaves: Sequence[Leaf]) -> list[Scope | Leaf]:
        """The largest first, and those that are not read yet last."""

        def key(leaf: Leaf) -> Any:
            entry = leaf.entry
            if column in FIGURES:
                return -math.inf if (value := self._readings.figure(entry, column)) is None else abs(value)
            sizes = (entry.tensor.ndim, entry.tensor.shape) if column == "shape" else entry.tensor.size
            return type_name(entry) if column == "type" else sizes

        ranked = sorted(leaves, key=key, reverse=True)
        return [*ranked]


def _entries(item: Item) -> list[Entry]:
    """Those whose type and figures a row shows."""
    if isinstance(item, Repeated):
        return [each.entry for each in islice(item.children, _MEASURED_ENTRIES * 5) if isinstance(each, Leaf)]
    return [] if isinstance(item, Scope) else [entry_of(item)]


def _text(entry: Entry, column: str) -> str:
    return type_name(entry) if column == "type" else compact_shape(entry.tensor.shape)
