"""Activations, softmax and biases, with their gradients."""

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations
from ckptscope.runtime.kernels.activations import SELU_ALPHA, SELU_SCALE
from ckptscope.runtime.kernels.axes import check_same_shape
from ckptscope.runtime.kernels.normalization import other_axes, per_channel, trailing_axes
from ckptscope.runtime.kernels.reductions import reduce_sum
from ckptscope.runtime.ops.direct import unary
from ckptscope.runtime.ops.tensorflow.windows import DataFormat, channel_axis
from ckptscope.runtime.registry import tf_op

tf_op("Relu")(unary(activations.relu))
tf_op("Elu")(unary(activations.elu))
tf_op("Selu")(unary(activations.selu))
tf_op("Sigmoid")(unary(activations.sigmoid))
tf_op("Softplus")(unary(activations.softplus))
tf_op("Softsign")(unary(activations.softsign))


@tf_op("ReluGrad")
def relu_grad(ctx: OpContext, gradient: Array, x: Array) -> Array:
    return _times(gradient, x > 0)


@tf_op("Relu6")
def relu6(ctx: OpContext, x: Array) -> Array:
    return ctx.xp.clip(x, 0, 6)


@tf_op("Relu6Grad")
def relu6_grad(ctx: OpContext, gradient: Array, x: Array) -> Array:
    return _times(gradient, (x > 0) & (x < 6))


@tf_op("LeakyRelu")
def leaky_relu(ctx: OpContext, x: Array, *, alpha: float = 0.2) -> Array:
    return activations.leaky_relu(ctx.xp, x, alpha)


@tf_op("LeakyReluGrad")
def leaky_relu_grad(ctx: OpContext, gradient: Array, x: Array, *, alpha: float = 0.2) -> Array:
    return _times(gradient, ctx.xp.where(x > 0, ctx.xp.ones((), x.dtype), alpha))


@tf_op("EluGrad")
def elu_grad(ctx: OpContext, gradient: Array, y: Array) -> Array:
    return _times(gradient, ctx.xp.where(y < 0, y + 1, 1))


@tf_op("SeluGrad")
def selu_grad(ctx: OpContext, gradient: Array, y: Array) -> Array:
    return _times(gradient, ctx.xp.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE))


@tf_op("SoftplusGrad")
def softplus_grad(ctx: OpContext, gradient: Array, x: Array) -> Array:
    return _times(gradient, activations.sigmoid(ctx.xp, x))


@tf_op("SoftsignGrad")
def softsign_grad(ctx: OpContext, gradient: Array, x: Array) -> Array:
    return _times(gradient, (1 + ctx.xp.abs(x)) ** -2)


@tf_op("SigmoidGrad")
def sigmoid_grad(ctx: OpContext, y: Array, gradient: Array) -> Array:
    return _times(gradient, y * (1 - y))


@tf_op("TanhGrad")
def tanh_grad(ctx: OpContext, y: Array, gradient: Array) -> Array:
    return _times(gradient, 1 - y * y)


def _times(gradient: Array, derivative: Array) -> Array:
    check_same_shape(gradient, derivative)
    return gradient * derivative


@tf_op("Softmax")
def softmax(ctx: OpContext, logits: Array) -> Array:
    return activations.softmax(ctx.xp, logits, axes=trailing_axes(logits, -1))


@tf_op("LogSoftmax")
def log_softmax(ctx: OpContext, logits: Array) -> Array:
    return activations.log_softmax(ctx.xp, logits, axes=trailing_axes(logits, -1))


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(ctx: OpContext, x: Array, bias: Array, *, data_format: DataFormat = "NHWC") -> Array:
    return x + per_channel(bias, x, channel_axis(data_format), "bias")


@tf_op("BiasAddGrad")
def bias_add_grad(ctx: OpContext, gradient: Array, *, data_format: DataFormat = "NHWC") -> Array:
    return reduce_sum(ctx.xp, gradient, other_axes(gradient, channel_axis(data_format)), False)
