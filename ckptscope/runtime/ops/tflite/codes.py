"""What TFLite's adapters share: a tensor's scale and zero point, and an op's fused activation."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ckptscope.model import ValueType
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels.fixed_point import Multiplier, nearest, rescale

Clamp: TypeAlias = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6"]
Activation: TypeAlias = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]
BOUNDS: dict[str, tuple[float | None, float | None]] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


class Grid(NamedTuple):
    """The values that a quantized tensor can have."""

    scales: HostArray
    """As float32, in which TFLite works some factors out. One for all, with no axes, or one a channel."""
    zero: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, declared: ValueType) -> Grid:
        if declared.quantization is None or declared.dtype is None:
            raise OpError("an integer tensor of it has no scale")
        scales, zeros = np.array(declared.quantization.scales, np.float32), declared.quantization.zero_points
        if len({*zeros}) > 1:
            raise OpError("a zero point for each channel is not supported")
        one = scales.reshape(()) if scales.size == 1 else scales
        return cls(one, int(zeros[0]) if zeros else 0, declared.dtype.to_numpy())

    @property
    def scale(self) -> HostArray:
        """As float64."""
        return self.scales.astype(np.float64)

    @property
    def is_wide(self) -> bool:
        return self.dtype.itemsize > 1

    def steps(self, codes: Array) -> Array:
        """From zero."""
        return codes.astype(np.int64) - self.zero

    def codes(self, steps: Array, activation: str = "NONE") -> Array:
        limits, (low, high) = np.iinfo(self.dtype), BOUNDS[activation]
        low = limits.min if low is None else max(limits.min, self._code(low))
        high = limits.max if high is None else min(limits.max, self._code(high))
        return (steps + self.zero).clip(low, high).astype(self.dtype)

    def _code(self, real: float) -> int:
        return self.zero + int(nearest(np.float32(real) / self.scales))


def grid_in(ctx: OpContext, position: int = 0) -> Grid:
    return Grid.of(ctx.input_type(position))


def grid_out(ctx: OpContext, position: int = 0) -> Grid:
    return Grid.of(ctx.output_type(position))


def is_coded(ctx: OpContext, position: int = 0) -> bool:
    return ctx.input_type(position).is_quantized


def scaled(ctx: OpContext, steps: Array, factor: Array) -> Array:
    return rescale(steps, Multiplier.of(factor).on(ctx.xp))


def activated(ctx: OpContext, x: Array, activation: str) -> Array:
    """Of values that are not quantized."""
    if activation == "TANH":
        return ctx.xp.tanh(x)
    low, high = BOUNDS[activation]
    return x if low is None else ctx.xp.maximum(x, low) if high is None else x.clip(low, high)
