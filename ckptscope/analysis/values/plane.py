"""Two axes of a tensor, laid out as rows and columns, of which only a window is ever read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.stats.describe import Position
from ckptscope.analysis.stats.moments import real_values
from ckptscope.errors import BadIndexError
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values
from ckptscope.progress import OnProgress

_BAND_SIZE = 1 << 20
"""Elements that are read at once for an overview."""


class Window(NamedTuple):
    rows: range
    columns: range
    values: Values
    """Two-dimensional. Past the end of a folded vector, it is padded with zeros."""


class Overview(NamedTuple):
    values: Values
    """As float64."""
    pool: tuple[int, int]
    """The rows and columns that each stands for. If several, it is that of the largest magnitude, or NaN."""


@dataclass(frozen=True)
class Plane:
    tensor: Tensor
    axes: tuple[int, ...]
    """That of the rows and that of the columns; fewer, for a vector or a scalar."""
    fixed: Position
    """Where the other axes stand; 0 along `axes`."""
    fold: int = 1
    """How many of a vector's values make a row."""

    @classmethod
    def through(cls, tensor: Tensor, axes: tuple[int, ...], position: Position, fold: int = 1) -> Plane:
        fixed = tuple(0 if axis in axes else at for axis, at in enumerate(position))
        return cls(tensor, axes, fixed, max(min(fold, tensor.size), 1) if len(axes) == 1 else 1)

    @property
    def shape(self) -> tuple[int, int]:
        if len(self.axes) == 2:
            return self.tensor.shape[self.axes[0]], self.tensor.shape[self.axes[1]]
        return -(-self.tensor.size // self.fold), self.fold

    def cell_of(self, position: Position) -> tuple[int, int]:
        if len(self.axes) == 2:
            return position[self.axes[0]], position[self.axes[1]]
        return divmod(position[0], self.fold) if position else (0, 0)

    def position_at(self, row: int, column: int) -> Position:
        """That of the nearest cell."""
        height, width = self.shape
        row, column = max(min(row, height - 1), 0), max(min(column, width - 1), 0)
        along = (
            (row, column) if len(self.axes) == 2 else (min(row * self.fold + column, self.tensor.size - 1),)
        )
        return self._index(*along)

    def has_cell(self, row: int, column: int) -> bool:
        return self.cell_of(self.position_at(row, column)) == (row, column)

    def _index(self, *along: Any) -> tuple[Any, ...]:
        chosen = dict(zip(self.axes, along, strict=False))
        return tuple(chosen.get(axis, at) for axis, at in enumerate(self.fixed))

    def window(self, rows: range, columns: range) -> Window:
        """The part of these that lies in the plane."""
        height, width = self.shape
        rows = range(max(rows.start, 0), min(rows.stop, height))
        columns = range(max(columns.start, 0), min(columns.stop, width))
        down, across = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        if len(self.axes) == 2:
            values = self.tensor[self._index(down, across)]
            return Window(rows, columns, values.T if self.axes[0] > self.axes[1] else values)
        flat = self.tensor[rows.start * width : rows.stop * width] if self.axes else self.tensor.numpy()
        padded = np.zeros(len(rows) * width, flat.dtype)
        padded[: flat.size] = flat.reshape(-1)
        return Window(rows, columns, padded.reshape(len(rows), width)[:, across])

    def overview(self, most: tuple[int, int], on_progress: OnProgress, pool: int = 0) -> Overview:
        """The whole plane in at most so many rows and columns, or in squares of `pool`."""
        if len(self.axes) == 2 and self.axes[0] > self.axes[1]:  # It is quicker to read in stored order.
            turned = replace(self, axes=self.axes[::-1]).overview((most[1], most[0]), on_progress, pool)
            return Overview(turned.values.T, (turned.pool[1], turned.pool[0]))
        height, width = self.shape
        down, across = pool or math.ceil(height / most[0]), pool or math.ceil(width / most[1])
        if down == across == 1:
            return Overview(as_floats(self.window(range(height), range(width)).values), (1, 1))
        above, below = np.zeros((2, math.ceil(height / down), math.ceil(width / across)))
        for rows, columns, values in self._bands():
            for pooled, sign in ((above, 1), (below, -1)):
                largest, top = _pooled(as_floats(values) * sign, rows, down)
                largest, left = _pooled(largest.T, columns, across)
                part = pooled[top : top + largest.shape[1], left : left + largest.shape[0]]
                np.maximum(part, largest.T, out=part)
            on_progress(rows.stop, height)
        return Overview(np.where(below > above, -below, above), (down, across))

    def _bands(self) -> Iterator[Window]:
        height, width = self.shape
        step = max(_BAND_SIZE // width, 1)
        for row in range(0, height, step):
            for column in range(0, width, _BAND_SIZE):
                yield self.window(range(row, row + step), range(column, column + _BAND_SIZE))


def _pooled(values: Values, places: range, pool: int) -> tuple[Values, int]:
    """The maximum over each pool that these rows touch, and the first pool's number."""
    starts = [0, *range(pool - places.start % pool, len(places), pool)]
    with np.errstate(invalid="ignore"):
        return np.maximum.reduceat(values, starts), places.start // pool


def as_floats(values: Values) -> Values:
    """Complex numbers count as their magnitudes, and strings as their lengths."""
    with np.errstate(all="ignore"):
        return real_values(values.reshape(-1)).astype(np.float64).reshape(values.shape)


def held(tensor: Tensor) -> Tensor:
    """A copy in memory, where every window would otherwise read the whole tensor again."""
    tensor.check_readable()
    if not tensor.slices_are_read_whole:
        return tensor
    return replace(Tensor.from_array(tensor.name, tensor.numpy()), dtype=tensor.dtype)


def default_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The last two, passing over those of size 1."""
    ranked = sorted(range(len(shape)), key=lambda axis: shape[axis] > 1)
    return tuple(sorted(ranked[-2:]))


def parse_axes(text: str, rank: int) -> tuple[int, ...]:
    """Two different axes, such as `0, -1`."""
    try:
        axes = tuple(range(rank)[int(word)] for word in text.replace(",", " ").split())
    except (ValueError, IndexError):
        axes = ()
    if len(axes) != 2 or axes[0] == axes[1]:
        raise BadIndexError(f"{text!r} is not two different axes", hint=f"They go from 0 to {rank - 1}.")
    return axes
