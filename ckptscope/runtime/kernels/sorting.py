"""The largest values, and the distinct ones."""

import math

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.kernels.axes import normalize_axis


def top_k(xp: ArrayModule, x: Array, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """The values in order, and their indices. Of equal values, the earlier comes first."""
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if not 0 <= k <= size:
        raise OpError(f"k is {k}, but axis {axis} has size {size}")
    x = xp.moveaxis(x, axis, -1)
    if largest:
        # Sorting the mirror image keeps ties in order, and unlike negation it suits every type.
        order = size - 1 - xp.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1][..., :k]
    else:
        order = xp.argsort(x, axis=-1, kind="stable")[..., :k]
    return xp.moveaxis(xp.take_along_axis(x, order, -1), -1, axis), xp.moveaxis(order, -1, axis)


def unique(x: HostArray, axis: int, *, in_order_of_value: bool) -> tuple[HostArray, ...]:
    """The distinct slices along `axis`, where each first occurs, which each slice is, and their counts."""
    axis = normalize_axis(axis, x.ndim)
    keys = x
    if x.ndim > 1:
        slices = np.moveaxis(x, axis, 0)
        rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
        # Ranks stand in for the values, as numpy cannot compare rows of strings.
        ranks = np.unique(rows, return_inverse=True, equal_nan=False)[1].reshape(rows.shape)
        keys = np.unique(ranks, axis=0, return_inverse=True)[1].reshape(-1)
    _, first, inverse, counts = np.unique(keys, True, True, True, equal_nan=False)
    if not in_order_of_value:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), first, inverse, counts
