"""Reading and changing shapes, joining, splitting and reordering."""

import math
from itertools import accumulate

import numpy as np

from ckptscope.model import DType, Shape
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import shaping
from ckptscope.runtime.kernels.arithmetic import conjugate
from ckptscope.runtime.kernels.axes import (
    along,
    check_same_shape,
    integers,
    normalize_axes,
    normalize_axis,
    scalar,
    sizes,
)
from ckptscope.runtime.registry import tf_op

_INT32 = DTYPES["int32"]


@tf_op("Shape", "ShapeN", widen=False)
def shape_n(ctx: OpContext, *xs: Array, out_type: DType = _INT32) -> tuple[HostArray, ...]:
    return tuple(np.array(x.shape, out_type.to_numpy()) for x in xs)


@tf_op("Size", widen=False)
def size(ctx: OpContext, x: Array, *, out_type: DType = _INT32) -> HostArray:
    return np.array(x.size, out_type.to_numpy())


@tf_op("Rank", widen=False)
def rank(ctx: OpContext, x: Array) -> HostArray:
    return np.array(x.ndim, np.int32)


@tf_op("EnsureShape", widen=False)
def ensure_shape(ctx: OpContext, x: Array, *, shape: Shape) -> Array:
    dims = shape.dims
    if dims is not None and (
        len(dims) != x.ndim or any(dim not in (None, size) for dim, size in zip(dims, x.shape, strict=True))
    ):
        raise OpError(f"the shape must be {list(dims)}")
    return x


