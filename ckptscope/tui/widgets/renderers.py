"""The ways to draw a plane of a tensor: as numbers, or as a heatmap.

A renderer is made on a thread, for one plane and one size of screen, and holds all that drawing needs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ckptscope.analysis.stats.describe import Position
from ckptscope.analysis.values.plane import Plane
from ckptscope.model.storage.base import Values
from ckptscope.progress import OnProgress
from ckptscope.render.layout.lines import (
    Line,
    Piece,
    Styled,
    accent,
    dim,
    line_width,
    merged,
    pieces,
    to_plain,
)
from ckptscope.render.layout.rows import compact_shape
from ckptscope.render.plots.pictures import Display, Scale, enlarged
from ckptscope.render.tensor.cells import grid_width, short_value

CURSOR = "bold reverse cyan"
_VECTOR_FOLDS = (20, 10, 5, 4, 2, 1)
_MAX_ZOOM = 6


@dataclass(frozen=True)
class Viewport:
    """The room for a renderer, and what the terminal can show."""

    width: int
    height: int
    display: Display

    @property
    def pixels_per_row(self) -> int:
        """A cell has two colours, but only one shade."""
        return 2 if self.display.has_colour else 1

    def scale(self, values: Values) -> Scale:
        return Scale.of(values, self.display)


class Renderer(ABC):
    @property
    def page_rows(self) -> int | None:
        """How many presses of an arrow key make a page, if not one for each row of the screen."""
        return None

    @abstractmethod
    def covers(self, position: Position) -> bool:
        """Whether it has read all that it would draw with the cursor there."""

    @abstractmethod
    def lines(self, position: Position) -> list[Line]: ...

    @abstractmethod
    def moved(self, position: Position, rows: int, columns: int) -> Position:
        """Where the cursor is after so many presses of the arrow keys."""

    @abstractmethod
    def position_at(self, x: int, y: int, position: Position) -> Position:
        """Where a click puts the cursor."""


class Numbers(Renderer):
    """It reads the cells in sight and one screen around them."""

    def __init__(
        self, plane: Plane, position: Position, viewport: Viewport, previous: Renderer | None
    ) -> None:
        self._cell_width = grid_width(plane.tensor.dtype)
        self._label_width = len(str(max(plane.tensor.shape, default=0))) + 2
        across = max((viewport.width - self._label_width) // self._cell_width, 1)
        fold = next(fold for fold in _VECTOR_FOLDS if fold <= across)
        self._plane = Plane.through(plane.tensor, plane.axes, position, fold)
        self._room = max(viewport.height - 1, 1), across
        self._corner: tuple[int, int] = previous._corner if isinstance(previous, Numbers) else (0, 0)
        rows, columns = self._visible(position)
        down, across = self._room
        self._window = self._plane.window(
            range(rows.start - down, rows.stop + down), range(columns.start - across, columns.stop + across)
        )

    def _visible(self, position: Position) -> tuple[range, range]:
        """Scroll as little as brings the cursor into sight."""
        cell, shape = self._plane.cell_of(position), self._plane.shape
        rows, columns = map(_scrolled, self._corner, cell, self._room, shape)
        self._corner = rows.start, columns.start
        return rows, columns

    def covers(self, position: Position) -> bool:
        (rows, columns), window = self._visible(position), self._window
        return all(
            wanted[0] in read and wanted[-1] in read
            for wanted, read in ((rows, window.rows), (columns, window.columns))
        )

    def lines(self, position: Position) -> list[Line]:
        plane, (rows, columns) = self._plane, self._visible(position)
        cursor, plus = plane.cell_of(position), "+" if len(plane.axes) == 1 else ""
        header = [_label(f"{plus}{at}", self._cell_width, at == cursor[1]) for at in columns]
        lines: list[Line] = [[" " * self._label_width, *header]]
        for row in rows:
            label = _label(f"{row * plane.fold} ", self._label_width, row == cursor[0])
            cells = (self._cell(row, column, (row, column) == cursor) for column in columns)
            lines.append([label, *(piece for cell in cells for piece in cell)])
        return lines

    def _cell(self, row: int, column: int, is_cursor: bool) -> list[Piece]:
        rows, columns, values = self._window
        if not self._plane.has_cell(row, column):
            return []
        text: Line = dim("·")
        if row in rows and column in columns:
            text = short_value(
                values[row - rows.start, column - columns.start], self._plane.tensor.dtype.kind
            )
        padding = " " * (self._cell_width - line_width(text))
        return [Styled(padding + to_plain(text), CURSOR)] if is_cursor else [padding, *pieces(text)]

    def moved(self, position: Position, rows: int, columns: int) -> Position:
        row, column = self._plane.cell_of(position)
        return self._plane.position_at(row + rows, column + columns)

    def position_at(self, x: int, y: int, position: Position) -> Position:
        top, left = self._corner
        return self._plane.position_at(top + y - 1, left + max(x - self._label_width, 0) // self._cell_width)


def _scrolled(first: int, cursor: int, room: int, size: int) -> range:
    first = max(min(first, cursor, size - room), cursor - room + 1, 0)
    return range(first, min(first + room, size))


def _label(text: str, width: int, is_current: bool) -> Piece:
    return (accent if is_current else dim)(text.rjust(width))


class Heatmap(Renderer):
    """The whole plane at once. A picture keeps its proportions."""

    def __init__(
        self, plane: Plane, viewport: Viewport, on_progress: OnProgress, *, is_picture: bool
    ) -> None:
        self._per_row = viewport.pixels_per_row
        room = max(viewport.height - 2, 1) * self._per_row, max(viewport.width - 2, 1)
        # A vector is folded into rows that it fills exactly, so that no padding passes for values.
        fold = next(fold for fold in range(min(room[1], 64), 0, -1) if plane.tensor.size % fold == 0)
        self._plane = Plane.through(plane.tensor, plane.axes, plane.fixed, fold)
        (height, width), wide = self._plane.shape, 2 // self._per_row
        pool = max(-(-height // room[0]), -(-width * wide // room[1])) if is_picture else 0
        values, self._pool = self._plane.overview(room, on_progress, pool)
        down = min(room[0] // values.shape[0], _MAX_ZOOM * self._per_row // 2)
        self._zoom = down, min(room[1] // values.shape[1], _MAX_ZOOM)
        if is_picture:
            zoom = max(min(room[0] // values.shape[0], room[1] // wide // values.shape[1], 2 * _MAX_ZOOM), 1)
            self._zoom = zoom, zoom * wide
        scale = viewport.scale(values)
        self._cells = scale.cells(scale.paint(enlarged(values, *self._zoom)))
        self._legend = scale.legend()
        if self._pool != (1, 1):
            self._legend.append(dim(f"  furthest from 0 in each {compact_shape(self._pool)}"))

    def covers(self, position: Position) -> bool:
        return True

    def lines(self, position: Position) -> list[Line]:
        cell = self._plane.cell_of(position)
        y, x = (
            at // pool * zoom + zoom // 2 for at, pool, zoom in zip(cell, self._pool, self._zoom, strict=True)
        )
        rows = list(self._cells)
        y //= self._per_row
        rows[y] = [*rows[y][:x], Styled("+", "bold reverse"), *rows[y][x + 1 :]]
        picture: list[Line] = [[" ", *merged(row)] for row in rows]
        return [*picture, "", [" ", *self._legend]]

    def moved(self, position: Position, rows: int, columns: int) -> Position:
        row, column = self._plane.cell_of(position)
        return self._plane.position_at(row + rows * self._pool[0], column + columns * self._pool[1])

    def position_at(self, x: int, y: int, position: Position) -> Position:
        row, column = y * self._per_row // self._zoom[0], (x - 1) // self._zoom[1]
        return self._plane.position_at(row * self._pool[0], column * self._pool[1])
