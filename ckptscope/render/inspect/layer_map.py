"""The map of layers by tensors, in colour."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from ckptscope.analysis.inspect.layer_map import Cell, Compared, LayerMap
from ckptscope.render.layout.lines import Line, Piece, Styled, accent, bad, bold, dim
from ckptscope.render.layout.numbers import format_number
from ckptscope.render.layout.rows import abridged
from ckptscope.render.plots.pictures import Display, palette_of

TIMES = "\N{MULTIPLICATION SIGN}"
_OCTAVES = 3
_MAX_CELL_WIDTH, _MAX_LABEL_WIDTH = 10, 36


class MapPicture:
    """The part of it around a column, for a width."""

    def __init__(
        self, grid: LayerMap, figures: Mapping[Cell, Compared], display: Display, width: int, column: int
    ) -> None:
        self._grid, self._figures, self._display = grid, figures, display
        self._margin = min(max(map(len, grid.kinds), default=0), _MAX_LABEL_WIDTH, width * 2 // 5) + 1
        room = max(width - self._margin, 1)
        self._cell = min(max(room // max(len(grid.layers), 1), 1), _MAX_CELL_WIDTH)
        count = room // self._cell
        first = column // count * count
        self._columns = range(first, min(first + count, len(grid.layers)))

    def column_at(self, x: int) -> int:
        return self._columns.start + max(x - self._margin, 0) // self._cell

    def header(self) -> Line:
        """The layers' numbers, as many as there is room for."""
        text = ""
        for place, column in enumerate(self._columns):
            name = self._grid.layers[column]
            number = name[: self._cell - 1] if self._cell > 5 else ".".join(re.findall("[0-9]+", name))
            if number and len(text) <= place * self._cell:
                text = text.ljust(place * self._cell) + number + " "
        more = "→" * (self._columns.stop < len(self._grid.layers))
        return [dim("layer".ljust(self._margin) + text[: len(self._columns) * self._cell]), accent(more)]

    def row(self, row: int, cursor: Cell) -> Line:
        label = abridged(self._grid.kinds[row], self._margin - 1).ljust(self._margin)
        return [label, *(self._painted((row, column), (row, column) == cursor) for column in self._columns)]

    def _painted(self, cell: Cell, is_cursor: bool) -> Piece:
        found, width = self._figures.get(cell), self._cell
        if found is None:
            mark = "+" if is_cursor else "·" if cell in self._grid.cells else " "
            return (bold if is_cursor else dim)(mark.ljust(width))
        if math.isnan(found.value):
            return Styled(("+" if is_cursor else "!").ljust(width), "bold reverse red")
        pixel = self._pixel(found.octaves)
        if is_cursor:
            return Styled("+".center(width), "bold reverse")
        if not self._display.has_colour:
            return pixel * width
        return Styled("▇" * (width - 1) + "▇ "[width > 2], pixel)

    def _pixel(self, octaves: float) -> str:
        palette = palette_of(self._display, True) if self._display.has_colour else list("_▁░▒▓▇█")
        share = min(max(octaves / _OCTAVES, -1), 1)
        return palette[round((share + 1) / 2 * (len(palette) - 1))]

    def legend(self) -> list[Piece]:
        steps = [self._pixel(at / 2) for at in range(-2 * _OCTAVES, 2 * _OCTAVES + 1)]
        ramp = [Styled("█", each) if self._display.has_colour else each for each in steps]
        return [dim(f"1/{2**_OCTAVES} "), *ramp, dim(f" {2**_OCTAVES}{TIMES} the median of its row")]


def compared_text(measure: str, found: Compared | None) -> list[Piece]:
    if found is None:
        return [dim("not read")]
    if math.isnan(found.value):
        return [bad("not finite, misshapen or missing" if measure == "change" else "damaged, NaN or Inf")]
    figure = f"{measure} {format_number(float(found.value), 3)}"
    if not (found.usual and found.has_peers):
        return [figure, dim(", where most have 0" * found.has_peers * bool(found.value))]
    return [figure, ", ", bold(f"{format_number(found.value / found.usual, 3)}{TIMES}"), dim(" the median")]
