"""Reductions and scans. Each gives its input's type, and takes axes that are counted from the front."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.arithmetic import conjugate, divide, is_integer
from ckptscope.runtime.kernels.axes import along, normalize_axis

Axes: TypeAlias = tuple[int, ...]
Reducer: TypeAlias = Callable[[ArrayModule, Array, Axes, bool], Array]
Scan: TypeAlias = Literal["sum", "product", "log_sum_exp"]

_MAX_FLOAT32_TERMS = 2048
"""Across outer axes numpy adds one term at a time, which in float32 loses digits past this many."""


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def distinct_axes(axes: Iterable[int], rank: int) -> Axes:
    """An axis that is named twice is reduced once."""
    return tuple({normalize_axis(axis, rank) for axis in axes})


def _count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def reduce_sum(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    is_pairwise = xp is not np or (x.flags.c_contiguous and min(axes, default=0) == x.ndim - len(axes))
    if x.dtype == np.float32 and not is_pairwise and _count(x, axes) > _MAX_FLOAT32_TERMS:
        return x.sum(axis=axes, keepdims=keepdims, dtype=np.float64).astype(x.dtype)
    return x.sum(axis=axes, keepdims=keepdims).astype(x.dtype, copy=False)


def reduce_mean(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    if not is_integer(x):
        return reduce_sum(xp, x, axes, keepdims) / _count(x, axes)
    sums = x.sum(axis=axes, keepdims=keepdims)
    return divide(xp, sums, xp.asarray(max(_count(x, axes), 1), sums.dtype)).astype(x.dtype)


def reduce_product(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    return x.prod(axis=axes, keepdims=keepdims).astype(x.dtype, copy=False)


def reduce_max(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    if x.size == 0:
        return xp.full_like(reduce_sum(xp, x, axes, keepdims), extremes(x.dtype)[0])
    return x.max(axis=axes, keepdims=keepdims)


def reduce_min(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    if x.size == 0:
        return xp.full_like(reduce_sum(xp, x, axes, keepdims), extremes(x.dtype)[1])
    return x.min(axis=axes, keepdims=keepdims)


def reduce_l1(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    return reduce_sum(xp, xp.abs(x), axes, keepdims)


def reduce_sum_square(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    return reduce_sum(xp, x * x, axes, keepdims)


def reduce_l2(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    values = _floating(x)
    return xp.sqrt(reduce_sum(xp, values * conjugate(values), axes, keepdims)).astype(x.dtype, copy=False)


def reduce_log_sum(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    return xp.log(reduce_sum(xp, _floating(x), axes, keepdims)).astype(x.dtype, copy=False)


def reduce_log_sum_exp(xp: ArrayModule, x: Array, axes: Axes, keepdims: bool) -> Array:
    values = _floating(x)
    peak = reduce_max(xp, values, axes, True)
    peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))  # So that exp cannot overflow.
    result = xp.log(reduce_sum(xp, xp.exp(values - peak), axes, True)) + peak
    return (result if keepdims else result.squeeze(axes)).astype(x.dtype, copy=False)


def _floating(x: Array) -> Array:
    return x.astype(np.float64) if is_integer(x) else x


def position_of_extreme(xp: ArrayModule, x: Array, axis: int, *, largest: bool, last: bool = False) -> Array:
    """Where along `axis` the first, or the `last`, of the largest or smallest values is, NaN aside."""
    axis = normalize_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        raise OpError(f"axis {axis} is empty")
    if x.dtype.kind == "f":
        x = xp.fmax(x, -np.inf) if largest else xp.fmin(x, np.inf)
    find = xp.argmax if largest else xp.argmin
    return x.shape[axis] - 1 - find(xp.flip(x, axis), axis) if last else find(x, axis)


def scan(xp: ArrayModule, x: Array, axis: int, operation: Scan, *, exclusive: bool, reverse: bool) -> Array:
    """The running result along `axis`, without each position's own value if `exclusive`."""
    axis = normalize_axis(axis, x.ndim)
    if reverse:
        x = xp.flip(x, axis)
    if operation == "log_sum_exp":  # Only numpy can accumulate this.
        result, neutral = np.logaddexp.accumulate(x, axis), -np.inf
    else:
        accumulate, neutral = (xp.cumsum, 0) if operation == "sum" else (xp.cumprod, 1)
        result = accumulate(x, axis).astype(x.dtype, copy=False)
    if exclusive:
        inclusive, result = result, xp.full_like(result, neutral)
        result[along(axis, slice(1, None))] = inclusive[along(axis, slice(-1))]
    return xp.flip(result, axis) if reverse else result
