"""Activations, softmax and dropout."""

import math
from typing import Literal

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations
from ckptscope.runtime.kernels.normalization import trailing_axes
from ckptscope.runtime.ops.direct import unary
from ckptscope.runtime.registry import onnx_op

onnx_op("Relu")(unary(activations.relu))
onnx_op("Sigmoid")(unary(activations.sigmoid))
onnx_op("Softplus")(unary(activations.softplus))
onnx_op("Softsign")(unary(activations.softsign))


@onnx_op("LeakyRelu")
def leaky_relu(ctx: OpContext, x: Array, *, alpha: float = 0.01) -> Array:
    return activations.leaky_relu(ctx.xp, x, alpha)


@onnx_op("PRelu")
def parametric_relu_v1(ctx: OpContext, x: Array, slope: Array) -> Array:
    """A vector of slopes is for the channels."""
    return parametric_relu(ctx, x, slope.reshape(-1, *[1] * (x.ndim - 2)) if slope.ndim == 1 else slope)


@onnx_op("PRelu", since=7)
def parametric_relu(ctx: OpContext, x: Array, slope: Array) -> Array:
    return activations.leaky_relu(ctx.xp, x, slope)


@onnx_op("ThresholdedRelu")
def thresholded_relu(ctx: OpContext, x: Array, *, alpha: float = 1.0) -> Array:
    return ctx.xp.where(x > alpha, x, 0)


@onnx_op("Elu")
def elu(ctx: OpContext, x: Array, *, alpha: float = 1.0) -> Array:
    return activations.elu(ctx.xp, x, alpha)


@onnx_op("Selu", since=6)
def selu(
    ctx: OpContext, x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    return gamma * activations.elu(ctx.xp, x, alpha)


@onnx_op("Celu", since=12)
def celu(ctx: OpContext, x: Array, *, alpha: float = 1.0) -> Array:
    return ctx.xp.maximum(x, 0) + ctx.xp.minimum(alpha * ctx.xp.expm1(x / alpha), 0)


@onnx_op("HardSigmoid")
def hard_sigmoid(ctx: OpContext, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return activations.hard_sigmoid(ctx.xp, x, alpha, beta)


@onnx_op("HardSwish", since=14)
def hard_swish(ctx: OpContext, x: Array) -> Array:
    return x * activations.hard_sigmoid(ctx.xp, x, 1 / 6, 0.5)


@onnx_op("Swish", since=24)
def swish(ctx: OpContext, x: Array, *, alpha: float = 1.0) -> Array:
    return activations.swish(ctx.xp, x, alpha)


@onnx_op("Mish", since=18)
def mish(ctx: OpContext, x: Array) -> Array:
    return activations.mish(ctx.xp, x)


@onnx_op("Gelu", since=20)
def gelu(ctx: OpContext, x: Array, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    return activations.gelu(ctx.xp, x, approximate=approximate == "tanh")


@onnx_op("Shrink", since=9)
def shrink(ctx: OpContext, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return ctx.xp.where(x < -lambd, x + bias, ctx.xp.where(x > lambd, x - bias, 0)).astype(x.dtype)


# Before opset 13, these three ops work on `axis` and every axis after it.
@onnx_op("Softmax")
def softmax_v1(ctx: OpContext, x: Array, *, axis: int = 1) -> Array:
    return activations.softmax(ctx.xp, x, axes=trailing_axes(x, axis))


@onnx_op("LogSoftmax")
def log_softmax_v1(ctx: OpContext, x: Array, *, axis: int = 1) -> Array:
    return activations.log_softmax(ctx.xp, x, axes=trailing_axes(x, axis))


@onnx_op("Hardmax")
def hardmax_v1(ctx: OpContext, x: Array, *, axis: int = 1) -> Array:
    first = trailing_axes(x, axis)[0]
    return hardmax(ctx, x.reshape(*x.shape[:first], math.prod(x.shape[first:]))).reshape(x.shape)


@onnx_op("Softmax", since=13)
def softmax(ctx: OpContext, x: Array, *, axis: int = -1) -> Array:
    return activations.softmax(ctx.xp, x, axes=trailing_axes(x, axis)[:1])


@onnx_op("LogSoftmax", since=13)
def log_softmax(ctx: OpContext, x: Array, *, axis: int = -1) -> Array:
    return activations.log_softmax(ctx.xp, x, axes=trailing_axes(x, axis)[:1])


@onnx_op("Hardmax", since=13)
def hardmax(ctx: OpContext, x: Array, *, axis: int = -1) -> Array:
    later = trailing_axes(x, axis)[1:]
    if not x.size:
        return x
    indices = ctx.xp.arange(x.shape[axis]).reshape(-1, *[1] * len(later))
    return (indices == x.argmax(axis=axis, keepdims=True)).astype(x.dtype)


@onnx_op("Dropout", ignore=("ratio", "is_test"))
def dropout_v7(ctx: OpContext, x: Array) -> tuple[Array, Array | None]:
    """Before opset 12 there is no way to ask for training, so nothing is dropped."""
    return x, ctx.xp.ones_like(x) if ctx.wants(1) else None


@onnx_op("Dropout", since=10, ignore=("ratio",))
def dropout_v10(ctx: OpContext, x: Array) -> tuple[Array, Array | None]:
    return dropout(ctx, x)


@onnx_op("Dropout", since=12, host=("ratio", "training_mode"))
def dropout(
    ctx: OpContext,
    x: Array,
    ratio: HostArray | None = None,
    training_mode: HostArray | None = None,
    *,
    seed: int | None = None,
) -> tuple[Array, Array | None]:
    if training_mode is None or not training_mode.item():
        return x, ctx.xp.ones(x.shape, bool) if ctx.wants(1) else None
    share = 0.5 if ratio is None else float(ratio.item())
    if not 0 <= share < 1:
        raise OpError(f"the ratio must be at least 0 and less than 1, not {share}")
    # RandomState is the generator of the standard's own examples.
    rng = ctx.state.rng if seed is None else ctx.cache.setdefault("rng", np.random.RandomState(seed % 2**32))
    mask = ctx.xp.asarray(rng.uniform(size=x.shape) >= share)
    return x * mask * (1 / (1 - share)), mask
