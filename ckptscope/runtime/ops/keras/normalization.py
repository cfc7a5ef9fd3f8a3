"""Normalizations, as they are outside training."""

from typing import Any

import numpy as np

from ckptscope.model import Family
from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import normalization
from ckptscope.runtime.kernels.axes import normalize_axes, normalize_axis
from ckptscope.runtime.ops.keras.core import as_float, unit_length
from ckptscope.runtime.registry import keras_op

_FLAGS = ("center", "scale")
_LEAST_DEVIATION = 1e-7


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(
        sorted(normalize_axes(axis if isinstance(axis, tuple) else () if axis is None else (axis,), x.ndim))
    )


def _along(x: Array, axes: tuple[int, ...], values: Array | None, neutral: float) -> Array:
    shape = [size if at in axes else 1 for at, size in enumerate(x.shape)]
    return neutral if values is None else values.reshape(shape)


@keras_op("BatchNormalization", ignore=_FLAGS)
def batch_norm(
    ctx: OpContext,
    x: Array,
    *,
    moving_mean: Array,
    moving_variance: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    axis: Any = -1,
    epsilon: float = 1e-3,
) -> Array:
    stored = zip((moving_mean, moving_variance, gamma, beta), (0, 1, 1, 0), strict=True)
    given = (ctx.xp.full_like(moving_mean, neutral) if each is None else each for each, neutral in stored)
    mean, variance, gain, shift = (_along(x, _axes(x, axis), each, 0) for each in given)
    return normalization.batch_norm(ctx.xp, as_float(x), mean, variance, gain, shift, epsilon)


@keras_op("LayerNormalization", "RMSNormalization", ignore=_FLAGS)
def layer_norm(
    ctx: OpContext,
    x: Array,
    *,
    gamma: Array | None = None,
    beta: Array | None = None,
    axis: Any = -1,
    epsilon: float = 1e-3,
    rms_scaling: bool = False,
) -> Array:
    """With `rms_scaling` it divides by the deviation, but takes no mean off."""
    axes, x = _axes(x, axis), as_float(x)
    mean, variance = normalization.moments(ctx.xp, x, axes)
    if ctx.node.op == "RMSNormalization":
        mean, variance = 0, variance + mean * mean
    centered = x if rms_scaling else x - mean
    normalized = ctx.stage("normalized", Family.NORM, centered / ctx.xp.sqrt(variance + epsilon))
    return normalized * _along(x, axes, gamma, 1) + _along(x, axes, beta, 0)


@keras_op("GroupNormalization", ignore=_FLAGS)
def group_norm(
    ctx: OpContext,
    x: Array,
    *,
    gamma: Array | None = None,
    beta: Array | None = None,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
) -> Array:
    xp, x = ctx.xp, ctx.xp.moveaxis(as_float(x), normalize_axis(axis, x.ndim), 1)
    count = x.shape[1]
    gain, shift = (
        xp.ones(count, x.dtype) if gamma is None else gamma,
        xp.zeros(count, x.dtype) if beta is None else beta,
    )
    y = normalization.group_norm(
        xp, x, gain, shift, groups=count if groups == -1 else groups, epsilon=epsilon
    )
    return xp.moveaxis(y, 1, axis)


@keras_op("UnitNormalization")
def unit_norm(ctx: OpContext, x: Array, *, axis: Any = -1) -> Array:
    return unit_length(ctx, as_float(x), _axes(x, axis))


@keras_op("Normalization")
def standardize(
    ctx: OpContext, x: Array, *, mean: Any, variance: Any, axis: Any = -1, invert: bool = False
) -> Array:
    """The statistics are weights, or else settings."""
    xp, x, axes = ctx.xp, as_float(x), _axes(x, axis)
    given = (
        each if hasattr(each, "shape") else xp.asarray(np.array(each, x.dtype)) for each in (mean, variance)
    )
    sizes = [x.shape[at] for at in axes]
    center, spread = (_along(x, axes, xp.broadcast_to(each, sizes), 0) for each in given)
    deviation = xp.maximum(xp.sqrt(spread), _LEAST_DEVIATION)
    return center + x * deviation if invert else (x - center) / deviation
