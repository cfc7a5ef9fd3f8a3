"""Arithmetic and comparison of two tensors, and changes of type."""

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import arithmetic, fixed_point
from ckptscope.runtime.kernels.fixed_point import Multiplier
from ckptscope.runtime.ops.tensorflow import casts
from ckptscope.runtime.ops.tflite.codes import Clamp, activated, grid_in, grid_out, is_coded, scaled
from ckptscope.runtime.registry import tflite_op

_COMPARISONS = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")


def _on_one_grid(ctx: OpContext, x: Array, y: Array, bits: int) -> tuple[Array, Array, Array]:
    """The steps of both with `bits` more of precision, and the size of those."""
    grids = grid_in(ctx), grid_in(ctx, 1)
    common = 2 * max(grid.scale for grid in grids)
    a, b = (scaled(ctx, g.steps(v) << bits, g.scale / common) for g, v in zip(grids, (x, y), strict=True))
    return a, b, common / (1 << bits)


@tflite_op("ADD", "SUB")
def add(
    ctx: OpContext,
    x: Array,
    y: Array,
    *,
    fused_activation_function: Clamp = "NONE",
    pot_scale_int16: bool = False,
) -> Array:
    combine = ctx.xp.add if ctx.node.op == "ADD" else ctx.xp.subtract
    if not is_coded(ctx):
        return activated(ctx, combine(x, y), fused_activation_function)
    out = grid_out(ctx)
    powers = np.log2([grid_in(ctx).scale, grid_in(ctx, 1).scale, out.scale])
    if out.is_wide and pot_scale_int16 and (abs(powers - powers.round()) < 1e-3).all():
        shifts = (round(powers[2] - each) for each in powers[:2])
        a, b = (fixed_point.halved(v.astype(np.int64), n) for v, n in zip((x, y), shifts, strict=True))
        return out.codes(combine(a, b), fused_activation_function)
    a, b, size = _on_one_grid(ctx, x, y, 15 if out.is_wide else 20)
    return out.codes(scaled(ctx, combine(a, b), size / out.scale), fused_activation_function)


@tflite_op("SQUARED_DIFFERENCE")
def squared_difference(ctx: OpContext, x: Array, y: Array) -> Array:
    if not is_coded(ctx):
        return ctx.xp.square(x - y)
    out = grid_out(ctx)
    a, b, size = _on_one_grid(ctx, x, y, 0 if out.is_wide else 7)
    return out.codes(scaled(ctx, (a - b) * (a - b), size * size / out.scale))


@tflite_op("MUL")
def mul(ctx: OpContext, x: Array, y: Array, *, fused_activation_function: Clamp = "NONE") -> Array:
    if not is_coded(ctx):
        return activated(ctx, x * y, fused_activation_function)
    a, b, out = grid_in(ctx), grid_in(ctx, 1), grid_out(ctx)
    product = scaled(ctx, a.steps(x) * b.steps(y), a.scales * b.scales / out.scales)
    return out.codes(product, fused_activation_function)


@tflite_op("DIV")
def div(ctx: OpContext, x: Array, y: Array, *, fused_activation_function: Clamp = "NONE") -> Array:
    if not is_coded(ctx):
        return activated(ctx, arithmetic.divide(ctx.xp, x, y), fused_activation_function)
    a, b, out = grid_in(ctx), grid_in(ctx, 1), grid_out(ctx)
    top, bottom = np.broadcast_arrays(a.steps(ctx.host(x)), b.steps(ctx.host(y)))
    if not bottom.all():
        raise OpError("a quantized value cannot be divided by zero")
    top = top * np.sign(bottom)
    inverse, shift = fixed_point.reciprocal(abs(bottom), 31)
    headroom = 31 - fixed_point.bit_length(np.where(top < 0, -top - 1, top))
    factor = Multiplier.of(a.scales / (b.scales * out.scales))
    quotient = fixed_point.times(fixed_point.times(top << headroom, inverse), factor.mantissa)
    steps = fixed_point.halved(quotient, np.minimum(shift + headroom - factor.exponent, 62))
    return out.codes(steps, fused_activation_function)


@tflite_op(*_COMPARISONS)
def compare(ctx: OpContext, x: Array, y: Array) -> Array:
    if is_coded(ctx):
        grids = grid_in(ctx), grid_in(ctx, 1)
        x, y = (scaled(ctx, g.steps(v) << 8, g.scale) for g, v in zip(grids, (x, y), strict=True))
    return getattr(ctx.xp, ctx.node.op.lower())(x, y)


@tflite_op("QUANTIZE")
def quantize(ctx: OpContext, x: Array) -> Array:
    """Floats are quantized as every result is."""
    if ctx.input_type(0).quantization is None:
        return x
    ours, out = grid_in(ctx), grid_out(ctx)
    return out.codes(scaled(ctx, ours.steps(x), ours.scale / out.scale))


@tflite_op("DEQUANTIZE", decodes=True)
@tflite_op("DENSIFY", widen=False)
def unchanged(ctx: OpContext, x: Array) -> Array:
    """A sparse weight is read as a dense one."""
    return x


@tflite_op("CAST", widen=False, ignore=("in_data_type", "out_data_type"))
def cast(ctx: OpContext, x: Array) -> Array:
    declared = ctx.output_type()
    x = x.real if x.dtype.kind == "c" and "complex" not in str(declared.dtype) else x
    return x.astype(declared.dtype.to_numpy()) if declared.dtype and declared.is_quantized else x


@tflite_op("BITCAST", cpu_only=True, widen=False)
def bitcast(ctx: OpContext, x: HostArray) -> HostArray:
    if (dtype := ctx.output_type().dtype) is None:
        raise OpError("its output has no type")
    return casts.bitcast(ctx, x, type=dtype)
