"""Sparse tensors, as feature columns use them.

A sparse tensor is three values: a row of coordinates for each entry, the entries, and the dense shape.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any, Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, hashing, indexing
from ckptscope.runtime.kernels.axes import integers, normalize_axis, sizes
from ckptscope.runtime.registry import tf_op

Sparse: TypeAlias = tuple[HostArray, HostArray, HostArray]

_TRAITS: dict[str, Any] = {"cpu_only": True, "widen": False}


def from_rows(rows: Sequence[Sequence[Any]], dtype: np.dtype[Any]) -> Sparse:
    """The matrix whose rows start with these values."""
    places = [(number, at) for number, row in enumerate(rows) for at in range(len(row))]
    values = np.array([item for row in rows for item in row], dtype)
    shape = np.array([len(rows), max(map(len, rows), default=0)], np.int64)
    return np.array(places, np.int64).reshape(-1, 2), values, shape


def _in_order(indices: HostArray, values: HostArray) -> tuple[HostArray, HostArray]:
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@tf_op("SparseToDense", **_TRAITS)
def to_dense(
    ctx: OpContext,
    indices: HostArray,
    shape: HostArray,
    values: HostArray,
    default: HostArray,
    *,
    validate_indices: bool = True,
) -> HostArray:
    indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    values = values if values.ndim else np.broadcast_to(values, len(indices))
    dense = indexing.scatter_nd(np, creation.full(np, sizes(shape), default), indices, values)
    if (
        validate_indices
        and dense.size
        and (np.diff(np.ravel_multi_index(tuple(indices.T), dense.shape)) <= 0).any()
    ):
        raise OpError("its indices are repeated or out of order")
    return dense


@tf_op("SparseReorder", **_TRAITS)
def reorder(
    ctx: OpContext, indices: HostArray, values: HostArray, shape: HostArray
) -> tuple[HostArray, HostArray]:
    return _in_order(indices, values)


def _strides(shape: Sequence[int]) -> HostArray:
    return np.array([max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))], np.int64)


@tf_op("SparseReshape", **_TRAITS)
def reshape(
    ctx: OpContext, indices: HostArray, shape: HostArray, target: HostArray
) -> tuple[HostArray, HostArray]:
    count, dims = math.prod(sizes(shape)), list(integers(target))
    if -1 in dims and 0 not in dims:
        dims[dims.index(-1)] = count // abs(math.prod(dims))
    if math.prod(sizes(dims)) != count:
        raise OpError(f"the shape {shape.tolist()} cannot become {target.tolist()}")
    places = (indices @ _strides(sizes(shape)))[:, None] // _strides(dims)
    places[:, 1:] %= np.array(dims[1:], np.int64)
    return places, np.array(dims, np.int64)


@tf_op("SparseFillEmptyRows", **_TRAITS)
def fill_empty_rows(
    ctx: OpContext, indices: HostArray, values: HostArray, shape: HostArray, default: HostArray
) -> tuple[HostArray, ...]:
    is_empty = np.ones(shape[0], bool)
    is_empty[indexing.checked_indices(np, indices[:, 0], len(is_empty))] = False
    added = np.zeros((is_empty.sum(), indices.shape[1]), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    places = np.concatenate([indices, added])
    filled = np.concatenate([values, np.broadcast_to(default, len(added))])
    order = np.argsort(places[:, 0], kind="stable")
    return places[order], filled[order], is_empty, np.argsort(order)[: len(values)].astype(np.int64)


@tf_op("SparseFillEmptyRowsGrad", cpu_only=True)
def fill_empty_rows_grad(ctx: OpContext, moved_to: HostArray, grad: HostArray) -> tuple[HostArray, HostArray]:
    return indexing.gather(np, grad, moved_to), np.delete(grad, moved_to).sum(dtype=grad.dtype)


@tf_op("SparseSlice", **_TRAITS)
def slice_(
    ctx: OpContext, indices: HostArray, values: HostArray, shape: HostArray, start: HostArray, size: HostArray
) -> Sparse:
    inside = ((indices >= start) & (indices - start < size)).all(axis=1)
    return indices[inside] - start, values[inside], np.clip(shape - start, 0, size)


@tf_op("SparseConcat", **_TRAITS)
def concat(ctx: OpContext, *inputs: HostArray, concat_dim: int) -> Sparse:
    count = len(inputs) // 3
    shapes = np.stack(inputs[2 * count :])
    along = np.arange(shapes.shape[1]) == normalize_axis(concat_dim, shapes.shape[1])
    if (shapes != shapes[0])[:, ~along].any():
        raise OpError(f"the shapes {shapes.tolist()} may differ only along axis {concat_dim}")
    offsets = (shapes.cumsum(axis=0) - shapes) * along
    indices = np.concatenate([part + offset for part, offset in zip(inputs, offsets, strict=False)])
    return *_in_order(indices, np.concatenate(inputs[count : 2 * count])), shapes[-1] + offsets[-1]


@tf_op("SparseTensorDenseMatMul", host=("shape",))
def matmul(
    ctx: OpContext,
    indices: Array,
    values: Array,
    shape: HostArray,
    dense: Array,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Array:
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    dense = dense.T.conj() if adjoint_b else dense
    if shape[inner] != len(dense):
        raise OpError(f"a sparse matrix of shape {shape.tolist()} does not fit the dense one")
    terms = (values.conj() if adjoint_a else values)[:, None] * indexing.gather(
        ctx.xp, dense, indices[:, inner]
    )
    blank = ctx.xp.zeros((int(shape[outer]), dense.shape[1]), dense.dtype)
    return indexing.scatter_rows(ctx.xp, blank, indices[:, outer], terms, "add")


@tf_op("SparseTensorDenseAdd", host=("shape",))
def add_to_dense(ctx: OpContext, indices: Array, values: Array, shape: HostArray, dense: Array) -> Array:
    if sizes(shape) != dense.shape:
        raise OpError(f"the dense tensor must have the shape {shape.tolist()}")
    return indexing.scatter_nd(ctx.xp, dense, indices, values, "add")


@tf_op("DenseToDenseSetOperation", ignore=("validate_indices",), **_TRAITS)
def combine_sets(
    ctx: OpContext,
    a: HostArray,
    b: HostArray,
    *,
    set_operation: Literal["a-b", "b-a", "intersection", "union"],
) -> Sparse:
    """The sets lie along the last axis. Every weighted `tf.losses` checks its weights' shape with this."""
    groups = a.shape[:-1]
    if not groups or b.shape[:-1] != groups:
        raise OpError("its inputs must have two or more axes, and may differ only in the last")
    a, b = (b, a) if set_operation == "b-a" else (a, b)
    combine = getattr(set, set_operation, set.difference)
    rows = [sorted(combine(set(a[at].tolist()), b[at].tolist())) for at in np.ndindex(groups)]
    places, values, shape = from_rows(rows, a.dtype)
    indices = np.column_stack([*np.unravel_index(places[:, 0], groups), places[:, 1]])
    return indices, values, np.array([*groups, shape[1]], np.int64)


