"""Pooling and its gradients. The window covers every axis, so the data format changes nothing."""

import math

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import pooling
from ckptscope.runtime.kernels.axes import check_same_shape
from ckptscope.runtime.kernels.windows import Shape, Window, count_positions
from ckptscope.runtime.ops.tensorflow.windows import Padding, tf_window
from ckptscope.runtime.registry import tf_op

_FORMAT = ("data_format",)
_WINDOW = ("ksize", "strides")


@tf_op("MaxPool", "MaxPool3D", ignore=_FORMAT)
def max_pool(
    ctx: OpContext, x: Array, *, ksize: Shape, strides: Shape, padding: Padding, explicit_paddings: Shape = ()
) -> Array:
    return pooling.max_pool(ctx.xp, x, tf_window(x.shape, ksize, strides, padding, explicit_paddings))


@tf_op("MaxPoolV2", ignore=_FORMAT, host=_WINDOW)
def max_pool_v2(ctx: OpContext, x: Array, ksize: HostArray, strides: HostArray, *, padding: Padding) -> Array:
    return max_pool(ctx, x, ksize=ksize.tolist(), strides=strides.tolist(), padding=padding)


@tf_op("MaxPoolWithArgmax")
def max_pool_with_argmax(
    ctx: OpContext,
    x: Array,
    *,
    ksize: Shape,
    strides: Shape,
    padding: Padding,
    Targmax: DType | None = None,
    include_batch_in_index: bool = False,
) -> tuple[Array, Array]:
    window = tf_window(x.shape, ksize, strides, padding)
    y = pooling.max_pool(ctx.xp, x, window)
    indices = pooling.locate_maxima(ctx.xp, x, y, window)
    if not include_batch_in_index:
        indices %= math.prod(x.shape[1:])
    return y, indices.astype(np.int64 if Targmax is None else Targmax.to_numpy())


@tf_op("MaxPoolGrad", ignore=_FORMAT)
def max_pool_grad(
    ctx: OpContext,
    x: Array,
    y: Array,
    gradient: Array,
    *,
    ksize: Shape,
    strides: Shape,
    padding: Padding,
    explicit_paddings: Shape = (),
) -> Array:
    window = tf_window(x.shape, ksize, strides, padding, explicit_paddings)
    _check_pooled(gradient, x.shape, window)
    return pooling.max_pool_gradient(ctx.xp, gradient, _argmax(ctx, x, window), x.shape)


@tf_op("MaxPoolGradV2", "MaxPoolGradGradV2", ignore=_FORMAT, host=_WINDOW)
def max_pool_grad_v2(
    ctx: OpContext,
    x: Array,
    y: Array,
    gradient: Array,
    ksize: HostArray,
    strides: HostArray,
    *,
    padding: Padding,
) -> Array:
    first_version = max_pool_grad if ctx.node.op == "MaxPoolGradV2" else max_pool_grad_grad
    return first_version(ctx, x, y, gradient, ksize=ksize.tolist(), strides=strides.tolist(), padding=padding)


@tf_op("MaxPool3DGrad", ignore=(*_FORMAT, "TInput"))
def max_pool_3d_grad(
    ctx: OpContext, x: Array, y: Array, gradient: Array, *, ksize: Shape, strides: Shape, padding: Padding
) -> Array:
    """Unlike the op for images, TensorFlow's kernel gives the gradient to all cells that tie."""
    window = tf_window(x.shape, ksize, strides, padding)
    _check_pooled(gradient, x.shape, window)
    return pooling.max_pool_gradient_with_ties(ctx.xp, gradient, x, window, tolerance=1e-5)


@tf_op("MaxPoolGradWithArgmax", ignore=("Targmax",))
def max_pool_grad_with_argmax(
    ctx: OpContext,
    x: Array,
    gradient: Array,
    indices: Array,
    *,
    ksize: Shape,
    strides: Shape,
    padding: Padding,
    include_batch_in_index: bool = False,
) -> Array:
    window = tf_window(x.shape, ksize, strides, padding)
    _check_pooled(gradient, x.shape, window)
    _check_pooled(indices, x.shape, window)
    if not include_batch_in_index:
        indices = indices + ctx.xp.arange(len(x)).reshape(-1, 1, 1, 1) * math.prod(x.shape[1:])
    if ((indices < 0) | (indices >= x.size)).any():
        raise OpError("an index is out of range")
    return pooling.max_pool_gradient(ctx.xp, gradient, indices, x.shape)


@tf_op("MaxPoolGradGrad", "MaxPool3DGradGrad", ignore=_FORMAT)
def max_pool_grad_grad(
    ctx: OpContext, x: Array, y: Array, gradient: Array, *, ksize: Shape, strides: Shape, padding: Padding
) -> Array:
    check_same_shape(x, gradient)
    return gradient.ravel()[_argmax(ctx, x, tf_window(x.shape, ksize, strides, padding))]


@tf_op("AvgPool", "AvgPool3D", ignore=_FORMAT)
def average_pool(ctx: OpContext, x: Array, *, ksize: Shape, strides: Shape, padding: Padding) -> Array:
    return pooling.average_pool(ctx.xp, x, tf_window(x.shape, ksize, strides, padding))


@tf_op("AvgPoolGrad", "AvgPool3DGrad", ignore=_FORMAT, host=("sizes",))
def average_pool_grad(
    ctx: OpContext, sizes: HostArray, gradient: Array, *, ksize: Shape, strides: Shape, padding: Padding
) -> Array:
    shape = tuple(sizes.tolist())
    window = tf_window(shape, ksize, strides, padding)
    _check_pooled(gradient, shape, window)
    return pooling.average_pool_gradient(ctx.xp, gradient, window, shape)


def _argmax(ctx: OpContext, x: Array, window: Window) -> Array:
    return pooling.locate_maxima(ctx.xp, x, pooling.max_pool(ctx.xp, x, window), window)


def _check_pooled(values: Array, shape: Shape, window: Window) -> None:
    if values.shape != (pooled := count_positions(window, shape)):
        raise OpError(f"expected the pooled shape {list(pooled)}, found {list(values.shape)}")
