"""A page of small pictures, with square pixels."""

from __future__ import annotations

from ckptscope.analysis.stats.describe import Position
from ckptscope.analysis.values.tiles import Tiling, read_tiles
from ckptscope.model import Tensor
from ckptscope.render.layout.lines import Line, Styled, dim, pieces
from ckptscope.render.layout.rows import compact_shape
from ckptscope.render.layout.text import plural
from ckptscope.render.plots.pictures import enlarged, picture_lines
from ckptscope.tui.widgets.renderers import CURSOR, Renderer, Viewport

_GAP, _MAX_ZOOM, _MAX_KERNEL_ZOOM = 2, 8, 4
_MIN_SIDE = 12
"""In pixels. Rather than be smaller, the tiles take several pages."""


class Tiles(Renderer):
    """A kernel's filters share one scale. Each map of an activation has its own, as they differ widely."""

    def __init__(self, tensor: Tensor, tiling: Tiling, position: Position, viewport: Viewport) -> None:
        shape, self._tiling = tensor.shape, tiling
        self._count, self._sides = shape[tiling.tile], (shape[tiling.height], shape[tiling.width])
        self._fit(viewport)
        first = position[tiling.tile] // self._per_page * self._per_page
        self._page = range(first, min(first + self._per_page, self._count))
        self._is_rgb = viewport.display.has_colour and tiling.is_coloured(shape)
        self._other = None if self._is_rgb or tiling.other is None else position[tiling.other]
        values = read_tiles(tensor, tiling, self._page, self._other, self._pool)
        shared = viewport.scale(values) if tiling.kind == "filters" else None
        self._scales = [shared or viewport.scale(each) for each in values]
        self._tiles = [
            picture_lines(
                scale, enlarged(each if self._is_rgb else each[..., 0], self._zoom, self._across_zoom)
            )
            for scale, each in zip(self._scales, values, strict=True)
        ]
        shown = f"{first} to {self._page[-1]} of " * (self._per_page < self._count)
        self._about = f" {shown}{plural(self._count, tiling.kind[:-1])} of {compact_shape(self._sides)}"
        if self._is_rgb:
            self._about += "; red, green and blue"
        elif tiling.other is not None and shape[tiling.other] > 1:
            self._about += f"; {'input' if shared else 'sample'} {self._other} of {shape[tiling.other]}"
        self._about += (
            f", shown at 1/{self._pool}" * (self._pool > 1) + "; the axes are a guess" * tiling.is_guess
        )

    def _fit(self, viewport: Viewport) -> None:
        """As many tiles as fit at a size that is still a picture, and those as large as can be."""
        longest, most = max(self._sides), _MAX_KERNEL_ZOOM if self._tiling.kind == "filters" else _MAX_ZOOM
        sizes = [*((zoom, 1) for zoom in range(most, 0, -1)), *((1, pool) for pool in range(2, longest + 1))]
        least = min(_MIN_SIDE, 2 * longest) * viewport.pixels_per_row // 2
        counts: dict[tuple[int, int], int] = {}
        for zoom, pool in sizes:
            if -(-longest // pool) * zoom < least and any(counts.values()):
                break
            counts[zoom, pool] = min(self._lay_out(zoom, pool, viewport), self._count)
        self._lay_out(*max(counts, key=counts.__getitem__), viewport)

    def _lay_out(self, zoom: int, pool: int, viewport: Viewport) -> int:
        """Returns how many tiles fit."""
        self._zoom, self._across_zoom, self._pool = zoom, zoom * 2 // viewport.pixels_per_row, pool
        height, width = (-(-side // pool) for side in self._sides)
        self._tile = -(-height * zoom // viewport.pixels_per_row) + 1, width * self._across_zoom + _GAP
        rows, across = max(viewport.height - 2, 0) // self._tile[0], viewport.width // self._tile[1]
        self._across, self._per_page = max(across, 1), max(across, 1) * max(rows, 1)
        return rows * across

    def covers(self, position: Position) -> bool:
        other = self._tiling.other
        return position[self._tiling.tile] in self._page and (
            other is None or self._other in (None, position[other])
        )

    def lines(self, position: Position) -> list[Line]:
        lines: list[Line] = []
        width, current = self._tile[1] - _GAP, position[self._tiling.tile]
        for first in range(0, len(self._page), self._across):
            numbers = self._page[first : first + self._across]
            labels = [
                Styled(str(n)[-width - 1 :].ljust(width), CURSOR if n == current else "dim") for n in numbers
            ]
            lines.append(
                [" ", *(p for each in labels for p in (each, " " * (self._tile[1] - len(each.text))))]
            )
            for parts in zip(*self._tiles[first : first + self._across], strict=True):
                lines.append([" ", *(piece for part in parts for piece in (*pieces(part), " " * _GAP))])
        at = current - self._page.start if current in self._page else 0
        whose = dim(
            "" if self._tiling.kind == "filters" else f"  for tile {self._page[at]}; each has its own scale"
        )
        return [*lines, [" ", *self._scales[at].legend(as_channels=self._is_rgb), whose], dim(self._about)]

    def _at_tile(self, position: Position, number: int) -> Position:
        axis = self._tiling.tile
        return (*position[:axis], max(min(number, self._count - 1), 0), *position[axis + 1 :])

    def moved(self, position: Position, rows: int, columns: int) -> Position:
        return self._at_tile(position, position[self._tiling.tile] + rows * self._across + columns)

    @property
    def page_rows(self) -> int:
        return self._per_page // self._across

    def position_at(self, x: int, y: int, position: Position) -> Position:
        column = min(max(x - 1, 0) // self._tile[1], self._across - 1)
        return self._at_tile(position, self._page.start + y // self._tile[0] * self._across + column)