@tf_op("Reshape", host=("shape",), widen=False)
def reshape(ctx: OpContext, x: Array, shape: HostArray) -> Array:
    wanted = integers(shape)
    if 0 in wanted and wanted.count(-1) == 1:
        # The unknown size is then what it would be without the empty axes of either shape.
        known = math.prod(size for size in wanted if size > 0)
        wanted = tuple(math.prod(filter(None, x.shape)) // known if size == -1 else size for size in wanted)
    return shaping.reshape(x, wanted)


@tf_op("ExpandDims", host=("axis",), widen=False)
def expand_dims(ctx: OpContext, x: Array, axis: HostArray) -> Array:
    return ctx.xp.expand_dims(x, normalize_axis(scalar(axis, "the axis"), x.ndim + 1))


@tf_op("Squeeze", widen=False)
def squeeze(ctx: OpContext, x: Array, *, squeeze_dims: tuple[int, ...] = ()) -> Array:
    return shaping.squeeze(x, squeeze_dims)


@tf_op("Transpose", host=("order",), widen=False)
def transpose(ctx: OpContext, x: Array, order: HostArray) -> Array:
    return shaping.transpose(x, integers(order))


@tf_op("ConjugateTranspose", host=("order",), widen=False)
def conjugate_transpose(ctx: OpContext, x: Array, order: HostArray) -> Array:
    return shaping.transpose(conjugate(x), integers(order))


@tf_op("InvertPermutation", cpu_only=True)
def invert_permutation(ctx: OpContext, order: HostArray) -> HostArray:
    inverse = np.argsort(order)
    if order.ndim != 1 or not np.array_equal(order[inverse], np.arange(order.size)):
        raise OpError("its input is not a permutation")
    return inverse.astype(order.dtype)


@tf_op("BroadcastTo", host=("shape",), widen=False)
def broadcast_to(ctx: OpContext, x: Array, shape: HostArray) -> Array:
    return ctx.xp.broadcast_to(x, sizes(shape))


@tf_op("BroadcastArgs", cpu_only=True)
def broadcast_args(ctx: OpContext, first: HostArray, second: HostArray) -> HostArray:
    return np.array(np.broadcast_shapes(sizes(first), sizes(second)), first.dtype)


@tf_op("BroadcastGradientArgs", cpu_only=True)
def broadcast_gradient_args(ctx: OpContext, first: HostArray, second: HostArray) -> tuple[HostArray, ...]:
    """For each operand of a broadcasting op, the axes over which its gradient is summed."""
    shapes = sizes(first), sizes(second)
    rank = len(np.broadcast_shapes(*shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    if shapes[0] == shapes[1]:
        padded = [(), ()]
    return tuple(
        np.array([at for at, size in enumerate(shape) if size == 1], first.dtype) for shape in padded
    )


@tf_op("Tile", host=("repeats",), widen=False)
def tile(ctx: OpContext, x: Array, repeats: HostArray) -> Array:
    return shaping.tile(ctx.xp, x, sizes(repeats))


@tf_op("Concat", host=("axis",), widen=False)
def concat(ctx: OpContext, axis: HostArray, first: Array, *others: Array) -> Array:
    return shaping.concatenate(ctx.xp, (first, *others), scalar(axis, "the axis"))


@tf_op("ConcatV2", passes_inputs_through=True)
def concat_v2(ctx: OpContext, first: Value, *others: Value) -> Array:
    """The axis comes last, where it has no name by which to keep it on the host."""
    parts = ctx.gather([first, *others[:-1]])
    return concat(ctx, ctx.host(others[-1]), *parts)


@tf_op("ParallelConcat", widen=False, ignore=("shape",))
def parallel_concat(ctx: OpContext, first: Array, *others: Array) -> Array:
    return shaping.concatenate(ctx.xp, (first, *others), 0)


@tf_op("ConcatOffset", cpu_only=True, ignore=("shape_type",))
def concat_offset(ctx: OpContext, axis: HostArray, *shapes: HostArray) -> tuple[HostArray, ...]:
    at = normalize_axis(scalar(axis, "the axis"), shapes[0].size)
    if len({tuple(np.delete(shape, at)) for shape in shapes}) > 1:
        raise OpError(f"the shapes may differ only along axis {at}")
    offsets = np.zeros((len(shapes), shapes[0].size), shapes[0].dtype)
    offsets[:, at] = list(accumulate((shape[at] for shape in shapes[:-1]), initial=0))
    return tuple(offsets)


@tf_op("Pack", widen=False)
def pack(ctx: OpContext, first: Array, *others: Array, axis: int = 0) -> Array:
    axis = normalize_axis(axis, first.ndim + 1)
    check_same_shape(first, *others)
    return ctx.xp.concatenate([part[along(axis, None)] for part in (first, *others)], axis)


@tf_op("Unpack", widen=False)
def unpack(ctx: OpContext, x: Array, *, num: int, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    if x.shape[axis] != num:
        raise OpError(f"axis {axis} must have size {num}")
    return tuple(x[(*along(axis, at), ...)] for at in range(num))


@tf_op("Split", host=("axis",), widen=False)
def split(ctx: OpContext, axis: HostArray, x: Array, *, num_split: int) -> tuple[Array, ...]:
    return shaping.split_evenly(x, num_split, scalar(axis, "the axis"))


@tf_op("SplitV", host=("lengths", "axis"), widen=False)
def split_v(
    ctx: OpContext, x: Array, lengths: HostArray, axis: HostArray, *, num_split: int
) -> tuple[Array, ...]:
    at, parts = normalize_axis(scalar(axis, "the axis"), x.ndim), list(integers(lengths))
    if len(parts) != num_split:
        raise OpError(f"it has {num_split} outputs, but splits into {len(parts)} parts")
    if parts.count(-1) == 1:
        parts[parts.index(-1)] = x.shape[at] - (sum(parts) + 1)
    return shaping.split(x, parts, at)


@tf_op("Reverse", host=("flags",), widen=False)
def reverse(ctx: OpContext, x: Array, flags: HostArray) -> Array:
    if flags.shape != (x.ndim,):
        raise OpError("it needs one flag for each axis")
    return reverse_v2(ctx, x, np.flatnonzero(flags))


@tf_op("ReverseV2", host=("axes",), widen=False)
def reverse_v2(ctx: OpContext, x: Array, axes: HostArray) -> Array:
    return ctx.xp.flip(x, normalize_axes(integers(axes), x.ndim)) if x.ndim else x


@tf_op("ReverseSequence", widen=False)
def reverse_sequence(ctx: OpContext, x: Array, lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    return shaping.reverse_sequences(ctx.xp, x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@tf_op("Roll", host=("shifts", "axes"), widen=False, ignore=("Tshift",))
def roll(ctx: OpContext, x: Array, shifts: HostArray, axes: HostArray) -> Array:
    if shifts.shape != axes.shape:
        raise OpError("it needs one shift for each axis")
    return ctx.xp.roll(x, integers(shifts), tuple(normalize_axis(axis, x.ndim) for axis in integers(axes)))
