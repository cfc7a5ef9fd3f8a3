"""Gathering, scattering and selecting by a mask."""

from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import indexing
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.registry import onnx_op


@onnx_op("Gather", widen=False, streamed=("x",))
def gather(ctx: OpContext, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return indexing.gather(ctx.xp, x, indices, axis, wrap=True)


@onnx_op("GatherElements", widen=False)
def gather_elements(ctx: OpContext, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return indexing.gather_elements(ctx.xp, x, indices, axis, wrap=True)


@onnx_op("GatherND", widen=False)
def gather_nd(ctx: OpContext, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return indexing.gather_nd(ctx.xp, x, indices, batch_dims=batch_dims, wrap=True)


@onnx_op("Scatter", "ScatterElements")
def scatter_elements(
    ctx: OpContext,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int = 0,
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none",
) -> Array:
    return indexing.scatter_elements(ctx.xp, x, indices, updates, axis, reduction, wrap=True)


@onnx_op("ScatterND")
def scatter_nd(
    ctx: OpContext,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none",
) -> Array:
    return indexing.scatter_nd(ctx.xp, x, indices, updates, reduction, wrap=True)


@onnx_op("TensorScatter", host=("starts",), widen=False)
def tensor_scatter(
    ctx: OpContext,
    cache: Array,
    update: Array,
    starts: HostArray | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    xp, axis = ctx.xp, normalize_axis(axis, cache.ndim)
    if axis == 0:
        raise OpError("the sequence axis cannot be the batch axis")
    cache, update = xp.moveaxis(cache, axis, 1), xp.moveaxis(update, axis, 1)
    batch, capacity = cache.shape[:2]
    starts = np.zeros(batch, np.int64) if starts is None else starts
    steps = starts.reshape(batch, 1) + np.arange(update.shape[1])
    if mode == "circular":
        steps %= capacity
    indices = np.stack(np.broadcast_arrays(np.arange(batch)[:, None], steps), axis=-1)
    return xp.moveaxis(indexing.scatter_nd(xp, cache, xp.asarray(indices), update), 1, axis)


@onnx_op("Compress", widen=False)
def compress(ctx: OpContext, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = x.reshape(-1), 0
    size = x.shape[normalize_axis(axis, x.ndim)]
    return x.take(ctx.xp.flatnonzero(condition[:size]), axis)


@onnx_op("NonZero")
def non_zero(ctx: OpContext, x: Array) -> Array:
    return indexing.true_coordinates(ctx.xp, x).T
