"""Reading and writing values at indices that are themselves arrays.

Every index is checked, as numpy takes negative ones and CuPy wraps all. With `wrap`, as in ONNX, a
negative index counts from the end; without, as in TensorFlow, it is an error.
"""

import math
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.arithmetic import floor_divide, is_integer
from ckptscope.runtime.kernels.axes import along, normalize_axis
from ckptscope.runtime.stored import Stored

Reduction: TypeAlias = Literal["none", "add", "sub", "mul", "div", "max", "min", "mean"]

_UFUNCS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "true_divide",
    "max": "maximum",
    "min": "minimum",
}


def checked_indices(xp: ArrayModule, indices: Array, size: int, *, wrap: bool = False) -> Array:
    """Indices into an axis of `size`, as int64 in [0, size)."""
    if not is_integer(indices):
        raise OpError(f"indices must be integers, not {indices.dtype}")
    if indices.size == 0:
        return indices.astype(np.int64)
    least, most, lowest = int(indices.min()), int(indices.max()), -size if wrap else 0
    if least < lowest or most >= size:
        raise OpError(f"index {least if least < lowest else most} is not in [{lowest}, {size})")
    indices = indices.astype(np.int64, copy=False)
    return xp.where(indices < 0, indices + size, indices) if least < 0 else indices


def gather(
    xp: ArrayModule, x: Array, indices: Array, axis: int = 0, *, batch_dims: int = 0, wrap: bool = False
) -> Array:
    """The slices along `axis`. The first `batch_dims` axes of `x` and `indices` go together."""
    axis = normalize_axis(axis, x.ndim)
    indices = checked_indices(xp, indices, x.shape[axis], wrap=wrap)
    shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    if isinstance(x, Stored):
        if axis == batch_dims == 0:
            return x.rows(indices.reshape(-1)).reshape(shape)
        x = np.asarray(x)
    if batch_dims == 0:
        # take() is the faster, but first copies an array that is not contiguous.
        flat = indices.reshape(-1)
        taken = x.take(flat, axis) if x.flags.c_contiguous else x[along(axis, flat)]
        return taken.reshape(shape)
    _check_batch(x, indices, batch_dims, most=min(axis, indices.ndim))
    batch, outer = math.prod(x.shape[:batch_dims]), math.prod(x.shape[batch_dims:axis])
    x = x.reshape(batch, outer, *x.shape[axis:])
    indices = indices.reshape(batch, 1, math.prod(indices.shape[batch_dims:]))
    return x[xp.arange(batch)[:, None, None], xp.arange(outer)[:, None], indices].reshape(shape)


def gather_nd(xp: ArrayModule, x: Array, indices: Array, *, batch_dims: int = 0, wrap: bool = False) -> Array:
    """The slices whose leading coordinates are along the last axis of `indices`."""
    _check_batch(x, indices, batch_dims, most=min(x.ndim, indices.ndim - 1))
    rows, depth = _rows_at(xp, x.shape[batch_dims:], indices, wrap)
    batch, inner = math.prod(x.shape[:batch_dims]), x.shape[batch_dims + depth :]
    rows_each = math.prod(x.shape[batch_dims : batch_dims + depth])
    if batch_dims:
        rows = rows.reshape(batch, math.prod(indices.shape[batch_dims:-1]))
        rows = rows + xp.arange(batch)[:, None] * rows_each
    taken = x.reshape(batch * rows_each, *inner).take(rows.reshape(-1), 0)
    return taken.reshape(indices.shape[:-1] + inner)


def gather_elements(xp: ArrayModule, x: Array, indices: Array, axis: int, *, wrap: bool = False) -> Array:
    """One value for each index, which replaces its own coordinate along `axis`."""
    return x[_coordinates(xp, x, indices, axis, wrap)]


def scatter_rows(
    xp: ArrayModule, x: Array, indices: Array, updates: Array, reduction: Reduction = "none"
) -> Array:
    """A copy of `x` with slices along its first axis updated. `updates` may be a scalar."""
    if updates.ndim == 0:
        updates = xp.broadcast_to(updates, indices.shape + x.shape[1:])
    return scatter_nd(xp, x, indices[..., None], updates, reduction)


def scatter_nd(
    xp: ArrayModule,
    x: Array,
    indices: Array,
    updates: Array,
    reduction: Reduction = "none",
    *,
    wrap: bool = False,
) -> Array:
    """A copy of `x` with the slices that `gather_nd` would read updated, in order."""
    rows, depth = _rows_at(xp, x.shape, indices, wrap)
    _check_updates(updates, indices.shape[:-1] + x.shape[depth:])
    width = math.prod(x.shape[depth:])
    table = x.reshape(math.prod(x.shape[:depth]), width)
    return _scatter(xp, table, rows, updates.reshape(rows.size, width), reduction).reshape(x.shape)


def scatter_elements(
    xp: ArrayModule,
    x: Array,
    indices: Array,
    updates: Array,
    axis: int,
    reduction: Reduction = "none",
    *,
    wrap: bool = False,
) -> Array:
    """A copy of `x` with the values that `gather_elements` would read updated, in order."""
    _check_updates(updates, indices.shape)
    rows = xp.zeros(indices.shape, np.int64)
    for size, coordinate in zip(x.shape, _coordinates(xp, x, indices, axis, wrap), strict=True):
        rows = rows * size + coordinate
    return _scatter(xp, x.reshape(-1, 1), rows.reshape(-1), updates.reshape(-1, 1), reduction).reshape(
        x.shape
    )


