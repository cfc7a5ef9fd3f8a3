"""Weights applied to an input, in each of TFLite's arithmetics: float, integer, and hybrid.

A hybrid op has integer weights and a float input, which it quantizes as it runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import fixed_point, linalg
from ckptscope.runtime.kernels.fixed_point import Multiplier, nearest
from ckptscope.runtime.ops.tflite.codes import activated, grid_in, grid_out

Linear: TypeAlias = Callable[[Array, Array], Array]
"""From an input and weights, both floats, to outputs with their channels last."""
_FLOAT32_WHOLE = 1 << 24
"""Up to here, float32 has every whole number."""


def by_rows(xp: ArrayModule) -> Linear:
    return lambda x, weights: linalg.matmul(xp, x, weights.T)


def weight_steps(ctx: OpContext, weights: Array, position: int, *, is_hybrid: bool = False) -> Array:
    """As float32. Old converters wrote a hybrid op's signed weights as uint8."""
    if is_hybrid and weights.dtype == np.uint8:
        return weights.astype(np.int8).astype(np.float32)
    steps, zero = weights.astype(np.float32), 0 if is_hybrid else grid_in(ctx, position).zero
    return steps - zero if zero else steps


def exact(linear: Linear, steps: Array, weights: Array, depth: int, *, is_wide: bool = False) -> Array:
    """Sums of `depth` products of whole numbers, as floats. BLAS has no integers."""
    most = float(abs(weights).max()) if weights.size and not is_wide else _FLOAT32_WHOLE
    dtype = np.float32 if 255 * most * depth < _FLOAT32_WHOLE else np.float64
    return linear(steps.astype(dtype, copy=False), weights.astype(dtype, copy=False))


def quantized_rows(
    xp: ArrayModule, x: Array, axes: tuple[int, ...], *, asymmetric: bool
) -> tuple[Array, Array]:
    """Steps from zero and their size, as floats. The values along `axes` share a size."""
    if not asymmetric:
        reach = abs(x).max(axis=axes, keepdims=True)
        reach = xp.where(reach == 0, xp.ones_like(reach), reach)
        return nearest(x * (127 / reach)).clip(-127, 127).astype(np.float32), reach / 127
    low = xp.minimum(x.min(axis=axes, keepdims=True), 0).astype(np.float64)
    high = xp.maximum(x.max(axis=axes, keepdims=True), 0).astype(np.float64)
    scale = xp.where(high == low, xp.ones_like(low), (high - low) / 255)
    is_from_low = 128 + abs(low / scale) < 127 + abs(high / scale)
    zero = nearest(xp.where(is_from_low, -128 - low / scale, 127 - high / scale)).clip(-128, 127)
    scale, zero = scale.astype(np.float32), zero.astype(np.float32)
    return nearest(zero + x * (1 / scale)).clip(-128, 127).astype(np.float32) - zero, scale


def real_product(
    ctx: OpContext,
    linear: Linear,
    x: Array,
    weights: Array,
    position: int,
    *,
    asymmetric: bool,
    axes: tuple[int, ...] = (-1,),
) -> Array:
    """Of a float input. `position` is that of the weights among the node's inputs."""
    if ctx.input_type(position).quantization is None or not x.size:
        return linear(x, weights.astype(x.dtype, copy=False))
    steps, sizes = quantized_rows(ctx.xp, x, axes, asymmetric=asymmetric)
    scales = ctx.xp.asarray(grid_in(ctx, position).scales)
    sums = exact(linear, steps, weight_steps(ctx, weights, position, is_hybrid=True), weights.size)
    return sums.astype(np.float32) * (sizes * scales)


def apply_weights(
    ctx: OpContext,
    linear: Linear,
    x: Array,
    weights: Array,
    bias: Array | None,
    *,
    depth: int,
    activation: str,
    input_at: int = 0,
    rounds_once: bool = False,
    **hybrid: Any,
) -> Array:
    """The weights are the node's second input. `depth` products make one output."""
    if not ctx.input_type(input_at).is_quantized:
        y = real_product(ctx, linear, x, weights, 1, **hybrid)
        return activated(ctx, y if bias is None else y + bias, activation)
    ours, out = grid_in(ctx, input_at), grid_out(ctx)
    steps = x.astype(np.float32) - ours.zero
    sums = exact(linear, steps, weight_steps(ctx, weights, 1), depth, is_wide=ours.is_wide).astype(np.int64)
    sums = sums if bias is None else sums + bias
    factor = ours.scale * grid_in(ctx, 1).scale / out.scale
    if rounds_once:
        return out.codes(nearest(sums * ctx.xp.asarray(factor)), activation)
    if ours.dtype == np.uint8:  # The older kernels multiply the two scales in float32.
        factor = ours.scales * grid_in(ctx, 1).scales / out.scale
    is_long = ours.is_wide and (bias is None or bias.dtype == np.int64)
    rescale = fixed_point.rescale_wide if is_long else fixed_point.rescale
    return out.codes(rescale(sums, Multiplier.of(factor).on(ctx.xp)), activation)
