"""The ways to draw a plane of a tensor: as numbers, as a heatmap, and as a convolution's filters.

A renderer is made on a thread, for one plane and one size of screen, and holds all that drawing needs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ckptscope.analysis.stats.describe import Position
from ckptscope.analysis.values.conv_kernels import FilterAxes, is_coloured, read_filters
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
from ckptscope.render.plots.pictures import Scale, enlarged, picture_lines
from ckptscope.render.tensor.cells import grid_width, short_value

_CURSOR = "bold reverse cyan"
_VECTOR_FOLDS = (20, 10, 5, 4, 2, 1)
_MAX_ZOOM = 6
_FILTER_GAP = 2


@dataclass(frozen=True)
class Viewport:
    """The room for a renderer, and what the terminal can show."""

    width: int
    height: int
    is_dark: bool
    has_colour: bool

    def scale(self, values: Values) -> Scale:
        return Scale.of(values, is_dark=self.is_dark, has_colour=self.has_colour)


class Renderer(ABC):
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
        return [Styled(padding + to_plain(text), _CURSOR)] if is_cursor else [padding, *pieces(text)]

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
    """The whole plane at once."""

    def __init__(self, plane: Plane, viewport: Viewport, on_progress: OnProgress) -> None:
        self._per_row = 2 if viewport.has_colour else 1
        room = max(viewport.height - 2, 1) * self._per_row, max(viewport.width - 2, 1)
        # A vector is folded into rows that it fills exactly, so that no padding passes for values.
        fold = next(fold for fold in range(min(room[1], 64), 0, -1) if plane.tensor.size % fold == 0)
        self._plane = Plane.through(plane.tensor, plane.axes, plane.fixed, fold)
        values, self._pool = self._plane.overview(room, on_progress)
        down = min(room[0] // values.shape[0], _MAX_ZOOM * self._per_row // 2)
        self._zoom = down, min(room[1] // values.shape[1], _MAX_ZOOM)
        scale = viewport.scale(values)
        self._cells = scale.cells(scale.paint(enlarged(values, *self._zoom)))
        self._legend = scale.legend()
        if self._pool != (1, 1):
            self._legend.append(dim(f"  largest magnitude in each {compact_shape(self._pool)}"))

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


class Filters(Renderer):
    """A page of a kernel's filters, on one scale: in colour if it has three inputs, else one input's."""

    def __init__(self, plane: Plane, axes: FilterAxes, position: Position, viewport: Viewport) -> None:
        shape = plane.tensor.shape
        self._axes, self._count = axes, shape[axes.outputs]
        self._fit(shape[axes.height], shape[axes.width], viewport)
        first = position[axes.outputs] // self._per_page * self._per_page
        self._page = range(first, min(first + self._per_page, self._count))
        is_rgb = viewport.has_colour and is_coloured(shape, axes)
        self._channel = None if is_rgb else position[axes.inputs]
        filters = read_filters(plane.tensor, axes, self._page, self._channel)
        scale = viewport.scale(filters)
        zoom = self._zoom * scale.pixels_per_row // 2, self._zoom
        self._tiles = [picture_lines(scale, enlarged(f if is_rgb else f[..., 0], *zoom)) for f in filters]
        inputs = "inputs as red, green, blue" if is_rgb else f"input {self._channel}"
        about = dim(f" filters {first} to {self._page[-1]} of {self._count}, {inputs}")
        self._legend: list[Line] = [about, [" ", *scale.legend(as_channels=is_rgb)]]

    def _fit(self, height: int, width: int, viewport: Viewport) -> None:
        """The largest tiles that show every filter, or else small ones, by pages."""
        for self._zoom in (6, 4, 2) if width < 8 or not viewport.has_colour else (4, 2, 1):
            self._tile = -(-height * self._zoom // 2) + 1, width * self._zoom + _FILTER_GAP
            self._across = max((viewport.width - 1) // self._tile[1], 1)
            self._per_page = self._across * max((viewport.height - 3) // self._tile[0], 1)
            if self._per_page >= self._count:
                return

    def covers(self, position: Position) -> bool:
        is_same_input = self._channel in (None, position[self._axes.inputs])
        return position[self._axes.outputs] in self._page and is_same_input

    def lines(self, position: Position) -> list[Line]:
        lines: list[Line] = []
        gap, width = " " * _FILTER_GAP, self._tile[1] - _FILTER_GAP
        for first in range(0, len(self._page), self._across):
            labels = [
                Styled(str(number).ljust(width), _CURSOR if number == position[self._axes.outputs] else "dim")
                for number in self._page[first : first + self._across]
            ]
            for parts in (labels, *zip(*self._tiles[first : first + self._across], strict=True)):
                lines.append([" ", *(piece for part in parts for piece in (*pieces(part), gap))])
        return [*lines, "", *self._legend]

    def _at_filter(self, position: Position, number: int) -> Position:
        axis = self._axes.outputs
        return (*position[:axis], max(min(number, self._count - 1), 0), *position[axis + 1 :])

    def moved(self, position: Position, rows: int, columns: int) -> Position:
        return self._at_filter(position, position[self._axes.outputs] + rows * self._across + columns)

    def position_at(self, x: int, y: int, position: Position) -> Position:
        column = min(max(x - 1, 0) // self._tile[1], self._across - 1)
        return self._at_filter(position, self._page.start + y // self._tile[0] * self._across + column)
