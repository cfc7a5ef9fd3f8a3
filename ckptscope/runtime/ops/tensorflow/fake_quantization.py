"""Rounding floats to a quantized grid, as quantization-aware training does, and unpacking stored weights."""

from typing import Any, Literal, NamedTuple

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.normalization import other_axes, per_channel
from ckptscope.runtime.registry import tf_op


class _Grid(NamedTuple):
    """A range, moved a little so that 0 is one of its steps."""

    low: Array
    high: Array
    step: Array
    inverse_step: Array

    def round(self, xp: ArrayModule, x: Array) -> Array:
        steps = (xp.clip(x, self.low, self.high) - self.low) * self.inverse_step
        return xp.floor(steps + 0.5) * self.step + self.low


def _grid(xp: ArrayModule, low: Array, high: Array, bits: int, narrow_range: bool) -> _Grid:
    if not 2 <= bits <= 16:
        raise OpError(f"num_bits must be from 2 to 16, not {bits}")
    first, last = int(narrow_range), 2**bits - 1
    step = (high - low) / (last - first)
    zero = xp.floor(xp.clip(first - low / step, first, last) + 0.5)
    return _Grid((first - zero) * step, (last - zero) * step, step, (last - first) / (high - low))


def _fixed_grid(xp: ArrayModule, low: float, high: float, bits: int, narrow_range: bool) -> _Grid:
    if low >= high:
        raise OpError(f"min must be less than max, but they are {low} and {high}")
    return _grid(xp, xp.full((), low, np.float32), xp.full((), high, np.float32), bits, narrow_range)


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quantize_fixed(
    ctx: OpContext,
    x: Array,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Array:
    return _fixed_grid(ctx.xp, min, max, num_bits, narrow_range).round(ctx.xp, x)


@tf_op("FakeQuantWithMinMaxArgsGradient")
def fake_quantize_fixed_grad(
    ctx: OpContext,
    gradient: Array,
    x: Array,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Array:
    grid = _fixed_grid(ctx.xp, min, max, num_bits, narrow_range)
    return gradient * ((x >= grid.low) & (x <= grid.high))


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    ctx: OpContext, x: Array, low: Array, high: Array, *, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    """A range of 0 to 0, which is how the variables often start, gives zeros."""
    _check_range(x, low, high, -1 if "PerChannel" in ctx.node.op else None)
    y = _grid(ctx.xp, low, high, num_bits, narrow_range).round(ctx.xp, x)
    return ctx.xp.where((low == 0) & (high == 0), 0, y)


@tf_op("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quantize_grad(
    ctx: OpContext,
    gradient: Array,
    x: Array,
    low: Array,
    high: Array,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> tuple[Array, Array, Array]:
    """What is clipped goes to the range's ends instead of to `x`."""
    _check_range(x, low, high, -1 if "PerChannel" in ctx.node.op else None)
    grid = _grid(ctx.xp, low, high, num_bits, narrow_range)
    below, above = x < grid.low, x > grid.high  # For a range of 0 to 0 the grid is NaN: nothing is clipped.
    axes = other_axes(x, -1) if low.ndim else None
    return gradient * ~(below | above), (gradient * below).sum(axis=axes), (gradient * above).sum(axis=axes)


def _check_range(x: Array, low: Array, high: Array, axis: int | None) -> tuple[Array, Array]:
    """The ends of a range, shaped to be broadcast: one value, or one for each index of `axis`."""
    if axis is not None:
        return per_channel(low, x, axis, "minimum"), per_channel(high, x, axis, "maximum")
    if low.size != 1 or high.size != 1:
        raise OpError("the minimum and the maximum must be one value each")
    return low.reshape(()), high.reshape(())


@tf_op("Dequantize", widen=False)
def dequantize(
    ctx: OpContext,
    x: Array,
    low: Array,
    high: Array,
    *,
    mode: Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"] = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType | None = None,
) -> Array:
    xp, limits = ctx.xp, np.iinfo(x.dtype)
    low, high = _check_range(x, low, high, None if axis == -1 else axis)
    values = x.astype(np.float32)
    if mode == "SCALED":
        step = (
            xp.maximum(low / (limits.min + narrow_range), high / limits.max)
            if limits.min
            else high / limits.max
        )
        y = values * step
    else:
        step = (high - low) / (limits.max - limits.min)
        if mode == "MIN_FIRST":  # The minimum is itself rounded to a step.
            low = xp.where(step == 0, low, xp.copysign(xp.floor(xp.abs(low / step) + 0.5), low) * step)
        y = (values - limits.min) * step + low
    return y if dtype is None or dtype.name == "float32" else ctx.host(y).astype(dtype.to_numpy())


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    ctx: OpContext,
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: Literal["HALF_TO_EVEN", "HALF_UP"] = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    """The grid is symmetric about 0, and as fine as it can be while it holds both ends of the range."""
    xp = ctx.xp
    if range_given:
        low, high = _check_range(x, low, high, None if axis == -1 else axis)
        if (low > high).any():
            raise OpError("the minimum is greater than the maximum")
    else:
        axes = None if axis == -1 else other_axes(x, axis)
        low, high = x.min(axis=axes, keepdims=True), x.max(axis=axes, keepdims=True)
    first = narrow_range - 2.0 ** (num_bits - 1) if signed_input else 0.0
    last = 2.0 ** (num_bits - signed_input) - 1
    largest = float(np.finfo(x.dtype).max)
    by_low = xp.where(first * low > 0, first / low, largest)
    by_high = xp.where(last * high > 0, last / high, largest)
    low_binds = by_low < by_high
    scale, step = xp.minimum(by_low, by_high), xp.where(low_binds, low / first, high / last)
    if range_given:
        x = xp.clip(x, xp.where(low_binds, low, first * step), xp.where(low_binds, last * step, high))
    return (xp.rint(x * scale) if round_mode == "HALF_TO_EVEN" else xp.floor(x * scale + 0.5)) * step


@tf_op("QuantizeAndDequantizeV3", host=("bits",), accepts=("signed_input", "narrow_range", "axis"))
def quantize_and_dequantize_v3(
    ctx: OpContext, x: Array, low: Array, high: Array, bits: Array, *, range_given: bool = True, **others: Any
) -> Array:
    return quantize_and_dequantize(ctx, x, low, high, num_bits=bits.item(), range_given=range_given, **others)
