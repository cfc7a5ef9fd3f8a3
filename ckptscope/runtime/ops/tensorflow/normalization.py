"""Batch and local response normalization, with their gradients."""

import math

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import normalization
from ckptscope.runtime.kernels.axes import check_same_shape
from ckptscope.runtime.kernels.normalization import other_axes, per_channel
from ckptscope.runtime.ops.tensorflow.windows import DataFormat, channel_axis
from ckptscope.runtime.registry import tf_op


@tf_op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", ignore=("U",), wide_outputs=(1, 2, 3, 4, 5))
def fused_batch_norm(
    ctx: OpContext,
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: DataFormat = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    """The result, the new running statistics, and three values that only the gradient op reads."""
    axis = channel_axis(data_format)
    if is_training:
        used = normalization.moments(ctx.xp, x, other_axes(x, axis))
        count = math.prod(x.shape[other] for other in other_axes(x, axis))
        # The batch is normalized by its biased variance, but the unbiased one is reported.
        running = [used[0].ravel(), used[1].ravel() * (count / max(count - 1, 1))]
        if (factor := exponential_avg_factor) != 1:
            stored = (values.ravel() for values in _per_channel(x, axis, mean=mean, variance=variance))
            running = [(1 - factor) * old + factor * new for old, new in zip(stored, running, strict=True)]
    else:
        used = per_channel(mean, x, axis, "mean"), per_channel(variance, x, axis, "variance")
        running = [mean, variance]
    scale, offset = _per_channel(x, axis, scale=scale, offset=offset)
    y = normalization.batch_norm(ctx.xp, x, *used, scale, offset, epsilon)
    return y, *running, used[0].ravel(), used[1].ravel(), ctx.xp.zeros((), scale.dtype)


@tf_op(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    ignore=("U",),
    wide_outputs=(1, 2, 3, 4),
)
def fused_batch_norm_grad(
    ctx: OpContext,
    gradient: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    reserved: Array | None = None,
    *,
    epsilon: float = 1e-4,
    data_format: DataFormat = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    check_same_shape(gradient, x)
    axis = channel_axis(data_format)
    scale, mean, variance = _per_channel(x, axis, scale=scale, mean=mean, variance=variance)
    of_x, of_scale, of_offset = normalization.batch_norm_gradients(
        ctx.xp, gradient, x - mean, variance, scale, epsilon, axes=other_axes(x, axis), training=is_training
    )
    unused = ctx.xp.zeros(0, scale.dtype)
    return of_x, of_scale.ravel(), of_offset.ravel(), unused, unused


@tf_op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    ctx: OpContext,
    x: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    gamma = gamma if scale_after_normalization else ctx.xp.ones_like(beta)
    mean, variance, gamma, beta = _per_channel(x, -1, mean=mean, variance=variance, gamma=gamma, beta=beta)
    return normalization.batch_norm(ctx.xp, x, mean, variance, gamma, beta, variance_epsilon)


@tf_op("BatchNormWithGlobalNormalizationGrad")
def global_batch_norm_grad(
    ctx: OpContext,
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    gradient: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> tuple[Array, ...]:
    """The gradients of the input, the mean, the variance, beta and gamma."""
    gamma = gamma if scale_after_normalization else ctx.xp.ones_like(mean)
    of_x, of_gamma, of_beta, *_ = fused_batch_norm_grad(
        ctx, gradient, x, gamma, mean, variance, epsilon=variance_epsilon, is_training=False
    )
    of_mean = -of_beta * gamma / ctx.xp.sqrt(variance + variance_epsilon)
    of_variance = -0.5 * of_gamma * gamma / (variance + variance_epsilon)
    return (
        of_x,
        of_mean,
        of_variance,
        of_beta,
        of_gamma if scale_after_normalization else ctx.xp.zeros_like(gamma),
    )


@tf_op("LRN")
def local_response_norm(
    ctx: OpContext,
    x: Array,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Array:
    return normalization.local_response_norm(
        ctx.xp, x, axis=-1, size=2 * depth_radius + 1, bias=bias, alpha=alpha, beta=beta
    )


@tf_op("LRNGrad")
def local_response_norm_grad(
    ctx: OpContext,
    gradient: Array,
    x: Array,
    y: Array,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Array:
    check_same_shape(gradient, x, y)
    return normalization.local_response_norm_gradient(
        ctx.xp, gradient, x, y, size=2 * depth_radius + 1, bias=bias, alpha=alpha, beta=beta
    )


def _per_channel(x: Array, axis: int, **vectors: Array) -> list[Array]:
    return [per_channel(values, x, axis, name) for name, values in vectors.items()]
