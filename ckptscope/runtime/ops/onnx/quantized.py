"""Quantizing, and the products and convolutions of quantized values."""

import math
from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, OpError, is_float
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import quantization
from ckptscope.runtime.kernels.casting import cast, is_native
from ckptscope.runtime.kernels.quantization import FLOAT32, broadcastable, subtract_zero_point
from ckptscope.runtime.ops.onnx.convolution import conv
from ckptscope.runtime.ops.onnx.type_codes import numpy_type
from ckptscope.runtime.registry import onnx_op

CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


@onnx_op("QuantizeLinear", domain="com.microsoft", widen=False)
@onnx_op("QuantizeLinear", since=10, widen=False)
def quantize_linear(
    ctx: OpContext,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = numpy_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero is not None:
        if output_dtype and zero.dtype != dtype:
            raise OpError(f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
        dtype, zero = zero.dtype, broadcastable(ctx.xp, zero, x.shape, axis, block_size)
    scale = broadcastable(ctx.xp, scale, x.shape, axis, block_size)
    exact = numpy_type(precision) if precision else FLOAT32
    ratios = _round(ctx, _round(ctx, x, exact) / _round(ctx, scale, exact), exact)
    if not is_float(dtype):
        return _convert(ctx, quantization.round_to_codes(ctx.xp, ratios, zero, dtype), dtype)
    ratios = ratios if zero is None else ratios + cast(zero, FLOAT32)
    return cast(np.asarray(ctx.host(ratios)), dtype, saturate=bool(saturate))


@onnx_op("DequantizeLinear", domain="com.microsoft", widen=False)
@onnx_op("DequantizeLinear", since=10, widen=False)
def dequantize_linear(
    ctx: OpContext,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = numpy_type(output_dtype) if output_dtype else scale.dtype
    scale, zero = (
        None if v is None else broadcastable(ctx.xp, v, x.shape, axis, block_size) for v in (scale, zero)
    )
    return _convert(ctx, quantization.dequantize(x, scale, zero), dtype)


def _convert(ctx: OpContext, x: Array, dtype: np.dtype[Any]) -> Array:
    return cast(x if is_native(dtype) else np.asarray(ctx.host(x)), dtype)


def _round(ctx: OpContext, x: Array, dtype: np.dtype[Any]) -> Array:
    """`x` with the precision of `dtype`, in a type that can be computed with."""
    x = _convert(ctx, x, dtype)
    return x if x.itemsize >= 4 else ctx.asarray(x.astype(np.float32))


@onnx_op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(ctx: OpContext, x: Array) -> tuple[Array, Array, Array]:
    return quantization.quantize_dynamically(ctx.xp, x)


def per_row(values: Array | None) -> Array:
    """The left operand's scales or zero points, ready to broadcast."""
    if values is None or values.ndim != 1:
        return values
    return values.reshape(()) if values.size == 1 else values[:, None]


def per_column(values: Array | None) -> Array:
    return values.reshape(()) if values is not None and values.shape == (1,) else values


@onnx_op("MatMulInteger", since=10)
def matmul_integer(
    ctx: OpContext, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return quantization.integer_matmul(ctx.xp, a, b, per_row(a_zero), per_column(b_zero))


@onnx_op("QLinearMatMul", since=10, widen=False)
def qlinear_matmul(
    ctx: OpContext,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    quantization.check_8_bits(y_zero)
    a_scale, b_scale, y_scale = (cast(scale, FLOAT32) for scale in (a_scale, b_scale, y_scale))
    factor = per_row(a_scale) * per_column(b_scale) / per_row(y_scale)
    sums = matmul_integer(ctx, a, b, a_zero, b_zero)
    return quantization.quantize(ctx.xp, sums.astype(np.float32) * factor, per_row(y_zero), y_zero.dtype)


@onnx_op("ConvInteger", since=10, accepts=CONV_ATTRIBUTES)
def conv_integer(
    ctx: OpContext,
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    **attributes: Any,
) -> Array:
    """Computed in the narrowest float type that holds every sum exactly."""
    quantization.check_8_bits(x, w)
    dtype = FLOAT32 if math.prod(w.shape[1:]) <= quantization.EXACT_TERMS else np.dtype(np.float64)
    x = subtract_zero_point(x, None if x_zero is None else x_zero.reshape(()), dtype)
    w = subtract_zero_point(w, None if w_zero is None else broadcastable(ctx.xp, w_zero, w.shape, 0), dtype)
    return conv(ctx, x, w, **attributes).astype(np.int32)


@onnx_op("QLinearConv", since=10, accepts=CONV_ATTRIBUTES)
def qlinear_conv(
    ctx: OpContext,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = conv_integer(ctx, x, w, x_zero, w_zero, **attributes)
    if bias is not None:
        sums += bias.reshape(len(w), *[1] * (x.ndim - 2))
    factor = x_scale.reshape(()) * broadcastable(ctx.xp, w_scale, sums.shape, 1) / y_scale.reshape(())
    return quantization.quantize(ctx.xp, sums.astype(np.float32) * factor, y_zero.reshape(()), y_zero.dtype)
