"""Activation functions. All of them pass NaN on, and stay finite for large inputs."""

import math

from ckptscope.runtime.arrays import Array, ArrayModule
from ckptscope.runtime.kernels.fusion import can_fuse, fused
from ckptscope.runtime.kernels.special import erf

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def relu(xp: ArrayModule, x: Array, *, out: Array | None = None) -> Array:
    # With a number as its bound, numpy's `clip` is three times as fast as its `maximum`.
    if out is not None:
        return xp.clip(x, 0, math.inf, out=out)
    return xp.clip(x, 0, math.inf) if x.dtype.kind == "f" else xp.maximum(x, 0)


def leaky_relu(xp: ArrayModule, x: Array, slope: Array | float) -> Array:
    if isinstance(slope, float) and 0 < slope <= 1:
        return xp.maximum(x, x * slope)  # Several times as fast as `where`.
    return xp.where(x < 0, x * slope, x)


def elu(xp: ArrayModule, x: Array, alpha: float = 1.0) -> Array:
    return xp.maximum(x, 0) + alpha * xp.expm1(xp.minimum(x, 0))


def sigmoid(xp: ArrayModule, x: Array) -> Array:
    if can_fuse(xp, x):
        return fused(xp, "1 / (1 + exp(-x))", x=x)
    y = xp.exp(-x)
    y += 1
    return 1 / y  # Where exp overflows, this is 0, as it should be.


def hard_sigmoid(xp: ArrayModule, x: Array, alpha: float, beta: float) -> Array:
    return xp.clip(x * alpha + beta, 0, 1)


def swish(xp: ArrayModule, x: Array, alpha: float = 1.0) -> Array:
    return x * sigmoid(xp, x if alpha == 1 else x * alpha)


def softplus(xp: ArrayModule, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


def softsign(xp: ArrayModule, x: Array) -> Array:
    return x / (1 + xp.abs(x))


def gelu(xp: ArrayModule, x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is faster.
        return x * sigmoid(xp, x * (scale + scale * 0.044715 * x * x))
    if can_fuse(xp, x):
        return fused(xp, "(erf(x * sqrt(T(0.5))) + 1) * T(0.5) * x", x=x)
    y = erf(xp, x * math.sqrt(0.5))
    y += 1
    y *= 0.5
    y *= x
    return y


def softmax(xp: ArrayModule, x: Array, *, axes: tuple[int, ...]) -> Array:
    if can_fuse(xp, x) and x.size:
        y = fused(xp, "exp(x - peak)", x=x, peak=x.max(axis=axes, keepdims=True))
    else:
        y = _below_maximum(x, axes)
        xp.exp(y, out=y)
    y /= y.sum(axis=axes, keepdims=True)
    return y


def log_softmax(xp: ArrayModule, x: Array, *, axes: tuple[int, ...]) -> Array:
    y = _below_maximum(x, axes)
    # Leaving the maximum's own 1 out of the sum keeps a result near 0, a confident answer, accurate.
    peaks = y == 0
    others = (xp.exp(y) - peaks).sum(axis=axes, keepdims=True)
    y -= xp.log1p(others + (peaks.sum(axis=axes, keepdims=True) - 1).astype(y.dtype))
    return y


def _below_maximum(x: Array, axes: tuple[int, ...]) -> Array:
    """A new array, shifted so that exp cannot overflow."""
    return x - x.max(axis=axes, keepdims=True) if x.size else x.copy()


def selu(xp: ArrayModule, x: Array) -> Array:
    return SELU_SCALE * elu(xp, x, SELU_ALPHA)


def mish(xp: ArrayModule, x: Array) -> Array:
    return x * xp.tanh(softplus(xp, x))
