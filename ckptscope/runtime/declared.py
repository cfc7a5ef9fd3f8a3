"""Values to and from the types that their graph states, which may be quantized."""

from __future__ import annotations

import numpy as np

from ckptscope.model import Kind, ValueType
from ckptscope.runtime.arrays import Array, OpError, Value, is_array
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.kernels.casting import is_native


def real_values(value: Value, declared: ValueType) -> Value:
    """What a quantized value stands for, as float32. With several scales, it must be on the host."""
    if not (declared.is_quantized and is_array(value)) or value.dtype.kind == "f":
        return value
    scale, zero = _scale_and_zero(value, declared)
    real = (value.astype(np.float32) - zero) * scale
    return np.asarray(real) if isinstance(real, np.generic) else real


def has_scales_by_axis(declared: ValueType) -> bool:
    return declared.quantization is not None and declared.quantization.axis is not None


def quantized(values: Array, declared: ValueType) -> Array:
    """The nearest codes, with ties away from zero."""
    assert declared.dtype is not None
    scale, zero = _scale_and_zero(values, declared)
    steps, bits = values.astype(np.float32, copy=False) / scale, declared.dtype.bits
    low = -(1 << bits - 1) if declared.dtype.kind is Kind.INT else 0
    steps = steps.astype(np.float64).clip(-(1 << 20), 1 << 20)
    whole = (abs(steps) + 0.5).astype(np.int32) * (1 - 2 * (steps < 0))
    return (whole + zero).clip(low, low + (1 << bits) - 1).astype(declared.dtype.to_numpy())


def _scale_and_zero(like: Array, declared: ValueType) -> tuple[Array, Array]:
    how = declared.quantization
    assert how is not None
    if how.axis is None:
        return np.float32(how.scales[0]).item(), int(how.zero_points[0]) if how.zero_points else 0
    axis = how.axis if like.ndim > 1 else 0  # Old converters gave a bias its kernel's axis.
    if like.shape[axis : axis + 1] != (len(how.scales),):
        raise OpError(f"there are {len(how.scales)} scales for axis {axis} of {list(like.shape)}")
    shape = (-1, *[1] * (like.ndim - 1 - axis))
    scales, zeros = (
        np.array(each or [0], np.float32).reshape(shape) for each in (how.scales, how.zero_points)
    )
    return scales, zeros


def as_declared(value: Value, declared: ValueType, backend: Backend) -> Value:
    """An op's result, which may be a plain number."""
    if isinstance(value, bool | int | float | complex):
        value = np.asarray(value)
    if not is_array(value) or declared.dtype is None or declared.dtype.kind in (Kind.OPAQUE, Kind.STRING):
        return value
    dtype = declared.dtype.to_numpy()
    if value.dtype == dtype:
        return value
    value = value if is_native(dtype) and not has_scales_by_axis(declared) else backend.to_host(value)
    is_real = declared.is_quantized and value.dtype.kind == "f"
    converted = quantized(value, declared) if is_real else value.astype(dtype)
    return np.asarray(converted) if isinstance(converted, np.generic) else converted
