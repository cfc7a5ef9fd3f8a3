"""Convolutions and matrix products."""

import math
from typing import Literal, TypeAlias

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import convolution, linalg
from ckptscope.runtime.kernels.axes import sizes
from ckptscope.runtime.kernels.windows import Shape, Window
from ckptscope.runtime.ops.tensorflow.windows import tf_window
from ckptscope.runtime.ops.tflite.codes import Clamp
from ckptscope.runtime.ops.tflite.products import Linear, apply_weights, by_rows
from ckptscope.runtime.registry import tflite_op

Padding: TypeAlias = Literal["SAME", "VALID"]
_IMAGE = (1, 2, 3)


def window_over(shape: Shape, size: Shape, strides: Shape, padding: Padding, dilations: Shape = ()) -> Window:
    """For an input with its channels last."""
    return tf_window(shape[1:-1], size, strides, padding, (), dilations)


def _convolution(ctx: OpContext, window: Window, order: Shape) -> Linear:
    """`order` makes the weights `[outputs, inputs, *taps]`."""

    def linear(x: Array, weights: Array) -> Array:
        xp, weights = ctx.xp, weights.transpose(order)
        groups = max(x.shape[-1] // max(weights.shape[1], 1), 1)
        y = convolution.convolve(
            xp, xp.moveaxis(x, -1, 1), weights, window, groups=groups, channels_last=True
        )
        return xp.moveaxis(y, 1, -1)

    return linear


def _transposed(ctx: OpContext, window: Window, order: Shape, shape: Shape) -> Linear:
    """`order` makes the weights `[inputs, outputs, *taps]`."""

    def linear(x: Array, weights: Array) -> Array:
        xp, weights = ctx.xp, weights.transpose(order)
        y = convolution.convolve_transposed(xp, xp.moveaxis(x, -1, 1), weights, window, shape[1:-1])
        return xp.moveaxis(y, 1, -1)

    return linear


@tflite_op("CONV_2D", ignore=("quantized_bias_type",))
@tflite_op("DEPTHWISE_CONV_2D", ignore=("depth_multiplier",))
def conv_2d(
    ctx: OpContext,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    padding: Padding,
    stride_w: int,
    stride_h: int,
    fused_activation_function: Clamp = "NONE",
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Array:
    """A hybrid one quantizes its input about zero, unless it is depthwise or its channels' scales differ."""
    is_depthwise, how = ctx.node.op != "CONV_2D", ctx.input_type(1).quantization
    dilations = dilation_h_factor, dilation_w_factor
    window = window_over(x.shape, weights.shape[1:3], (stride_h, stride_w), padding, dilations)
    return apply_weights(
        ctx,
        _convolution(ctx, window, (3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2)),
        x,
        weights,
        bias,
        depth=math.prod(weights.shape[1 : 3 if is_depthwise else 4]),
        activation=fused_activation_function,
        asymmetric=is_depthwise or (how is not None and len({*how.scales}) > 1),
        axes=_IMAGE,
    )


@tflite_op("TRANSPOSE_CONV", host=("shape",), ignore=("quantized_bias_type",))
def transpose_conv(
    ctx: OpContext,
    shape: HostArray,
    weights: Array,
    x: Array,
    bias: Array | None = None,
    *,
    padding: Padding,
    stride_w: int,
    stride_h: int,
    fused_activation_function: Clamp = "NONE",
) -> Array:
    window = window_over(sizes(shape), weights.shape[1:3], (stride_h, stride_w), padding)
    return apply_weights(
        ctx,
        _transposed(ctx, window, (3, 0, 1, 2), sizes(shape)),
        x,
        weights,
        bias,
        depth=math.prod(weights.shape[1:]),
        activation=fused_activation_function,
        input_at=2,
        asymmetric=True,
        axes=_IMAGE,
    )


@tflite_op("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(
    ctx: OpContext,
    *inputs: Array,
    padding: Padding,
    stride_d: int,
    stride_w: int,
    stride_h: int,
    fused_activation_function: Clamp = "NONE",
    dilation_d_factor: int = 1,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Array:
    """The transposed one takes the shape of its output first, and its input third."""
    input_at, weights = 0 if ctx.node.op == "CONV_3D" else 2, inputs[1]
    x, bias = inputs[input_at], next(iter(inputs[3 if input_at else 2 :]), None)
    shape = sizes(ctx.host(inputs[0])) if input_at else x.shape
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    window = window_over(shape, weights.shape[:3], (stride_d, stride_h, stride_w), padding, dilations)
    order = (4, 3, 0, 1, 2)
    return apply_weights(
        ctx,
        _transposed(ctx, window, order, shape) if input_at else _convolution(ctx, window, order),
        x,
        weights,
        bias,
        depth=weights.size,
        activation=fused_activation_function,
        input_at=input_at,
        asymmetric=True,
        axes=(*_IMAGE, 4),
    )


@tflite_op("FULLY_CONNECTED", ignore=("quantized_bias_type",))
def fully_connected(
    ctx: OpContext,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    fused_activation_function: Clamp = "NONE",
    weights_format: Literal["DEFAULT"] = "DEFAULT",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Array:
    if weights.ndim != 2 or x.size % (depth := weights.shape[1] or 1):
        raise OpError("its input is not made of rows of the weights' length")
    y = apply_weights(
        ctx,
        by_rows(ctx.xp),
        x.reshape(x.size // depth, depth),
        weights,
        bias,
        depth=depth,
        activation=fused_activation_function,
        rounds_once=True,
        asymmetric=asymmetric_quantize_inputs,
    )
    return y.reshape(*x.shape[:-1], len(weights)) if keep_num_dims else y


@tflite_op("BATCH_MATMUL")
def batch_matmul(
    ctx: OpContext,
    x: Array,
    y: Array,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Array:
    x, y = x.swapaxes(-1, -2) if adj_x else x, y.swapaxes(-1, -2) if adj_y else y
    return apply_weights(
        ctx,
        lambda a, b: linalg.matmul(ctx.xp, a, b),
        x,
        y,
        None,
        depth=x.shape[-1],
        activation="NONE",
        asymmetric=asymmetric_quantize_inputs,
    )
