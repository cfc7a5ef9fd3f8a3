"""Resampling one axis at a time. What to read is worked out on the host, from sizes alone."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.kernels.axes import along


class Filter(NamedTuple):
    radius: float
    weigh: Callable[[Array], Array]
    """A cell's weight, from its distance, which is not negative. It uses operators only."""


class Stencil(NamedTuple):
    """For each cell of the output, the cells of the input that make it: both are `[outputs, taps]`."""

    indices: HostArray
    weights: HostArray | None = None
    """None if there is one tap, which is copied."""


LINEAR = Filter(1, lambda d: (1 - d) * (d < 1))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution."""

    def weigh(d: Array) -> Array:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return near * (d <= 1) + far * ((d > 1) & (d < 2))

    return Filter(2, weigh)


def nearest_stencil(indices: HostArray, length: int) -> Stencil:
    """From whole numbers of any type. Here and below, a cell outside the input is the one at its edge."""
    return Stencil(_clamped(indices, length)[:, None])


def filter_stencil(
    centers: HostArray, length: int, kernel: Filter, *, stretch: float = 1, exclude_outside: bool = False
) -> Stencil:
    """A filter around each of these coordinates. Stretching it beyond 1 prevents aliasing."""
    reach = kernel.radius * stretch
    centers = centers.astype(np.float64)[:, None]
    indices = np.floor(centers - reach) + 1 + np.arange(math.ceil(2 * reach))
    weights = kernel.weigh(np.abs(indices - centers) / stretch)
    if exclude_outside:
        weights *= (indices >= 0) & (indices < length)
    totals = weights.sum(axis=1, keepdims=True)
    return Stencil(_clamped(indices, length), weights / np.where(totals == 0, 1, totals))


def area_stencil(count: int, length: int, step: float) -> Stencil:
    """Each of `count` outputs is the mean of `step` cells, those at its ends counting in part."""
    edges = (np.arange(count + 1, dtype=np.float32) * np.float32(step)).astype(np.float64)[:, None]
    indices = np.floor(edges[:-1]) + np.arange(math.ceil(step) + 1)
    overlaps = np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1])
    return Stencil(_clamped(indices, length), np.maximum(overlaps, 0) / step)


def _clamped(indices: HostArray, length: int) -> HostArray:
    if not length and indices.size:
        raise OpError("an empty axis cannot be resized")
    if not np.isfinite(indices).all():
        raise OpError("a coordinate is not finite")
    return np.clip(indices, 0, length - 1).astype(np.int64)


def resample(xp: ArrayModule, x: Array, stencils: Mapping[int, Stencil]) -> Array:
    # Axes that shrink go first. Of the others, inner ones do, as they cost the most for each cell.
    for axis in sorted(stencils, key=lambda axis: (len(stencils[axis].indices) > x.shape[axis], -axis)):
        indices, weights = _on_device(xp, stencils[axis], x, axis)
        y = x.take(indices[0], axis)
        if weights is not None:
            y *= weights[0]
            for tap in range(1, len(indices)):
                term = x.take(indices[tap], axis)
                term *= weights[tap]
                y += term
        x = y
    return x


def resample_gradient(
    xp: ArrayModule, gradient: Array, stencils: Mapping[int, Stencil], shape: tuple[int, ...]
) -> Array:
    """The adjoint of `resample` for an input of this shape."""
    for axis, stencil in stencils.items():
        indices, weights = _on_device(xp, stencil, gradient, axis)
        total = xp.zeros((*gradient.shape[:axis], shape[axis], *gradient.shape[axis + 1 :]), gradient.dtype)
        for tap in range(len(indices)):
            xp.add.at(
                total, along(axis, indices[tap]), gradient if weights is None else gradient * weights[tap]
            )
        gradient = total
    return gradient


def _on_device(xp: ArrayModule, stencil: Stencil, x: Array, axis: int) -> tuple[Array, Array | None]:
    """The stencil with its taps first, and its weights shaped to be broadcast along `axis`."""
    indices = xp.asarray(np.ascontiguousarray(stencil.indices.T))
    if stencil.weights is None:
        return indices, None
    weights = stencil.weights.T.astype(x.dtype, order="C")
    return indices, xp.asarray(weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis)))


def extrapolate(
    xp: ArrayModule, y: Array, centers: Mapping[int, HostArray], shape: tuple[int, ...], fill: float
) -> Array:
    """`y` with `fill` wherever its coordinate on some axis lies outside an input of this shape."""
    for axis, coordinates in centers.items():
        outside = (coordinates < 0) | (coordinates > shape[axis] - 1)
        if outside.any():
            mask = xp.asarray(outside.reshape(-1, *[1] * (y.ndim - 1 - axis)))
            y = xp.where(mask, xp.asarray(np.array(fill).astype(y.dtype)), y)
    return y
