"""Tensors that are made from a few numbers."""

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import creation
from ckptscope.runtime.kernels.axes import scalar, sizes
from ckptscope.runtime.ops.tensorflow.tensor_lists import Variant
from ckptscope.runtime.registry import tf_op


@tf_op("Fill", host=("dims",), widen=False, ignore=("index_type",))
def fill(ctx: OpContext, dims: HostArray, value: Array) -> Array:
    return creation.full(ctx.xp, sizes(dims), value)


@tf_op("Empty", host=("shape",), ignore=("init",))
def empty(ctx: OpContext, shape: HostArray, *, dtype: DType) -> HostArray:
    return creation.zeros(np, sizes(shape), dtype.to_numpy())


@tf_op("ZerosLike", widen=False)
def zeros_like(ctx: OpContext, x: Value) -> Value:
    return x.zeros_like(ctx) if isinstance(x, Variant) else creation.zeros(ctx.xp, x.shape, x.dtype)


@tf_op("OnesLike", widen=False)
def ones_like(ctx: OpContext, x: Array) -> Array:
    return ctx.xp.ones(x.shape, x.dtype)


@tf_op("Range", cpu_only=True)
def range_(ctx: OpContext, start: HostArray, limit: HostArray, delta: HostArray) -> HostArray:
    first, end, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if (end - first) * step < 0:
        raise OpError(f"steps of {step} do not lead from {first} to {end}")
    return creation.arange(start, limit, delta, count_in_float64=False)


@tf_op("LinSpace", cpu_only=True)
def lin_space(ctx: OpContext, start: HostArray, stop: HostArray, num: HostArray) -> HostArray:
    count = scalar(num, "num")
    if count < 1:
        raise OpError(f"num must be positive, but is {count}")
    return np.linspace(start.reshape(()), stop.reshape(()), count, dtype=start.dtype)


@tf_op("OneHot", host=("depth",), widen=False, ignore=("TI",))
def one_hot(
    ctx: OpContext, indices: Array, depth: HostArray, on: Array, off: Array, *, axis: int = -1
) -> Array:
    return creation.one_hot(ctx.xp, indices, scalar(depth, "depth"), axis, on=on, off=off)
