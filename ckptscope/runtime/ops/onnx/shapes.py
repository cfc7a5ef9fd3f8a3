"""Reading and changing shapes, joining and splitting."""

import math

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import shaping
from ckptscope.runtime.kernels.axes import integers, normalize_axes, normalize_axis, sizes
from ckptscope.runtime.registry import onnx_op


@onnx_op("Shape", passes_inputs_through=True)
def shape_(ctx: OpContext, x: Array, *, start: int = 0, end: int | None = None) -> HostArray:
    return np.array(x.shape[start:end], np.int64)


@onnx_op("Size", passes_inputs_through=True)
def size(ctx: OpContext, x: Array) -> HostArray:
    return np.array(x.size, np.int64)


@onnx_op("Reshape", since=5, host=("shape",), passes_inputs_through=True)
def reshape(ctx: OpContext, x: Array, shape: HostArray, *, allowzero: int = 0) -> Array:
    wanted = integers(shape)
    if 0 in wanted and not allowzero:
        if 0 in wanted[x.ndim :]:
            raise OpError(f"a 0 in the shape {list(wanted)} stands for an axis that the input lacks")
        wanted = tuple(size or x.shape[axis] for axis, size in enumerate(wanted))
    return shaping.reshape(x, wanted)


@onnx_op("Flatten", passes_inputs_through=True)
def flatten(ctx: OpContext, x: Array, *, axis: int = 1) -> Array:
    if axis != x.ndim:
        axis = normalize_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@onnx_op("Squeeze", passes_inputs_through=True)
def squeeze_v1(ctx: OpContext, x: Array, *, axes: tuple[int, ...] = ()) -> Array:
    return shaping.squeeze(x, axes)


@onnx_op("Squeeze", since=13, host=("axes",), passes_inputs_through=True)
def squeeze_v13(ctx: OpContext, x: Array, axes: HostArray | None = None) -> Array:
    return shaping.squeeze(x, () if axes is None else integers(axes))


@onnx_op("Unsqueeze", widen=False)
def unsqueeze_v1(ctx: OpContext, x: Array, *, axes: tuple[int, ...]) -> Array:
    return ctx.xp.expand_dims(x, normalize_axes(axes, x.ndim + len(axes)))


@onnx_op("Unsqueeze", since=13, host=("axes",), widen=False)
def unsqueeze_v13(ctx: OpContext, x: Array, axes: HostArray) -> Array:
    return unsqueeze_v1(ctx, x, axes=integers(axes))


@onnx_op("Transpose", passes_inputs_through=True)
def transpose(ctx: OpContext, x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return x.T if perm is None else shaping.transpose(x, perm)


@onnx_op("Expand", host=("shape",), widen=False)
def expand(ctx: OpContext, x: Array, shape: HostArray) -> Array:
    return ctx.xp.broadcast_to(x, np.broadcast_shapes(x.shape, sizes(shape)))


@onnx_op("Tile", since=6, host=("repeats",), widen=False)
def tile(ctx: OpContext, x: Array, repeats: HostArray) -> Array:
    return shaping.tile(ctx.xp, x, sizes(repeats))


@onnx_op("Concat", since=4, widen=False)
def concat(ctx: OpContext, first: Array, *others: Array, axis: int) -> Array:
    # As in onnxruntime, a part that adds nothing need not match: loops start to collect from such a one.
    at = normalize_axis(axis, first.ndim)
    parts = [part for part in (first, *others) if part.ndim != first.ndim or part.shape[at]]
    return shaping.concatenate(ctx.xp, parts or [first], axis)


@onnx_op("Split", since=2, passes_inputs_through=True)
def split_v2(ctx: OpContext, x: Array, *, axis: int = 0, split: tuple[int, ...] = ()) -> tuple[Array, ...]:
    if not split:
        return shaping.split_evenly(x, ctx.output_count, axis)
    if len(split) != ctx.output_count:
        raise OpError(f"it has {ctx.output_count} outputs, but splits into {len(split)} parts")
    return shaping.split(x, split, axis)


@onnx_op("Split", since=13, host=("split",), passes_inputs_through=True)
def split_v13(
    ctx: OpContext, x: Array, split: HostArray | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    lengths = () if split is None else integers(split)
    if num_outputs and not lengths:
        if num_outputs != ctx.output_count:
            raise OpError(f"it has {ctx.output_count} outputs, but num_outputs is {num_outputs}")
        total = x.shape[normalize_axis(axis, x.ndim)]
        each = -(-total // num_outputs)  # The last part may be shorter.
        lengths = (each,) * (num_outputs - 1) + (total - each * (num_outputs - 1),)
    return split_v2(ctx, x, axis=axis, split=lengths)


@onnx_op("ReverseSequence", widen=False)
def reverse_sequence(
    ctx: OpContext, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    return shaping.reverse_sequences(ctx.xp, x, lengths, batch_axis=batch_axis, time_axis=time_axis)
