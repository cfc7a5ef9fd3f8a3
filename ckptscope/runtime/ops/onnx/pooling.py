"""Pooling and unpooling."""

import math
from typing import Literal

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import pooling
from ckptscope.runtime.kernels.normalization import trailing_axes
from ckptscope.runtime.kernels.reductions import reduce_mean, reduce_sum
from ckptscope.runtime.kernels.windows import Shape, WindowDim
from ckptscope.runtime.ops.onnx.windows import AutoPad, onnx_window
from ckptscope.runtime.registry import onnx_op


@onnx_op("MaxPool")
def max_pool(
    ctx: OpContext,
    x: Array,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    storage_order: Literal[0, 1] = 0,
    strides: Shape = (),
) -> tuple[Array, Array | None]:
    window = onnx_window(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, pooling=True
    )
    y = pooling.max_pool(ctx.xp, x, window)
    if not ctx.wants(1):
        return y, None
    indices = pooling.locate_maxima(ctx.xp, x, y, window)
    if storage_order:  # Column-major within each channel.
        numbers = ctx.xp.arange(x.size).reshape(*x.shape[:2], *x.shape[:1:-1])
        indices = numbers.transpose(0, 1, *range(x.ndim - 1, 1, -1)).ravel()[indices]
    return y, indices


@onnx_op("AveragePool")
def average_pool(
    ctx: OpContext,
    x: Array,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    window = onnx_window(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, pooling=True
    )
    if count_include_pad and any(map(_dilated_and_overhangs, window, x.shape[2:])):
        raise OpError(
            "count_include_pad is not supported for a dilated window that overhangs the padding: "
            "the standard's example and onnxruntime divide by different counts"
        )
    return pooling.average_pool(ctx.xp, x, window, count_padding=bool(count_include_pad))


def _dilated_and_overhangs(dim: WindowDim, length: int) -> bool:
    end = (dim.count(length) - 1) * dim.stride + dim.span
    return dim.dilation > 1 and end > dim.before + length + dim.after


@onnx_op("LpPool", since=2)
def lp_pool(
    ctx: OpContext,
    x: Array,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    p: int = 2,
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    window = onnx_window(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, pooling=True
    )
    return pooling.sum_pool(ctx.xp, ctx.xp.abs(x) ** p, window) ** (1 / p)


@onnx_op("GlobalAveragePool")
def global_average_pool(ctx: OpContext, x: Array) -> Array:
    return reduce_mean(ctx.xp, x, trailing_axes(x, 2), True)


@onnx_op("GlobalMaxPool")
def global_max_pool(ctx: OpContext, x: Array) -> Array:
    return x.max(axis=trailing_axes(x, 2), keepdims=True)


@onnx_op("GlobalLpPool", since=2)
def global_lp_pool(ctx: OpContext, x: Array, *, p: int = 2) -> Array:
    return reduce_sum(ctx.xp, ctx.xp.abs(x) ** p, trailing_axes(x, 2), True) ** (1 / p)


@onnx_op("MaxUnpool", since=9, cpu_only=True, widen=False)
def max_unpool(
    ctx: OpContext,
    x: Array,
    indices: Array,
    output_shape: HostArray | None = None,
    *,
    kernel_shape: Shape,
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    """On the host, because of two values for one cell the last must win."""
    window = onnx_window(x.shape[2:], kernel_shape, strides=strides, pads=pads)
    lengths = [
        (n - 1) * s.stride + s.size - s.before - s.after for s, n in zip(window, x.shape[2:], strict=True)
    ]
    shape = (*x.shape[:2], *lengths) if output_shape is None else tuple(output_shape.tolist())
    if indices.shape != x.shape or len(shape) != x.ndim:
        raise OpError("the indices must have the input's shape, and the output its rank")
    y = ctx.xp.zeros(math.prod(shape), x.dtype)
    if indices.size and not 0 <= indices.min() <= indices.max() < y.size:
        raise OpError(f"an index is out of range for an output of {list(shape)}")
    y[indices.ravel()] = x.ravel()
    return y.reshape(shape)