def true_coordinates(xp: ArrayModule, x: Array) -> Array:
    """A row of coordinates for each value that is not zero or an empty string."""
    return xp.argwhere(x.astype(bool, copy=False)).astype(np.int64, copy=False)


def rows_by_id(x: Array, ids: Array) -> Array:
    """`x` as one row for each of `ids`, whose shape is the start of its own."""
    if x.shape[: ids.ndim] != ids.shape:
        raise OpError(f"shape {list(x.shape)} does not start with that of the indices, {list(ids.shape)}")
    return x.reshape(ids.size, *x.shape[ids.ndim :])


def _check_batch(x: Array, indices: Array, batch_dims: int, *, most: int) -> None:
    if not 0 <= batch_dims <= most:
        raise OpError(f"batch_dims={batch_dims} does not fit the ranks of the values and the indices")
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise OpError(f"the first {batch_dims} axes of the values and the indices must have the same sizes")


def _check_updates(updates: Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise OpError(f"the updates must have shape {list(shape)}, not {list(updates.shape)}")


def _rows_at(xp: ArrayModule, shape: tuple[int, ...], indices: Array, wrap: bool) -> tuple[Array, int]:
    """Coordinates as a vector of row-major positions, and how many axes of `shape` they span."""
    if indices.ndim == 0 or indices.shape[-1] > len(shape):
        raise OpError(f"indices of shape {list(indices.shape)} do not fit values of rank {len(shape)}")
    depth = indices.shape[-1]
    indices = indices.reshape(math.prod(indices.shape[:-1]), depth)
    rows = xp.zeros(len(indices), np.int64)
    for axis in range(depth):
        rows = rows * shape[axis] + checked_indices(xp, indices[:, axis], shape[axis], wrap=wrap)
    return rows, depth


def _coordinates(xp: ArrayModule, x: Array, indices: Array, axis: int, wrap: bool) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    others = [other for other in range(x.ndim) if other != axis]
    if indices.ndim != x.ndim or any(indices.shape[other] > x.shape[other] for other in others):
        raise OpError(f"indices of shape {list(indices.shape)} do not fit values of shape {list(x.shape)}")
    return tuple(
        checked_indices(xp, indices, x.shape[axis], wrap=wrap)
        if at == axis
        else xp.arange(size).reshape((size,) + (1,) * (x.ndim - at - 1))
        for at, size in enumerate(indices.shape)
    )


def _scatter(xp: ArrayModule, table: Array, rows: Array, updates: Array, reduction: Reduction) -> Array:
    """A copy of a matrix, with `updates[i]` combined into row `rows[i]`."""
    if reduction == "mean":
        counts = _scatter(xp, xp.ones((len(table), 1)), rows, xp.ones((len(rows), 1)), "add")
        # In a wide type, as the mean may fit where the sum does not.
        wide = f"{table.dtype.kind}8" if is_integer(table) else np.float64
        sums = _scatter(xp, table.astype(wide), rows, updates.astype(wide), "add")
        means = floor_divide(xp, sums, counts.astype(wide)) if is_integer(table) else sums / counts
        return means.astype(table.dtype)
    if reduction == "div" and is_integer(table):
        raise OpError("dividing integers in a scatter is not supported")
    result = table.copy(order="C")
    if xp is np and reduction == "none":
        result[rows] = updates
    elif xp is np or (reduction == "add" and table.dtype in (np.float32, np.float64, np.int32)):
        # numpy's at() is fast only for vectors.
        width = table.shape[1]
        positions = (rows[:, None] * width + xp.arange(width)).reshape(-1)
        getattr(xp, _UFUNCS[reduction]).at(result.reshape(-1), positions, updates.reshape(-1))
    else:
        _scatter_sorted(xp, result, rows, updates, reduction)
    return result


def _scatter_sorted(xp: ArrayModule, result: Array, rows: Array, updates: Array, reduction: str) -> None:
    """CuPy's at() covers few ops and types, and its writes to one row race. So each row is written once.

    Its updates are brought together first, and combined in rounds that each reach twice as far.
    """
    if not rows.size:
        return
    order = xp.argsort(rows, kind="stable")
    rows, updates = rows[order], updates[order]
    if reduction == "div":  # A product of divisors may overflow where no quotient does.
        updates = updates.astype(np.result_type(updates.dtype, np.float64))
    reach = 1
    while reduction != "none" and reach < len(rows) and (is_same := rows[reach:] == rows[:-reach]).any():
        combine = getattr(xp, _UFUNCS[{"sub": "add", "div": "mul"}.get(reduction, reduction)])
        updates[reach:] = xp.where(
            is_same[:, None], combine(updates[:-reach], updates[reach:]), updates[reach:]
        )
        reach *= 2
    last = xp.flatnonzero(xp.concatenate([rows[1:] != rows[:-1], xp.ones(1, bool)]))
    rows, updates = rows[last], updates[last]
    result[rows] = updates if reduction == "none" else getattr(xp, _UFUNCS[reduction])(result[rows], updates)
