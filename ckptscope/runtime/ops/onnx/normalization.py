"""Normalizations."""

import math
from typing import Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import normalization
from ckptscope.runtime.kernels.normalization import per_channel
from ckptscope.runtime.registry import onnx_op

_StashType: TypeAlias = Literal[1, 11]
"""The type of the statistics: float32 or float64. A float64 input is computed in float64 for both."""
_STASH_TYPES = {1: np.float32, 11: np.float64}


@onnx_op("BatchNormalization", ignore=("is_test",))
def batch_norm_v7(
    ctx: OpContext,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
) -> tuple[Array, ...]:
    """Before opset 14, a node is in training mode if it has more than one output."""
    parameters = [scale, bias, mean, variance]
    shape = x.shape
    if not spatial:  # Every cell of an image has statistics of its own.
        x = x.reshape(len(x), math.prod(shape[1:]))
        parameters = [parameter.ravel() for parameter in parameters]
    training = any(ctx.node.outputs[1:])
    y, *statistics = batch_norm(
        ctx, x, *parameters, epsilon=epsilon, momentum=momentum, training_mode=training
    )
    return y.reshape(shape), *(statistic.reshape(mean.shape) for statistic in statistics)


@onnx_op("BatchNormalization", since=14, widen=False)
def batch_norm(
    ctx: OpContext,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    """The statistics have a type of their own, which is why this op widens its inputs itself."""
    data = _widened(x if x.ndim > 1 else x[:, None])
    named = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    gain, shift, *stored = (per_channel(_widened(values), data, 1, name) for name, values in named.items())
    used = normalization.moments(ctx.xp, data, normalization.other_axes(data, 1)) if training_mode else stored
    y = normalization.batch_norm(ctx.xp, data, used[0], used[1], gain, shift, epsilon)
    y = y.reshape(x.shape).astype(x.dtype, copy=False)
    if not training_mode:
        return (y,)
    running = [old * momentum + new * (1 - momentum) for old, new in zip(stored, used, strict=True)]
    # The last two exist before opset 14 only. Runtimes save the inverse standard deviation as "variance".
    statistics = (*running, used[0], 1 / ctx.xp.sqrt(used[1] + epsilon))
    return y, *(statistic.ravel().astype(mean.dtype) for statistic in statistics)


def _widened(x: Array) -> Array:
    return x.astype(np.float32) if x.itemsize < 4 else x


def _stashed(x: Array, stash_type: _StashType) -> Array:
    return x.astype(np.promote_types(_widened(x[:0]).dtype, _STASH_TYPES[stash_type]), copy=False)


@onnx_op("LayerNormalization", wide_outputs=(1, 2))
def layer_norm(
    ctx: OpContext,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: _StashType = 1,
) -> tuple[Array, ...]:
    """Standard since opset 17. onnxruntime's optimizer writes it into older models as well."""
    y, *statistics = normalization.layer_norm(
        ctx.xp, _stashed(x, stash_type), scale, bias, axis=axis, epsilon=epsilon
    )
    return y.astype(x.dtype, copy=False), *(
        s.astype(_STASH_TYPES[stash_type], copy=False) for s in statistics
    )


@onnx_op("RMSNormalization", since=23, widen=False)
def rms_norm(
    ctx: OpContext,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: _StashType = 1,
) -> Array:
    """The result has the scale's type, not the input's."""
    y, _ = normalization.rms_norm(
        ctx.xp, _stashed(x, stash_type), _widened(scale), axis=axis, epsilon=epsilon
    )
    return y.astype(scale.dtype, copy=False)


@onnx_op("InstanceNormalization", since=6)
def instance_norm(ctx: OpContext, x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    if x.ndim < 3:
        raise OpError("the input must have at least 3 axes")
    return normalization.group_norm(ctx.xp, x, scale, bias, groups=x.shape[1], epsilon=epsilon)


@onnx_op("GroupNormalization", since=18)
def group_norm_v18(
    ctx: OpContext, x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5
) -> Array:
    """Before opset 21, the scale and the bias have a value for each group, not for each channel."""
    scale, bias = (values.repeat(x.shape[1] // num_groups) for values in (scale, bias))
    return normalization.group_norm(ctx.xp, x, scale, bias, groups=num_groups, epsilon=epsilon)


@onnx_op("GroupNormalization", since=21)
def group_norm(
    ctx: OpContext,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: _StashType = 1,
) -> Array:
    y = normalization.group_norm(
        ctx.xp, _stashed(x, stash_type), scale, bias, groups=num_groups, epsilon=epsilon
    )
    return y.astype(x.dtype, copy=False)


@onnx_op("MeanVarianceNormalization", since=9)
def mean_variance_norm(
    ctx: OpContext, x: Array, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    mean, variance = normalization.moments(ctx.xp, x, axes or tuple(range(x.ndim)))
    return (x - mean) / (ctx.xp.sqrt(variance) + epsilon)


@onnx_op("LpNormalization")
def lp_norm(ctx: OpContext, x: Array, *, axis: int = -1, p: Literal[1, 2] = 2) -> Array:
    norm = (ctx.xp.abs(x) ** p).sum(axis=axis, keepdims=True) ** (1 / p)
    return ctx.xp.where(norm == 0, 0, x / norm)


@onnx_op("LRN")
def local_response_norm(
    ctx: OpContext, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    return normalization.local_response_norm(
        ctx.xp, x, axis=1, size=size, bias=bias, alpha=alpha / size, beta=beta
    )
