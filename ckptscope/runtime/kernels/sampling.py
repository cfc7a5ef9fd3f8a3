"""Reading an image at arbitrary points."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule
from ckptscope.runtime.kernels.resizing import Filter
from ckptscope.runtime.kernels.windows import Window, count_positions, window_size

Boundary: TypeAlias = Callable[[Array, int], Array]
"""Maps whole coordinates onto an axis of the given length. Those that it leaves outside read the fill."""


def sample(
    xp: ArrayModule,
    x: Array,
    points: Sequence[Array],
    kernel: Filter | None,
    *,
    boundary: Boundary | None = None,
    fill: float = 0,
) -> Array:
    """`[batch, channels, *space]` at `points`, a `[batch, count]` for each axis.

    Without a filter, the points must be whole numbers.
    """
    lengths = x.shape[2:]
    cells = xp.moveaxis(x, 1, -1).reshape(math.prod((len(x), *lengths)), x.shape[1])
    along_axes = [_taps(xp, at, length, kernel, boundary) for at, length in zip(points, lengths, strict=True)]
    total = None
    for corner in itertools.product(*along_axes):
        rows, inside = xp.arange(len(x))[:, None], corner[0][1]
        for (indices, valid, _), length in zip(corner, lengths, strict=True):
            rows, inside = rows * length + indices, valid & inside
        values = xp.where(inside[..., None], cells[rows], xp.asarray(np.array(fill).astype(x.dtype)))
        if kernel is not None:
            values = values * math.prod(weights[..., None] for _, _, weights in corner)
        total = values if total is None else total + values
    return xp.moveaxis(total, -1, 1)


def _taps(
    xp: ArrayModule, points: Array, length: int, kernel: Filter | None, boundary: Boundary | None
) -> list[tuple[Array, Array, Array]]:
    """For each cell around the points: an index that is safe to read, whether it is inside, its weight."""
    radius = int(kernel.radius) if kernel else 0
    taps = []
    for offset in range(1 - radius, radius + 1) if kernel else [0]:
        whole = xp.floor(points) + offset
        weights = kernel.weigh(xp.abs(whole - points)) if kernel else None
        whole = boundary(whole, length) if boundary else whole
        inside = (whole >= 0) & (whole < length)
        taps.append((xp.where(inside, whole, 0).astype(np.int64), inside, weights))
    return taps


def reflect(xp: ArrayModule, points: Array, low: float, high: float) -> Array:
    """Coordinates mirrored at both bounds until they lie between them."""
    if high <= low:
        return xp.full_like(points, low)
    span = high - low
    mirrored = high - xp.abs(xp.fmod(xp.abs(points - low), 2 * span) - span)
    return xp.where((points >= low) & (points <= high), points, mirrored)


def deformed_points(xp: ArrayModule, offsets: Array, window: Window, lengths: tuple[int, ...]) -> list[Array]:
    """Where a window's taps fall when moved by `offsets`, which is `[batch, taps, axes, positions]`."""
    rank = len(window)
    taps = np.indices(window_size(window)).reshape(rank, -1, 1)
    positions = np.indices(count_positions(window, lengths)).reshape(rank, 1, -1)
    points = []
    for axis, dim in enumerate(window):
        regular = taps[axis] * dim.dilation + positions[axis] * dim.stride - dim.before
        moved = offsets[:, :, axis] + xp.asarray(regular.astype(offsets.dtype))
        points.append(moved.reshape(len(offsets), regular.size))
    return points