def _combinations(inputs: Sequence[HostArray], count: int) -> list[Iterable[tuple[Any, ...]]]:
    """For each example, every choice of one feature from each column; the first `count` are sparse."""
    batch = int(inputs[2 * count][0]) if count else len(inputs[0])
    columns: list[list[list[Any]]] = [[[] for _ in range(batch)] for _ in range(count)]
    for at, column in enumerate(columns):
        rows = indexing.checked_indices(np, inputs[at][:, 0], batch)
        for row, value in zip(rows.tolist(), inputs[count + at].tolist(), strict=True):
            column[row].append(value)
    columns += (dense.tolist() for dense in inputs[3 * count :])
    return [product(*features) for features in zip(*columns, strict=True)]


def _cross_strings(examples: list[Iterable[tuple[Any, ...]]], separator: bytes) -> Sparse:
    def spell(choice: tuple[Any, ...]) -> bytes:
        return separator.join(item if isinstance(item, bytes) else b"%d" % item for item in choice)

    return from_rows([list(map(spell, example)) for example in examples], np.dtype(object))


@tf_op("SparseCross", cpu_only=True, ignore=("sparse_types", "dense_types", "out_type", "internal_type"))
def cross(
    ctx: OpContext, *inputs: HostArray, N: int, hashed_output: bool, num_buckets: int, hash_key: int
) -> Sparse:
    def bucket(choice: tuple[Any, ...]) -> int:
        hashes = (hashing.fingerprint(item) if isinstance(item, bytes) else item for item in choice)
        return reduce(hashing.concatenate_fingerprints, hashes, hash_key) % (num_buckets or 2**63 - 1)

    examples = _combinations(inputs, N)
    if not hashed_output:
        return _cross_strings(examples, b"_X_")
    return from_rows([list(map(bucket, example)) for example in examples], np.dtype(np.int64))


@tf_op("SparseCrossV2", cpu_only=True, ignore=("sparse_types", "dense_types"))
def cross_with_separator(ctx: OpContext, *inputs: HostArray, N: int) -> Sparse:
    return _cross_strings(_combinations(inputs[:-1], N), inputs[-1].item())
