"""Convolution and pooling. A kernel is `[*taps, inputs, outputs]`."""

import math
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import convolution, linalg, pooling
from ckptscope.runtime.kernels.windows import Shape, Window, patches
from ckptscope.runtime.ops.keras.activations import known_activations
from ckptscope.runtime.ops.keras.core import as_float, finished
from ckptscope.runtime.ops.keras.shaping import Format, channels_last, in_all_ranks, in_format, per_axis
from ckptscope.runtime.ops.tensorflow.windows import tf_window
from ckptscope.runtime.registry import Traits, keras_op

Padding: TypeAlias = Literal["valid", "same", "causal"]
_TRAITS: Traits = {
    "ignore": ("filters", "kernel_size", "use_bias", "groups", "depth_multiplier"),
    "check": known_activations,
}


def _window(lengths: Shape, size: Any, strides: Any, padding: Padding, dilations: Any = 1) -> Window:
    size, strides, dilations = (per_axis(each, len(lengths)) for each in (size, strides, dilations))
    window = tf_window(lengths, size, strides, "SAME" if padding == "same" else "VALID", (), dilations)
    return tuple(replace(dim, before=dim.span - 1) for dim in window) if padding == "causal" else window


def convolve(
    ctx: OpContext, x: Array, kernel: Array, strides: Any, padding: Padding, dilations: Any
) -> Array:
    """With channels last. Their count tells the groups."""
    xp, window = ctx.xp, _window(x.shape[1:-1], kernel.shape[:-2], strides, padding, dilations)
    weights, groups = xp.moveaxis(kernel, (-1, -2), (0, 1)), max(x.shape[-1] // kernel.shape[-2], 1)
    y = convolution.convolve(xp, xp.moveaxis(x, -1, 1), weights, window, groups=groups, channels_last=True)
    return xp.moveaxis(y, 1, -1)


@keras_op(*in_all_ranks("Conv{}D", "DepthwiseConv{}D", "SeparableConv{}D"), **_TRAITS)
def conv(
    ctx: OpContext,
    x: Array,
    *,
    kernel: Array | None = None,
    depthwise_kernel: Array | None = None,
    pointwise_kernel: Array | None = None,
    bias: Array | None = None,
    strides: Any = 1,
    padding: Padding = "valid",
    data_format: Format = None,
    dilation_rate: Any = 1,
    activation: str | None = None,
) -> Array:
    """A softmax is over the last axis, wherever the channels are."""
    first = depthwise_kernel if kernel is None else kernel
    if first is None or first.ndim > x.ndim:
        raise OpError("its kernel does not suit its input")
    batch, x = x.shape[: x.ndim - first.ndim + 1], as_float(x)
    x = channels_last(ctx, x.reshape(-1, *x.shape[len(batch) :]), data_format)
    if not ctx.node.op.startswith("Conv"):
        first = first.reshape(*first.shape[:-2], 1, -1)
    if x.shape[-1] != first.shape[-2] * _groups(ctx, x):
        raise OpError(f"its input has {x.shape[-1]} channels, which its kernel does not take")
    y = convolve(ctx, x, first, strides, padding, dilation_rate)
    if pointwise_kernel is not None:
        y = linalg.matmul(ctx.xp, y, pointwise_kernel.reshape(pointwise_kernel.shape[-2:]))
    y = in_format(ctx, y if bias is None else y + bias, data_format)
    return finished(ctx, y.reshape(*batch, *y.shape[1:]), None, activation)


def _groups(ctx: OpContext, x: Array) -> int:
    groups: int = ctx.node.attributes.get("groups", 1) if ctx.node.op.startswith("Conv") else x.shape[-1]
    return groups


@keras_op(*in_all_ranks("Conv{}DTranspose"), **_TRAITS)
def conv_transpose(
    ctx: OpContext,
    x: Array,
    *,
    kernel: Array,
    bias: Array | None = None,
    strides: Any = 1,
    padding: Literal["valid", "same"] = "valid",
    output_padding: Any = None,
    data_format: Format = None,
    dilation_rate: Any = 1,
    activation: str | None = None,
) -> Array:
    xp, x = ctx.xp, as_float(channels_last(ctx, x, data_format))
    lengths, taps = [], kernel.shape[:-2]
    dims = _window(x.shape[1:-1], taps, strides, "valid", dilation_rate)
    for count, dim, extra in zip(x.shape[1:-1], dims, per_axis(output_padding, len(taps)), strict=True):
        if extra is None:
            lengths.append(count * dim.stride + max(dim.span - dim.stride, 0) * (padding == "valid"))
        else:
            lengths.append(
                (count - 1) * dim.stride + dim.span - dim.span // 2 * 2 * (padding == "same") + extra
            )
    window = _window(tuple(lengths), taps, strides, padding, dilation_rate)
    weights = xp.moveaxis(kernel, (-1, -2), (0, 1))
    y = convolution.convolve_transposed(xp, xp.moveaxis(x, -1, 1), weights, window, tuple(lengths), bias=bias)
    return finished(ctx, in_format(ctx, xp.moveaxis(y, 1, -1), data_format), None, activation)


@keras_op("LocallyConnected1D", "LocallyConnected2D", ignore=("filters", "use_bias"), check=known_activations)
def locally_connected(
    ctx: OpContext,
    x: Array,
    *,
    kernel: Array,
    kernel_size: Any,
    bias: Array | None = None,
    strides: Any = 1,
    padding: Literal["valid"] = "valid",
    data_format: Format = None,
    activation: str | None = None,
    implementation: Literal[1] = 1,
) -> Array:
    """The kernel is `[positions, window, filters]`, and the window and the bias are in the input's order."""
    xp, rank, is_first = ctx.xp, x.ndim - 2, data_format == "channels_first"
    x = as_float(x if is_first else xp.moveaxis(x, -1, 1))
    cells = patches(xp, x, _window(x.shape[2:], kernel_size, strides, padding))
    positions, cells = cells.shape[-rank:], cells if is_first else xp.moveaxis(cells, 1, 1 + rank)
    rows = cells.reshape(len(x), -1, math.prod(positions)).transpose(2, 0, 1)
    y = in_format(
        ctx, linalg.matmul(xp, rows, kernel).swapaxes(0, 1).reshape(len(x), *positions, -1), data_format
    )
    return finished(ctx, y, None if bias is None else bias.reshape(y.shape[1:]), activation)


@keras_op(*in_all_ranks("MaxPooling{}D", "AveragePooling{}D"))
def pool(
    ctx: OpContext,
    x: Array,
    *,
    pool_size: Any,
    strides: Any = None,
    padding: Literal["valid", "same"] = "valid",
    data_format: Format = None,
) -> Array:
    xp, x = ctx.xp, ctx.xp.moveaxis(channels_last(ctx, x, data_format), -1, 1)
    window = _window(x.shape[2:], pool_size, strides or pool_size, padding)
    y = (pooling.max_pool if ctx.node.op.startswith("Max") else pooling.average_pool)(xp, x, window)
    return in_format(ctx, xp.moveaxis(y, 1, -1), data_format)


@keras_op(*in_all_ranks("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"))
def global_pool(
    ctx: OpContext, x: Array, mask: Array | None = None, *, data_format: Format = None, keepdims: bool = False
) -> Array:
    x, space = channels_last(ctx, x, data_format), tuple(range(1, x.ndim - 1))
    if mask is not None:
        shares = mask.astype(x.dtype)[..., None]
        y = (x * shares).sum(axis=1, keepdims=True) / shares.sum(axis=1, keepdims=True)
    else:
        y = (x.max if "Max" in ctx.node.op else x.mean)(axis=space, keepdims=True)
    return in_format(ctx, y, data_format) if keepdims else y.reshape(len(y), -1)
