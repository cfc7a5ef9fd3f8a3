"""Normalization by batch, layer, group and neighbouring channels."""

import math

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.kernels.fusion import can_fuse, fused
from ckptscope.runtime.kernels.pooling import sum_pool
from ckptscope.runtime.kernels.reductions import reduce_mean, reduce_sum
from ckptscope.runtime.kernels.windows import Window, WindowDim


def per_channel(values: Array, x: Array, axis: int, what: str) -> Array:
    """One value for each index of an axis, shaped to be broadcast against `x`."""
    if not -x.ndim <= axis < x.ndim or values.shape != (x.shape[axis],):
        raise OpError(f"the {what} must be a vector with one value for each channel")
    return values.reshape(len(values), *[1] * (x.ndim - 1 - axis % x.ndim))


def other_axes(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != axis % x.ndim)


def moments(xp: ArrayModule, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and the biased variance."""
    mean = reduce_mean(xp, x, axes, True)
    return mean, reduce_mean(xp, (x - mean) ** 2, axes, True)


def batch_norm(
    xp: ArrayModule, x: Array, mean: Array, variance: Array, scale: Array, bias: Array, epsilon: float
) -> Array:
    """Normalize by given statistics, which are shaped to be broadcast."""
    # Folding the mean into the bias would save a pass, but cancels badly when the mean is large.
    factor = (scale / xp.sqrt(variance + epsilon)).astype(x.dtype, copy=False)
    if can_fuse(xp, x, mean, bias):
        return fused(xp, "(x - mean) * factor + bias", x=x, mean=mean, factor=factor, bias=bias)
    y = x - mean.astype(x.dtype, copy=False)
    y *= factor
    y += bias.astype(x.dtype, copy=False)
    return y


def batch_norm_gradients(
    xp: ArrayModule,
    gradient: Array,
    centered: Array,
    variance: Array,
    scale: Array,
    epsilon: float,
    *,
    axes: tuple[int, ...],
    training: bool,
) -> tuple[Array, Array, Array]:
    """Those of the input, the scale and the bias. In training, the statistics depend on the input."""
    inverse = 1 / xp.sqrt(variance + epsilon)
    normalized = centered * inverse
    of_bias = reduce_sum(xp, gradient, axes, True)
    of_scale = reduce_sum(xp, gradient * normalized, axes, True)
    if training:
        count = math.prod(gradient.shape[axis] for axis in axes)
        gradient = gradient - (of_bias + normalized * of_scale) / count
    return gradient * (scale * inverse), of_scale, of_bias


def layer_norm(
    xp: ArrayModule, x: Array, scale: Array | None, bias: Array | None, *, axis: int, epsilon: float
) -> tuple[Array, Array, Array]:
    """`x` normalized over `axis` and those after it, its mean, and its inverse standard deviation."""
    mean = reduce_mean(xp, x, trailing_axes(x, axis), True)
    y = x - mean
    inverse = _inverse_rms(xp, y, axis, epsilon)
    if can_fuse(xp, y, scale, bias):
        return (
            fused(xp, "y * inverse * scale + bias", y=y, inverse=inverse, scale=scale, bias=bias),
            mean,
            inverse,
        )
    y *= inverse
    if scale is not None:
        y *= scale
    if bias is not None:
        y += bias
    return y, mean, inverse


def rms_norm(xp: ArrayModule, x: Array, scale: Array, *, axis: int, epsilon: float) -> tuple[Array, Array]:
    """`x` divided by its root mean square over `axis` and those after it, and the inverse of that."""
    inverse = _inverse_rms(xp, x, axis, epsilon)
    y = x * inverse
    y *= scale
    return y, inverse


def _inverse_rms(xp: ArrayModule, x: Array, axis: int, epsilon: float) -> Array:
    return 1 / xp.sqrt(reduce_mean(xp, x * x, trailing_axes(x, axis), True) + epsilon)


def trailing_axes(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis(axis, x.ndim), x.ndim))


def group_norm(xp: ArrayModule, x: Array, scale: Array, bias: Array, *, groups: int, epsilon: float) -> Array:
    if groups < 1 or x.shape[1] % groups:
        raise OpError(f"{x.shape[1]} channels cannot be split into {groups} groups")
    grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    y = layer_norm(xp, grouped, None, None, axis=2, epsilon=epsilon)[0].reshape(x.shape)
    y *= per_channel(scale, x, 1, "scale")
    y += per_channel(bias, x, 1, "bias")
    return y


def local_response_norm(
    xp: ArrayModule, x: Array, *, axis: int, size: int, bias: float, alpha: float, beta: float
) -> Array:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares of `size` channels around each."""
    return x * (bias + alpha * sum_pool(xp, x * x, _neighbours(x, axis, size))) ** -beta


def local_response_norm_gradient(
    xp: ArrayModule, gradient: Array, x: Array, y: Array, *, size: int, bias: float, alpha: float, beta: float
) -> Array:
    """For channels on the last axis and an odd `size`."""
    window = _neighbours(x, -1, size)
    norm = bias + alpha * sum_pool(xp, x * x, window)
    return gradient * norm**-beta - 2 * alpha * beta * x * sum_pool(xp, gradient * y / norm, window)


def _neighbours(x: Array, axis: int, size: int) -> Window:
    size = min(size, 2 * x.shape[axis] + 1)  # A longer window adds only padding.
    return WindowDim(size).padded(size - 1), *[WindowDim(1)] * (x.ndim - 1 - axis % x.ndim)
