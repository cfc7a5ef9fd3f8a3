"""Pooling over an array's last axes. Sums and maxima are taken one axis at a time."""

import math
from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray
from ckptscope.runtime.kernels.indexing import scatter_rows
from ckptscope.runtime.kernels.reductions import extremes
from ckptscope.runtime.kernels.windows import Shape, Window, WindowDim, count_positions, patches, taps

_MAX_PASSES = 16
"""A longer window is reduced in one call, which is slower for each cell than a pass for each tap."""


def max_pool(xp: ArrayModule, x: Array, window: Window) -> Array:
    return _pool(xp, x, window, "maximum", extremes(x.dtype)[0])


def dilate(xp: ArrayModule, x: Array, heights: Array, window: Window) -> Array:
    """Max pooling with `heights`, which is `[channels, *taps]`, added to each window."""
    rank, counts = len(window), count_positions(window, x.shape)
    lowest = float(np.finfo(x.dtype).min) if x.dtype.kind == "f" else extremes(x.dtype)[0]
    y = xp.full((*x.shape[:-rank], *counts), lowest, x.dtype)
    for tap, positions, cells in taps(window, x.shape[-rank:], counts):
        y[positions] = xp.maximum(y[positions], x[cells] + heights[(..., *tap, *[None] * rank)])
    return y


def sum_pool(xp: ArrayModule, x: Array, window: Window) -> Array:
    return _pool(xp, x, window, "add", 0)


def average_pool(xp: ArrayModule, x: Array, window: Window, *, count_padding: bool = False) -> Array:
    return sum_pool(xp, x, window) / _divisors(xp, window, x.shape, x.dtype, count_padding)


def _pool(xp: ArrayModule, x: Array, window: Window, ufunc: str, neutral: float) -> Array:
    for axis, dim in enumerate(window, x.ndim - len(window)):
        if dim.is_identity:
            continue
        if dim.size > _MAX_PASSES:
            cells = patches(xp, x.swapaxes(axis, -1), (dim,), neutral)
            x = (cells.sum(axis=-2) if ufunc == "add" else cells.max(axis=-2)).swapaxes(axis, -1)
        else:
            x = _pool_by_taps(xp, x, axis, dim, getattr(xp, ufunc), neutral)
    return x


def _pool_by_taps(
    xp: ArrayModule, x: Array, axis: int, dim: WindowDim, combine: Any, neutral: float
) -> Array:
    length, lead = x.shape[axis], (slice(None),) * axis
    count = dim.count(length)
    y = xp.full((*x.shape[:axis], count, *x.shape[axis + 1 :]), neutral, x.dtype)
    for tap in range(dim.size):
        positions, cells = dim.overlap(tap, length, count)
        part = y[(*lead, positions)]
        combine(part, x[(*lead, cells)], out=part)
    return y


def _divisors(xp: ArrayModule, window: Window, shape: Shape, dtype: Any, count_padding: bool) -> Array:
    """How many cells each window has, to be broadcast over the positions."""
    divisors: HostArray = np.ones((), dtype)
    for dim, length in zip(window, shape[len(shape) - len(window) :], strict=True):
        low, high = (-dim.before, length + dim.after) if count_padding else (0, length)
        starts = np.arange(dim.count(length)) * dim.stride - dim.before
        first = np.maximum(0, -((starts - low) // dim.dilation))
        stop = np.minimum(dim.size, -((starts - high) // dim.dilation))
        counts = np.maximum(stop - first, 1).astype(dtype)
        divisors = divisors[..., None] * (counts[:1] if (counts == counts[:1]).all() else counts)
    return divisors.item() if divisors.size == 1 else xp.asarray(divisors)


def locate_maxima(xp: ArrayModule, x: Array, maxima: Array, window: Window) -> Array:
    """The index in flattened `x` of the first cell of each window that holds its maximum."""
    flat = xp.arange(x.size, dtype=np.int64).reshape(x.shape)
    found = xp.full(maxima.shape, -1, np.int64)
    rank = len(window)
    for _, positions, cells in reversed(list(taps(window, x.shape[-rank:], maxima.shape[-rank:]))):
        hit = (x[cells] == maxima[positions]) | xp.isnan(x[cells])
        found[positions] = xp.where(hit, flat[cells], found[positions])
    return found


def max_pool_gradient(xp: ArrayModule, gradient: Array, indices: Array, shape: Shape) -> Array:
    """The gradient of `max_pool`, from what `locate_maxima` found."""
    size = math.prod(shape)
    flat = xp.zeros((size + 1, 1), gradient.dtype)  # The last cell takes windows of padding alone.
    rows = indices.ravel() % (size + 1)
    return scatter_rows(xp, flat, rows, gradient.reshape(-1, 1), "add")[:-1].reshape(shape)


def max_pool_gradient_with_ties(
    xp: ArrayModule, gradient: Array, x: Array, window: Window, tolerance: float
) -> Array:
    """A gradient of `max_pool` in which every cell that is near its window's maximum gets the whole."""
    maxima, y = max_pool(xp, x, window), xp.zeros(x.shape, gradient.dtype)
    for _, positions, cells in taps(window, x.shape[-len(window) :], maxima.shape[-len(window) :]):
        y[cells] += gradient[positions] * (xp.abs(x[cells] - maxima[positions]) < tolerance)
    return y


def average_pool_gradient(xp: ArrayModule, gradient: Array, window: Window, shape: Shape) -> Array:
    shares = gradient / _divisors(xp, window, shape, gradient.dtype, count_padding=False)
    y = xp.zeros(shape, gradient.dtype)
    for _, positions, cells in taps(window, shape[-len(window) :], count_positions(window, shape)):
        y[cells] += shares[positions]
    return y
