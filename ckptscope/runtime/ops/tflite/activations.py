"""Activations and normalizations. On quantized values, most are a table with an entry for every code."""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, fixed_point, normalization
from ckptscope.runtime.kernels.fixed_point import Multiplier, halved, nearest, rescale, saturated, times
from ckptscope.runtime.ops.tflite.codes import (
    BOUNDS,
    Grid,
    activated,
    grid_in,
    grid_out,
    is_coded,
    scaled,
)
from ckptscope.runtime.registry import tflite_op

Function: TypeAlias = Callable[[ArrayModule, Array], Array]
Table: TypeAlias = Callable[[Grid, Grid, HostArray], HostArray]
"""From the input's and the output's grid, and the input's steps from zero, to those of the output."""
_HUGE = 1e9
"""It stands for the infinity at the edge of a function's domain."""


def _apply(ctx: OpContext, x: Array, function: Function, table: Table | None = None) -> Array:
    if not is_coded(ctx):
        return function(ctx.xp, x)
    ours, out = grid_in(ctx), grid_out(ctx)
    limits = np.iinfo(ours.dtype)
    if "table" not in ctx.cache:
        steps = np.arange(limits.min, limits.max + 1) - ours.zero
        ctx.cache["table"] = out.codes((table or partial(_sampled, function))(ours, out, steps))
    return ctx.xp.asarray(ctx.cache["table"])[x.astype(np.int32) - limits.min]


def _sampled(function: Function, ours: Grid, out: Grid, steps: HostArray) -> HostArray:
    if not ours.is_wide:
        return np.asarray(nearest(_at(function, ours.scales * steps.astype(np.float32)) * (1 / out.scales)))
    return _interpolated(_knots(function, ours, out), steps + ours.zero) - out.zero


def _at(function: Function, x: HostArray) -> HostArray:
    """Rounded once, as C's functions are and numpy's for float32 are not."""
    return np.asarray(function(np, x.astype(np.float64)).clip(-_HUGE, _HUGE), np.float32)


def _knots(function: Function, ours: Grid, out: Grid) -> HostArray:
    """For 16 bits, 513 of them. Each is moved by half of what a straight line would miss after it."""
    (low, high), limits = (g.scales * (np.array([-32768, 32767], np.float32) - g.zero) for g in (ours, out))
    step, gain = (high - low) / 512, 65536 / (limits[1] - limits[0])
    at = low + np.arange(513, dtype=np.float32) * step
    found = (_at(function, x) for x in (at, at + step / 2))
    ends, middles = (np.where(abs(y) < _HUGE, y, y.clip(*limits)) * gain for y in found)
    missed = nearest((ends[1:] + nearest(ends[:-1]).astype(np.float32)) / 2) - nearest(middles[:-1])
    return np.asarray(saturated(nearest(ends) - np.append(nearest(missed / 2), 0), 16))


def _interpolated(knots: HostArray, codes: HostArray) -> HostArray:
    at = 256 + (codes >> 7)
    return np.asarray(knots[at] + (((knots[at + 1] - knots[at]) * (codes & 127) + 64) >> 7))


@cache
def _sigmoid_knots() -> HostArray:
    """In 65536ths, at every 24th. Each is raised by half of what a straight line would miss after it."""
    at = np.arange(256) / 24
    ends, middles = (65536 / (1 + np.exp(-x)) for x in (at, at + 1 / 48))
    missed = middles[:-1] - (ends[:-1] + ends[1:]) / 2
    return np.append(nearest(ends[:-1] + missed / 2), 65535)


def _wide_sigmoid(is_tanh: bool, ours: Grid, out: Grid, steps: HostArray) -> HostArray:
    """Of 16 bits. The input is brought to 3 * 4096ths first, and tanh(x) is 2 * sigmoid(2 * x) - 1."""
    x: Array
    power = float(np.log2(ours.scale))
    if abs(power - round(power)) < 1e-3 and round(power) + 12 in ((0, 1) if is_tanh else (0,)):
        x = steps * (3 << round(power) + 12)
    else:
        factor, shift = ours.scale * 4096 * 3, 0
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = 2 * factor, shift + 1
        x = (steps * int(factor) + (1 << shift >> 1)) >> shift
    bits, knots = 8 if is_tanh else 9, _sigmoid_knots()
    at = np.minimum(abs(x) >> bits, 254)
    y = (knots[at] << bits) + (abs(x) & (1 << bits) - 1) * (knots[at + 1] - knots[at])
    y = np.where(abs(x) >> bits >= 255, 0xFFFF << 8 if is_tanh else 0x7FFF << 10, y)
    if is_tanh:
        return np.asarray(np.where(x >= 0, y - (1 << 23) + 128, (1 << 23) - y + 127) >> 8)
    return np.asarray(np.where(x >= 0, y + 512, (1 << 25) - y + 511) >> 10)


