"""Normalizations. In training, a batch norm uses the batch's statistics, and updates no stored ones."""

from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import normalization
from ckptscope.runtime.kernels.normalization import per_channel
from ckptscope.runtime.registry import aten_op

_IDLE = ("momentum", "cudnn_enabled", "cudnn_enable")


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    y = y if weight is None else y * per_channel(weight, y, 1, "weight")
    return y if bias is None else y + per_channel(bias, y, 1, "bias")


@aten_op("batch_norm", "native_batch_norm", "instance_norm", ignore=_IDLE)
@aten_op(*(f"_native_batch_norm_legit{end}" for end in ("", "_no_training", "_functional")), ignore=_IDLE)
def batch_norm(
    ctx: OpContext,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    *,
    eps: float,
    training: bool = False,
    use_input_stats: bool = False,
) -> Array:
    xp, ones = ctx.xp, ctx.xp.ones(x.shape[1], x.dtype)
    if training or use_input_stats:
        mean, variance = normalization.moments(xp, x, (0,) * training + tuple(range(2, x.ndim)))
    else:
        mean, variance = (per_channel(each, x, 1, "statistic") for each in (running_mean, running_var))
    given = ones if weight is None else weight, 0 * ones if bias is None else bias
    gain, shift = (per_channel(each, x, 1, "weight") for each in given)
    return normalization.batch_norm(xp, x, mean, variance, gain, shift, eps)


@aten_op("layer_norm", "native_layer_norm", ignore=_IDLE)
def layer_norm(
    ctx: OpContext,
    x: Array,
    normalized_shape: tuple[int, ...],
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> tuple[Array, ...]:
    return normalization.layer_norm(ctx.xp, x, weight, bias, axis=-len(normalized_shape), epsilon=eps)


@aten_op("rms_norm", "_fused_rms_norm")
def rms_norm(
    ctx: OpContext,
    x: Array,
    normalized_shape: tuple[int, ...],
    weight: Array = None,
    eps: float | None = None,
) -> tuple[Array, ...]:
    gain = ctx.xp.ones((), x.dtype) if weight is None else weight
    epsilon = float(np.finfo(x.dtype).eps) if eps is None else eps
    return normalization.rms_norm(ctx.xp, x, gain, axis=-len(normalized_shape), epsilon=epsilon)


@aten_op("group_norm", "native_group_norm", ignore=(*_IDLE, "N", "C", "HxW"))
def group_norm(
    ctx: OpContext,
    x: Array,
    num_groups: int = 0,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
    *,
    group: int = 0,
) -> tuple[Array, ...]:
    grouped = x.reshape(len(x), num_groups or group, -1)
    y, mean, inverse = normalization.layer_norm(ctx.xp, grouped, None, None, axis=2, epsilon=eps)
    return _affine(y.reshape(x.shape), weight, bias), mean[..., 0], inverse[..., 0]


@aten_op("_weight_norm", "_weight_norm_interface")
def weight_norm(ctx: OpContext, v: Array, g: Array, dim: int = 0) -> Any:
    axes = tuple(axis for axis in range(v.ndim) if axis != dim)
    lengths = ctx.xp.sqrt((v * v).sum(axis=axes, keepdims=True))
    return v * (g / lengths), lengths
