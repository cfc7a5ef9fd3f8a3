"""Arithmetic on sparse tensors, as graph networks and sequence metrics use it."""

from collections import defaultdict
from typing import Any

import numpy as np

from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import indexing
from ckptscope.runtime.kernels.arithmetic import divide
from ckptscope.runtime.kernels.axes import integers, normalize_axis, sizes
from ckptscope.runtime.ops.tensorflow.sparse import Sparse
from ckptscope.runtime.registry import tf_op


def _groups(indices: HostArray) -> tuple[HostArray, HostArray]:
    """The different rows in order, and which of them each row is."""
    if not indices.size:
        return indices[:1], np.zeros(len(indices), np.int64)
    rows, numbers = np.unique(indices, axis=0, return_inverse=True)
    return rows, numbers.ravel()


def _combine(values: HostArray, groups: HostArray, count: int, how: np.ufunc) -> HostArray:
    totals = np.zeros(count, values.dtype)
    if how is not np.add:
        totals[groups] = values
    how.at(totals, groups, values)
    return totals


@tf_op("SparseAdd", cpu_only=True, ignore=("Treal",))
def add(ctx: OpContext, *inputs: HostArray) -> Sparse:
    """Where two entries meet, their sum is left out if it is smaller than the threshold."""
    a_indices, a, shape, b_indices, b, b_shape, threshold = inputs
    if sizes(shape) != sizes(b_shape):
        raise OpError(f"the shapes {shape.tolist()} and {b_shape.tolist()} differ")
    indices, groups = _groups(np.concatenate([a_indices, b_indices]))
    sums = _combine(np.concatenate([a, b]), groups, len(indices), np.add)
    kept = (np.bincount(groups) == 1) | (np.abs(sums) >= threshold)
    return indices[kept], sums[kept], shape


@tf_op("SparseAddGrad", cpu_only=True)
def add_grad(
    ctx: OpContext, gradient: HostArray, a_indices: HostArray, b_indices: HostArray, indices: HostArray
) -> tuple[HostArray, ...]:
    """An entry that the sum left out gets 0."""
    known = dict(zip(map(tuple, indices.tolist()), gradient.tolist(), strict=True))
    rows = ([known.get(tuple(place), 0) for place in side.tolist()] for side in (a_indices, b_indices))
    return tuple(np.array(row, gradient.dtype) for row in rows)


@tf_op("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv", cpu_only=True)
def with_dense(
    ctx: OpContext, indices: HostArray, values: HostArray, shape: HostArray, dense: HostArray
) -> HostArray:
    for axis, size in enumerate(sizes(shape)):
        indexing.checked_indices(np, indices[:, axis], size)
    others = np.broadcast_to(dense, sizes(shape))[*indices.T]
    if ctx.node.op.endswith("Div"):
        return np.asarray(divide(np, values, others))
    return np.asarray(values + others if ctx.node.op.endswith("Add") else values * others)


@tf_op("SparseReduceSum", "SparseReduceMax", cpu_only=True)
def reduce(
    ctx: OpContext,
    indices: HostArray,
    values: HostArray,
    shape: HostArray,
    axes: HostArray,
    *,
    keep_dims: bool = False,
) -> HostArray:
    """A maximum is over the entries alone, and is 0 where there are none."""
    reduced = tuple({normalize_axis(axis, len(shape)) for axis in integers(axes)})
    is_kept = np.array([axis not in reduced for axis in range(len(shape))], bool)
    places, groups = _groups(indices * is_kept)
    totals = _combine(values, groups, len(places), np.add if ctx.node.op.endswith("Sum") else np.maximum)
    dense = indexing.scatter_nd(
        np, np.zeros(sizes(np.where(is_kept, shape, 1)), values.dtype), places, totals
    )
    return np.asarray(dense if keep_dims else dense.squeeze(reduced))


@tf_op("SparseSoftmax", cpu_only=True)
def softmax(ctx: OpContext, indices: HostArray, values: HostArray, shape: HostArray) -> HostArray:
    """Over each row's entries. The results are in the order of their coordinates."""
    order = np.lexsort(indices.T[::-1])
    rows, groups = _groups(indices[order, :-1])
    exps = np.exp(values[order] - _combine(values[order], groups, len(rows), np.maximum)[groups])
    return np.asarray(exps / _combine(exps, groups, len(rows), np.add)[groups])


def _sequences(indices: HostArray, values: HostArray) -> dict[tuple[int, ...], list[Any]]:
    found = defaultdict(list)
    for place, value in zip(indices.tolist(), values.tolist(), strict=True):
        found[tuple(place[:-1])].append(value)
    return found


def _levenshtein(a: list[Any], b: list[Any]) -> int:
    row = list(range(len(b) + 1))
    for done, item in enumerate(a, 1):
        above, row = row, [done]
        for at, other in enumerate(b):
            row.append(min(above[at] + (item != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


@tf_op("EditDistance", cpu_only=True)
def edit_distance(ctx: OpContext, *inputs: HostArray, normalize: bool = True) -> HostArray:
    """Between the sequences that lie along the last axes of two sparse tensors: a guess and the truth."""
    guesses, truths = _sequences(*inputs[:2]), _sequences(*inputs[3:5])
    distances = np.zeros(sizes(np.maximum(inputs[2], inputs[5]))[:-1], np.float32)
    for place in {*guesses, *truths}:
        if min(place, default=0) < 0:
            raise OpError(f"the coordinates {list(place)} are negative")
        distance = np.float32(_levenshtein(guesses[place], truths[place]))
        distances[place] = distance / np.float32(len(truths[place]) if normalize else 1)
    return distances