@tflite_op("LOGISTIC", "TANH")
def logistic(ctx: OpContext, x: Array) -> Array:
    is_tanh = ctx.node.op == "TANH"
    table = partial(_wide_sigmoid, is_tanh) if is_coded(ctx) and grid_in(ctx).is_wide else None
    if is_tanh:
        return _apply(ctx, x, lambda xp, x: xp.tanh(x), table)
    return _apply(ctx, x, activations.sigmoid, table)


def _hard_swish_table(ours: Grid, out: Grid, steps: HostArray) -> HostArray:
    """In 16 bits: the input, with 7 more of precision, times a gate from 0 to 1."""
    fine, size = steps << 7, ours.scales / 128
    to_output, to_gate = Multiplier.of(size / out.scales), Multiplier.of(size / np.float32(3 / 32768))
    exponent = int(to_gate.exponent)
    gate = times(saturated(fine << max(exponent - 1, 0), 16), to_gate.short, 16)
    gate = saturated(gate << 1, 16) if exponent > 0 else halved(gate, -exponent)
    product = ((gate + (1 << 15)) >> 1) * times(fine, to_output.short, 16)
    return np.asarray(halved(np.sign(product) * (abs(product) >> 15), -to_output.exponent))


@tflite_op("HARD_SWISH")
def hard_swish(ctx: OpContext, x: Array) -> Array:
    return _apply(ctx, x, lambda xp, x: x * (x + 3).clip(0, 6) / 6, _hard_swish_table)


def _rsqrt_table(ours: Grid, out: Grid, steps: HostArray) -> HostArray:
    inverse, factor = (
        fixed_point.inverse_root(steps),
        Multiplier.of(1 / np.float64(np.sqrt(ours.scales) * out.scales)),
    )
    roots = rescale(np.ones_like(steps), inverse._replace(exponent=inverse.exponent + 20))
    return np.where(steps > 0, rescale(roots, factor._replace(exponent=factor.exponent - 20)), 1 << 20)


@tflite_op("RSQRT")
def rsqrt(ctx: OpContext, x: Array) -> Array:
    table = _rsqrt_table if is_coded(ctx) and not grid_in(ctx).is_wide else None
    if not is_coded(ctx):
        return 1 / ctx.xp.sqrt(x)
    return _apply(ctx, x, lambda xp, x: 1 / np.sqrt(x.clip(0, None).astype(np.float32)), table)


@tflite_op("EXP")
def exp(ctx: OpContext, x: Array) -> Array:
    return _apply(ctx, x, lambda xp, x: xp.exp(x))


@tflite_op("LOG")
def log(ctx: OpContext, x: Array) -> Array:
    return _apply(ctx, x, lambda xp, x: xp.log(x.clip(0, None) if is_coded(ctx) else x))


@tflite_op("ELU")
def elu(ctx: OpContext, x: Array) -> Array:
    return _apply(ctx, x, activations.elu)


@tflite_op("GELU")
def gelu(ctx: OpContext, x: Array, *, approximate: bool = False) -> Array:
    return _apply(ctx, x, partial(activations.gelu, approximate=approximate))


@tflite_op(*(name for name in BOUNDS if name != "NONE"))
def relu(ctx: OpContext, x: Array) -> Array:
    if not is_coded(ctx):
        return activated(ctx, x, ctx.node.op)
    ours, out = grid_in(ctx), grid_out(ctx)
    return out.codes(scaled(ctx, ours.steps(x), ours.scales / out.scales), ctx.node.op)


@tflite_op("ABS")
def absolute(ctx: OpContext, x: Array) -> Array:
    if not is_coded(ctx):
        return abs(x)
    ours, out = grid_in(ctx), grid_out(ctx)
    return out.codes(scaled(ctx, abs(ours.steps(x)), ours.scales / out.scales))


