"""The geometry of a window that slides over an array's last axes, for convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ckptscope.runtime.arrays import Array, ArrayModule, OpError

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class WindowDim:
    """A window's movement along one axis. Its cells are called taps, and its stops positions."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False
    """Whether a last window that overhangs the padding counts."""

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise OpError(
                f"a window's size, stride and dilation must be positive, "
                f"not {self.size}, {self.stride} and {self.dilation}"
            )

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def is_identity(self) -> bool:
        return self.size == self.stride == 1 and self.before == self.after == 0

    def padded(self, total: int, *, odd_first: bool = False) -> WindowDim:
        """With `total` cells of padding shared between the two ends. Negative padding crops."""
        before = int((total + odd_first) / 2)
        return replace(self, before=before, after=total - before)

    def same_padding(self, length: int) -> int:
        """The padding that gives a position for every `stride` cells; negative if cells are left over."""
        return (length - 1) // self.stride * self.stride + self.span - length

    def count(self, length: int) -> int:
        """The number of positions along an axis of this length."""
        room = self.before + length + self.after - self.span
        count = room // self.stride + 1
        if self.ceil_mode and room % self.stride:
            count += 1
        if self.ceil_mode and (count - 1) * self.stride >= self.before + length:
            count -= 1  # A window may not start in the far padding.
        if count < 0:
            raise OpError(f"a window of {self.span} does not fit an axis of {room + self.span}, with padding")
        return count

    def overlap(self, tap: int, length: int, count: int) -> tuple[slice, slice]:
        """The positions at which a tap is not in the padding, and the cells that it meets there."""
        offset = tap * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        stop = min(count, (length - 1 - offset) // self.stride + 1)
        if stop <= first:
            return slice(0, 0), slice(0, 0)
        cells = slice(first * self.stride + offset, (stop - 1) * self.stride + offset + 1, self.stride)
        return slice(first, stop), cells


Window: TypeAlias = tuple[WindowDim, ...]
"""One entry for each of an array's last axes."""


def window_size(window: Window) -> Shape:
    return tuple(dim.size for dim in window)


def count_positions(window: Window, shape: Sequence[int]) -> Shape:
    lengths = shape[len(shape) - len(window) :]
    return tuple(dim.count(length) for dim, length in zip(window, lengths, strict=True))


def taps(window: Window, lengths: Shape, counts: Shape) -> Iterator[tuple[Shape, Index, Index]]:
    """Each tap in row-major order, with `WindowDim.overlap` for all axes as two indices."""
    along_axes = [
        [(tap, *dim.overlap(tap, length, count)) for tap in range(dim.size)]
        for dim, length, count in zip(window, lengths, counts, strict=True)
    ]
    for parts in itertools.product(*along_axes):
        tap, positions, cells = zip(*parts, strict=True)
        yield tap, (..., *positions), (..., *cells)


def allocate(xp: ArrayModule, shape: Shape, dtype: Any, *, channels_last: bool) -> Array:
    """An empty `[batch, channels, ...]` array whose channels may be adjacent in memory."""
    if not channels_last:
        return xp.empty(shape, dtype)
    return xp.empty((shape[0], *shape[2:], shape[1]), dtype).transpose(0, -1, *range(1, len(shape) - 1))


def patches(
    xp: ArrayModule, x: Array, window: Window, fill: float = 0, *, channels_last: bool = False
) -> Array:
    """Every window's cells, as a view `[..., *taps, *positions]` that must not be written to."""
    counts = count_positions(window, x.shape)
    x = _pad(xp, x, window, counts, fill, channels_last)
    lead = x.ndim - len(window)
    steps = list(zip(window, x.strides[lead:], strict=True))
    strides = [dim.dilation * step for dim, step in steps] + [dim.stride * step for dim, step in steps]
    shape = (*x.shape[:lead], *window_size(window), *counts)
    return xp.lib.stride_tricks.as_strided(x, shape, (*x.strides[:lead], *strides))


def _pad(xp: ArrayModule, x: Array, window: Window, counts: Shape, fill: float, channels_last: bool) -> Array:
    lead = x.ndim - len(window)
    x = x[(..., *(slice(max(0, -dim.before), None) for dim in window))]
    shape, inside = list(x.shape[:lead]), []
    for dim, length, count in zip(window, x.shape[lead:], counts, strict=True):
        before = max(0, dim.before)
        shape.append(max(before + length, (count - 1) * dim.stride + dim.span))
        inside.append(slice(before, before + length))
    if tuple(shape) == x.shape:
        return x
    padded = allocate(xp, tuple(shape), x.dtype, channels_last=channels_last)
    padded.fill(fill)
    padded[(..., *inside)] = x
    return padded


def fold(xp: ArrayModule, cells: Array, window: Window, lengths: Shape) -> Array:
    """The adjoint of `patches`: each of `[..., *taps, *positions]` is added to the cell that it came from."""
    rank = len(window)
    lead = cells.shape[: cells.ndim - 2 * rank]
    y = xp.zeros((*lead, *lengths), cells.dtype)
    for tap, positions, targets in taps(window, lengths, cells.shape[-rank:]):
        y[targets] += cells[(*[slice(None)] * len(lead), *tap)][positions]
    return y
