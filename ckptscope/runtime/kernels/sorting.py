"""The largest values, and the distinct ones."""

import math

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.kernels.axes import normalize_axis

_PARTITION_RATIO = 4
"""Where k is less than one part in this many, picking before sorting is the faster."""


def top_k(xp: ArrayModule, x: Array, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """The values in order, and their indices. Of equal values, the earlier comes first."""
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if not 0 <= k <= size:
        raise OpError(f"k is {k}, but axis {axis} has size {size}")
    x = xp.moveaxis(x, axis, -1)
    if xp is np and 0 < _PARTITION_RATIO * k < size and not np.isnan(x).any():
        chosen = _unordered_top(x, k, largest)
        order = np.take_along_axis(chosen, _order(np, np.take_along_axis(x, chosen, -1), largest), -1)
    else:
        order = _order(xp, x, largest)[..., :k]
    return xp.moveaxis(xp.take_along_axis(x, order, -1), -1, axis), xp.moveaxis(order, -1, axis)


def _order(xp: ArrayModule, x: Array, descending: bool) -> Array:
    if not descending:
        return xp.argsort(x, axis=-1, kind="stable")
    # Sorting the mirror image keeps ties in order, and unlike negation it suits every type.
    return x.shape[-1] - 1 - xp.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]


def _unordered_top(x: HostArray, k: int, largest: bool) -> HostArray:
    """The indices of each row's top `k`, in linear time. numpy's own partition breaks ties at random."""
    at = x.shape[-1] - k if largest else k - 1
    edge = np.partition(x, at, -1)[..., at : at + 1]
    beyond, ties = x > edge if largest else x < edge, x == edge
    kept = beyond | (ties & (ties.cumsum(-1) <= k - beyond.sum(-1, keepdims=True)))
    return np.nonzero(kept)[-1].reshape(*x.shape[:-1], k)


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
