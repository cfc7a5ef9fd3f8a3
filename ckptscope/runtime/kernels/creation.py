"""Arrays that are made from a few numbers."""

import math
from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.kernels.axes import normalize_axis, scalar


def full(xp: ArrayModule, shape: tuple[int, ...], value: Array) -> Array:
    """An array of `value`'s type with its one value everywhere."""
    if value.size != 1:
        raise OpError(f"the fill value must be one value, but has shape {list(value.shape)}")
    result = xp.empty(shape, value.dtype)
    result[...] = value.reshape(())
    return result


def zeros(xp: ArrayModule, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Zeros, or empty strings."""
    return np.full(shape, b"", object) if dtype.kind == "O" else xp.zeros(shape, dtype)


def arange(start: HostArray, limit: HostArray, delta: HostArray, *, count_in_float64: bool) -> HostArray:
    """From 0 to 0.3 by 0.1 in float32 is three values, or four if the steps are counted in float64."""
    first, end, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0:
        raise OpError("delta cannot be 0")
    if start.dtype.kind in "iu":
        count = -((first - end) // step)
    else:
        span = limit.flat[0] - start.flat[0]
        count = math.ceil(float(span) / step if count_in_float64 else span / delta.flat[0])
    return np.arange(max(count, 0)).astype(start.dtype) * delta.flat[0] + start.flat[0]


def one_hot(xp: ArrayModule, indices: Array, depth: int, axis: int, *, on: Array, off: Array) -> Array:
    """An index outside [0, depth) gives `off` throughout."""
    if depth < 0:
        raise OpError(f"depth cannot be negative, but is {depth}")
    axis = normalize_axis(axis, indices.ndim + 1)
    classes = xp.arange(depth).reshape((depth,) + (1,) * (indices.ndim - axis))
    return xp.where(xp.expand_dims(indices, axis) == classes, on.reshape(()), off.reshape(()))