@tflite_op("LEAKY_RELU")
def leaky_relu(ctx: OpContext, x: Array, *, alpha: float = 0.0) -> Array:
    if not is_coded(ctx):
        return activations.leaky_relu(ctx.xp, x, alpha)
    return _two_slopes(ctx, x, 1, np.float32(alpha))


@tflite_op("PRELU")
def prelu(ctx: OpContext, x: Array, alpha: Array) -> Array:
    if not is_coded(ctx):
        return activations.leaky_relu(ctx.xp, x, alpha)
    return _two_slopes(ctx, x, grid_in(ctx, 1).steps(alpha), grid_in(ctx, 1).scales)


def _two_slopes(ctx: OpContext, x: Array, slope_steps: Array, slope_scale: Array) -> Array:
    ours, out = grid_in(ctx), grid_out(ctx)
    steps = ours.steps(x)
    below = scaled(ctx, steps * slope_steps, ours.scales * slope_scale / out.scales)
    return out.codes(ctx.xp.where(steps >= 0, scaled(ctx, steps, ours.scales / out.scales), below))


@tflite_op("SOFTMAX")
def softmax(ctx: OpContext, x: Array, *, beta: float) -> Array:
    if not is_coded(ctx):
        return activations.softmax(ctx.xp, x * beta, axes=(x.ndim - 1,))
    ours, out, codes = grid_in(ctx), grid_out(ctx), ctx.host(x).astype(np.int64)
    below = codes - codes.max(axis=-1, keepdims=True)
    if ours.is_wide:
        return out.codes(_wide_softmax(below, float(ours.scales * np.float32(beta))))
    factor = Multiplier.of(min(beta * ours.scale * (1 << 26), 2.0**31 - 1))
    is_seen = -below <= (31 << 26) >> factor.exponent
    powers = fixed_point.exp_of_negative(rescale(below * is_seen, factor), 5) * is_seen
    inverse, shift = fixed_point.reciprocal(halved(powers, 12).sum(axis=-1, keepdims=True), 12)
    shares = halved(times(inverse, powers), shift + 31 - 8 * out.dtype.itemsize)
    return out.codes(shares + np.iinfo(out.dtype).min - out.zero)


def _span(width: float, zero: int = 0) -> Grid:
    return Grid(np.array(width / 65535, np.float32), zero, np.dtype(np.int16))


def _wide_softmax(below: HostArray, scale: float) -> HostArray:
    exponents = saturated(rescale(below, Multiplier.of(scale / (10 / 65535))) + 32767, 16)
    powers = _interpolated(_knots(lambda xp, x: xp.exp(x), _span(10, 32767), _span(2)), exponents)
    total = powers.sum(axis=-1, keepdims=True)
    length = fixed_point.bit_length(total)
    fraction = saturated((((total << 31 - length) + (1 << 13)) >> 14) - (3 << 15), 16)
    inverse = _interpolated(
        _knots(lambda xp, x: 1 / (1 + x.astype(np.float32)), _span(1, -32768), _span(2)), fraction
    )
    return np.asarray((powers * inverse + (1 << length - 2)) >> length - 1)


@tflite_op("LOG_SOFTMAX", decodes=True)
def log_softmax(ctx: OpContext, x: Array) -> Array:
    return activations.log_softmax(ctx.xp, x, axes=(x.ndim - 1,))


@tflite_op("L2_NORMALIZATION")
def l2_normalization(
    ctx: OpContext, x: Array, *, fused_activation_function: Literal["NONE"] = "NONE"
) -> Array:
    if not is_coded(ctx):
        norms = ctx.xp.sqrt(ctx.xp.square(x).sum(axis=-1, keepdims=True))
        return x / ctx.xp.maximum(norms, 1e-6)
    steps = grid_in(ctx).steps(ctx.host(x))
    inverse = fixed_point.inverse_root(np.square(steps).sum(axis=-1, keepdims=True))
    if x.dtype == np.uint8:
        return grid_out(ctx).codes(rescale(128 * steps, inverse))
    return grid_out(ctx).codes(rescale(steps, inverse._replace(exponent=inverse.exponent + 7)))


@tflite_op("LOCAL_RESPONSE_NORMALIZATION", decodes=True)
def local_response(ctx: OpContext, x: Array, *, radius: int, bias: float, alpha: float, beta: float) -> Array:
    size = 2 * radius + 1
    return normalization.local_response_norm(ctx.xp, x, axis=-1, size=size, bias=bias, alpha=alpha, beta=beta)
