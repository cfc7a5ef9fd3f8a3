"""Ragged tensors, as text layers use them: flat values, and for each ragged axis where its rows start."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, indexing
from ckptscope.runtime.kernels.axes import scalar, sizes
from ckptscope.runtime.kernels.lists import split_rows
from ckptscope.runtime.ops.tensorflow.segments import dense_bincount
from ckptscope.runtime.ops.tensorflow.sparse import Sparse
from ckptscope.runtime.ops.tensorflow.strings import raw_bytes
from ckptscope.runtime.registry import tf_op

_TRAITS: dict[str, Any] = {"cpu_only": True, "widen": False}
_INT64 = DTYPES["int64"]


def splits_of(counts: Sequence[int] | HostArray, dtype: np.dtype[Any]) -> HostArray:
    return np.cumsum([0, *counts], dtype=dtype)


def _places_in_rows(counts: HostArray) -> HostArray:
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _ragged_places(partitions: Sequence[HostArray], kinds: Sequence[str]) -> tuple[HostArray, list[int]]:
    """The coordinates of a ragged tensor's values, and the smallest shape that holds them."""
    given = kinds[0] == "FIRST_DIM_SIZE"
    shape = [int(partitions[0]) if given else len(partitions[0]) - 1]
    places = np.arange(shape[0], dtype=np.int64)[:, None]
    for partition, kind in zip(partitions[given:], kinds[given:], strict=True):
        if kind not in ("ROW_SPLITS", "VALUE_ROWIDS"):
            raise OpError(f"rows that are given as {kind} are not supported")
        counts = np.diff(partition) if kind == "ROW_SPLITS" else np.bincount(partition, minlength=len(places))
        places = np.column_stack([np.repeat(places, counts, axis=0), _places_in_rows(counts)])
        shape.append(int(counts.max(initial=0)))
    return places, shape


@tf_op("RaggedTensorToTensor", ignore=("Tindex", "num_row_partition_tensors"), **_TRAITS)
def ragged_to_dense(
    ctx: OpContext,
    shape: HostArray,
    values: HostArray,
    default: HostArray,
    *partitions: HostArray,
    row_partition_types: tuple[str, ...],
) -> HostArray:
    places, bounds = _ragged_places(partitions, row_partition_types)
    dims = [*bounds, *values.shape[1:]]
    if shape.ndim:
        dims = [bound if size < 0 else size for bound, size in zip(dims, shape.tolist(), strict=True)]
    dense = np.broadcast_to(default, dims).copy()
    kept = (places < dims[: len(bounds)]).all(axis=1)
    inner = [slice(min(pair)) for pair in zip(dims[len(bounds) :], values.shape[1:], strict=True)]
    dense[*places[kept].T, *inner] = values[kept, *inner]
    return dense


@tf_op("RaggedTensorToSparse", ignore=("RAGGED_RANK", "Tsplits"), **_TRAITS)
def ragged_to_sparse(ctx: OpContext, *inputs: HostArray) -> Sparse:
    *splits, values = inputs
    places, bounds = _ragged_places(splits, ["ROW_SPLITS"] * len(splits))
    coordinates = np.argwhere(np.ones(values.shape, bool))
    indices = np.column_stack([places[coordinates[:, 0]], coordinates[:, 1:]])
    return indices, values.reshape(-1), np.array([*bounds, *values.shape[1:]], np.int64)


@tf_op("RaggedGather", ignore=("Tvalues", "Tsplits", "PARAMS_RAGGED_RANK", "OUTPUT_RAGGED_RANK"), **_TRAITS)
def gather(ctx: OpContext, *inputs: HostArray) -> tuple[HostArray, ...]:
    *partitions, values, indices = inputs
    dtype, shape = partitions[0].dtype, indices.shape
    # Each of the indices' own axes after the first becomes a ragged one, with rows of one length.
    splits = [splits_of([shape[at]] * int(np.prod(shape[:at])), dtype) for at in range(1, len(shape))]
    rows = indices.ravel()
    for partition in partitions:
        counts = indexing.gather(np, np.diff(partition), rows)
        splits.append(splits_of(counts, dtype))
        rows = np.repeat(partition[rows], counts) + _places_in_rows(counts)
    return *splits, indexing.gather(np, values, rows)


@tf_op("RaggedRange", cpu_only=True)
def ranges(
    ctx: OpContext, starts: HostArray, limits: HostArray, deltas: HostArray, *, Tsplits: DType = _INT64
) -> tuple[HostArray, HostArray]:
    if len({len(x) for x in (starts, limits, deltas) if x.ndim}) > 1:
        raise OpError("its starts, limits and deltas differ in length")
    bounds = np.stack(np.broadcast_arrays(starts, limits, deltas), -1).reshape(-1, 3, 1)
    rows = [creation.arange(*row, count_in_float64=False) for row in bounds]
    values = np.concatenate([np.zeros(0, starts.dtype), *rows])
    return splits_of(list(map(len, rows)), Tsplits.to_numpy()), values


@tf_op("RaggedBincount", cpu_only=True)
def bincount(
    ctx: OpContext,
    splits: HostArray,
    values: HostArray,
    size: HostArray,
    weights: HostArray,
    *,
    binary_output: bool = False,
) -> HostArray:
    rows = zip(
        split_rows(values, np.diff(splits)),
        split_rows(weights, np.diff(splits)) if weights.size else repeat(weights),
        strict=False,
    )
    counts = [dense_bincount(ctx, row, size, part, binary_output=binary_output) for row, part in rows]
    return np.array(counts, weights.dtype).reshape(len(counts), scalar(size, "the size"))


@tf_op("UnsortedSegmentJoin", cpu_only=True)
def join_segments(
    ctx: OpContext, texts: HostArray, ids: HostArray, count: HostArray, *, separator: str = ""
) -> HostArray:
    rows = indexing.rows_by_id(texts, ids)[:, None]
    joined = creation.zeros(np, sizes([scalar(count, "num_segments"), *texts.shape[ids.ndim :]]), texts.dtype)
    gap = np.array(raw_bytes(separator), object)
    for row, segment in zip(rows, indexing.checked_indices(np, ids, len(joined)).flat, strict=True):
        so_far = joined[segment : segment + 1]
        so_far[...] = np.where(so_far.astype(bool), so_far + gap + row, row)  # No separator follows nothing.
    return joined
