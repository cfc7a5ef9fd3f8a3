"""Ops that move values, and so work on codes as they are. Most are TensorFlow's under another name."""

from typing import Literal

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import blocks, indexing, shaping, sorting
from ckptscope.runtime.kernels.axes import integers, scalar
from ckptscope.runtime.kernels.fixed_point import nearest
from ckptscope.runtime.ops.tensorflow import shapes, slicing
from ckptscope.runtime.ops.tensorflow import sorting as tf_sorting
from ckptscope.runtime.ops.tflite.codes import grid_in, grid_out, is_coded
from ckptscope.runtime.registry import tflite_op


@tflite_op("RESHAPE", widen=False, host=("shape",))
def reshape(
    ctx: OpContext, x: Array, shape: HostArray | None = None, *, new_shape: tuple[int, ...] = ()
) -> Array:
    """Old converters wrote the shape as an option, with `[0]` for a scalar's."""
    if shape is not None and shape.ndim == 1 and shape.dtype.kind == "i":
        return shaping.reshape(x, integers(shape))
    return shaping.reshape(x, () if new_shape == (0,) else new_shape)


@tflite_op("CONCATENATION", widen=False)
def concatenation(
    ctx: OpContext, *parts: Array, axis: int = 0, fused_activation_function: Literal["NONE"] = "NONE"
) -> Array:
    return shaping.concatenate(ctx.xp, _on_output_grid(ctx, parts), axis)


@tflite_op("PACK", widen=False, ignore=("values_count",))
def pack(ctx: OpContext, *parts: Array, axis: int = 0) -> Array:
    return shapes.pack(ctx, *_on_output_grid(ctx, parts), axis=axis)


def _on_output_grid(ctx: OpContext, parts: tuple[Array, ...]) -> list[Array]:
    """Only in uint8 may their scales differ."""
    if not (is_coded(ctx) and ctx.output_type().is_quantized):
        return list(parts)
    out, moved = grid_out(ctx), []
    for at, part in enumerate(parts):
        if (ours := grid_in(ctx, at))[:2] != out[:2]:
            factor = ours.scales * (1 / out.scales)
            part = out.codes(nearest(part.astype(np.float32) * float(factor) + float(-ours.zero * factor)))
        moved.append(part)
    return moved


@tflite_op("SPLIT", widen=False, host=("axis",))
def split(ctx: OpContext, axis: HostArray, x: Array, *, num_splits: int) -> tuple[Array, ...]:
    return shapes.split(ctx, axis, x, num_split=num_splits)


@tflite_op("SPLIT_V", widen=False, host=("lengths", "axis"))
def split_v(
    ctx: OpContext, x: Array, lengths: HostArray, axis: HostArray, *, num_splits: int
) -> tuple[Array, ...]:
    return shapes.split_v(ctx, x, lengths, axis, num_split=num_splits)


@tflite_op("STRIDED_SLICE", widen=False, host=("begin", "end", "strides"))
def strided_slice(
    ctx: OpContext,
    x: Array,
    begin: HostArray,
    end: HostArray,
    strides: HostArray,
    *,
    offset: bool = False,
    **masks: int,
) -> Array:
    """With `offset`, the ends count from the beginnings. `begin_mask` holds on a dropped axis too."""
    both = masks.get("begin_mask", 0) & masks.get("shrink_axis_mask", 0)
    begin = np.where(both >> np.arange(len(begin)) & 1, 0, begin)
    return slicing.strided_slice(ctx, x, begin, end + begin * offset, strides, **masks)


@tflite_op("PAD", "PADV2", widen=False, host=("paddings",))
def pad(ctx: OpContext, x: Array, paddings: HostArray, value: Array | None = None) -> Array:
    if value is None and ctx.output_type().is_quantized:
        value = ctx.xp.full((), grid_out(ctx).zero, x.dtype)
    return slicing.pad(ctx, x, paddings, None if value is None else value.reshape(()))


@tflite_op("GATHER", widen=False)
def gather(ctx: OpContext, x: Array, indices: Array, *, axis: int = 0, batch_dims: int = 0) -> Array:
    return indexing.gather(ctx.xp, x, indices, axis, batch_dims=batch_dims + indices.ndim * (batch_dims < 0))


@tflite_op("EMBEDDING_LOOKUP")
def embedding_lookup(ctx: OpContext, ids: Array, table: Array) -> Array:
    """A hybrid one scales the rows that it takes."""
    rows = indexing.gather(ctx.xp, table, ids)
    if not is_coded(ctx, 1) or ctx.output_type().is_quantized:
        return rows
    scales = ctx.xp.asarray(grid_in(ctx, 1).scales)
    scales = scales[ids].reshape(*ids.shape, *[1] * (table.ndim - 1)) if scales.ndim else scales
    return (rows.astype(np.int8) if rows.dtype == np.uint8 else rows).astype(np.float32) * scales


@tflite_op("DYNAMIC_UPDATE_SLICE", widen=False, host=("starts",))
def dynamic_update_slice(ctx: OpContext, x: Array, update: Array, starts: HostArray) -> Array:
    """The update is moved back until it fits."""
    if not x.ndim == update.ndim == starts.size:
        raise OpError("it needs a start for each axis of both tensors")
    firsts, y = starts.clip(0, np.subtract(x.shape, update.shape)).tolist(), x.copy()
    y[tuple(slice(at, at + size) for at, size in zip(firsts, update.shape, strict=True))] = update
    return y


@tflite_op("TOPK_V2", widen=False, host=("k",))
def top_k(ctx: OpContext, x: Array, k: HostArray) -> tuple[Array, Array]:
    return sorting.top_k(ctx.xp, x, scalar(k, "k"))


@tflite_op("UNIQUE", cpu_only=True)
def unique(ctx: OpContext, x: HostArray, *, idx_out_type: DType) -> tuple[HostArray, ...]:
    return tf_sorting.unique(ctx, x, out_idx=idx_out_type)


@tflite_op("SPACE_TO_BATCH_ND", widen=False, host=("block_shape", "paddings"))
def space_to_batch(ctx: OpContext, x: Array, block_shape: HostArray, paddings: HostArray) -> Array:
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[1 : 1 + len(paddings)] = paddings
    return blocks.space_to_batch(pad(ctx, x, widths), integers(block_shape))
