"""Gathering, scattering, partitioning and selecting by a mask."""

from typing import Literal

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation, indexing
from ckptscope.runtime.kernels.axes import scalar, sizes
from ckptscope.runtime.registry import tf_op

Policy = Literal["", "DEFAULT", "ERROR"]
"""What to do about an index that is out of range. On a CPU, TensorFlow's default is an error too."""


@tf_op("Gather", widen=False, streamed=("x",), ignore=("validate_indices",))
def gather(ctx: OpContext, x: Array, indices: Array) -> Array:
    return indexing.gather(ctx.xp, x, indices)


@tf_op("GatherV2", streamed=("x",), host=("axis",), widen=False)
def gather_v2(ctx: OpContext, x: Array, indices: Array, axis: HostArray, *, batch_dims: int = 0) -> Array:
    if batch_dims < 0:
        batch_dims += indices.ndim
    return indexing.gather(ctx.xp, x, indices, scalar(axis, "the axis"), batch_dims=batch_dims)


@tf_op("GatherNd", widen=False)
def gather_nd(ctx: OpContext, x: Array, indices: Array, *, bad_indices_policy: Policy = "") -> Array:
    return indexing.gather_nd(ctx.xp, x, indices)


def _register_scatter(reduction: indexing.Reduction, *names: str) -> None:
    @tf_op(*names)
    def scatter(
        ctx: OpContext, x: Array, indices: Array, updates: Array, *, bad_indices_policy: Policy = ""
    ) -> Array:
        return indexing.scatter_nd(ctx.xp, x, as_coordinates(indices), updates, reduction)


def as_coordinates(indices: Array) -> Array:
    """To a scatter, a vector is many indices into the first axis, not one index into many."""
    return indices[:, None] if indices.ndim == 1 else indices


_register_scatter("none", "TensorScatterUpdate")
_register_scatter("add", "TensorScatterAdd", "ScatterNdNonAliasingAdd")
_register_scatter("sub", "TensorScatterSub")
_register_scatter("max", "TensorScatterMax")
_register_scatter("min", "TensorScatterMin")


@tf_op("ScatterNd", host=("shape",))
def scatter_nd(
    ctx: OpContext, indices: Array, updates: Array, shape: HostArray, *, bad_indices_policy: Policy = ""
) -> Array:
    zeros = creation.zeros(ctx.xp, sizes(shape), updates.dtype)
    return indexing.scatter_nd(ctx.xp, zeros, as_coordinates(indices), updates, "add")


def _register_row_update(name: str, reduction: indexing.Reduction) -> None:
    @tf_op(name)
    def update_rows(ctx: OpContext, x: Array, rows: Array, values: Array) -> Array:
        return indexing.scatter_rows(ctx.xp, x, rows % len(x), values, reduction)


_register_row_update("InplaceUpdate", "none")
_register_row_update("InplaceAdd", "add")
_register_row_update("InplaceSub", "sub")


@tf_op("Where")
def where(ctx: OpContext, condition: Array) -> Array:
    return indexing.true_coordinates(ctx.xp, condition)


@tf_op("UnravelIndex", cpu_only=True)
def unravel_index(ctx: OpContext, indices: HostArray, dims: HostArray) -> HostArray:
    return np.array(np.unravel_index(indices, sizes(dims)), indices.dtype)


@tf_op("DynamicPartition", widen=False)
def dynamic_partition(
    ctx: OpContext, x: Array, partitions: Array, *, num_partitions: int
) -> tuple[Array, ...]:
    rows = indexing.rows_by_id(x, partitions)
    partitions = indexing.checked_indices(ctx.xp, partitions, num_partitions).reshape(-1)
    return tuple(rows[partitions == number] for number in range(num_partitions))


@tf_op("DynamicStitch", "ParallelDynamicStitch", widen=False)
def dynamic_stitch(ctx: OpContext, *inputs: Array) -> Array:
    """The inputs are lists of indices, then as many of values. Of equal indices, the last wins."""
    xp, count = ctx.xp, len(inputs) // 2
    indices = xp.concatenate([part.reshape(-1) for part in inputs[:count]])
    rows = xp.concatenate(list(map(indexing.rows_by_id, inputs[count:], inputs[:count])))
    size = max(int(indices.max()) + 1, 0) if indices.size else 0
    return indexing.scatter_rows(xp, creation.zeros(xp, (size, *rows.shape[1:]), rows.dtype), indices, rows)


@tf_op("ListDiff", cpu_only=True)
def list_diff(
    ctx: OpContext, x: HostArray, y: HostArray, *, out_idx: DType = DTYPES["int32"]
) -> tuple[HostArray, HostArray]:
    if x.ndim != 1 or y.ndim != 1:
        raise OpError("its inputs must be vectors")
    unwanted = set(y.tolist())
    kept = np.array([at for at, value in enumerate(x.tolist()) if value not in unwanted], out_idx.to_numpy())
    return x[kept], kept
