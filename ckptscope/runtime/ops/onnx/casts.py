"""Changing a tensor's type, to and from text included."""

import math
from typing import Any, Literal

import numpy as np

from ckptscope.model.dtypes import from_numpy
from ckptscope.runtime.arrays import Array, HostArray, OpError, Value, is_float
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import casting
from ckptscope.runtime.ops.onnx.type_codes import numpy_type
from ckptscope.runtime.registry import onnx_op


@onnx_op("Cast", since=6, widen=False)
def cast(
    ctx: OpContext,
    x: Array,
    *,
    to: int,
    saturate: int = 1,
    round_mode: Literal["up", "down", "nearest"] = "up",
) -> Array:
    return _convert(ctx, x, numpy_type(to), bool(saturate), round_mode)


@onnx_op("CastLike", widen=False)
def cast_like(
    ctx: OpContext,
    x: Array,
    like: Value,
    *,
    saturate: int = 1,
    round_mode: Literal["up", "down", "nearest"] = "up",
) -> Array:
    return _convert(ctx, x, like.dtype, bool(saturate), round_mode)


@onnx_op("BitCast", widen=False, cpu_only=True)
def bit_cast(ctx: OpContext, x: HostArray, *, to: int) -> HostArray:
    dtype = numpy_type(to)
    source, target = from_numpy(x.dtype), from_numpy(dtype)
    if source.bits != target.bits or not source.bits:
        raise OpError(f"the bits of {source} cannot be read as {target}")
    return x.view(dtype)


def _convert(
    ctx: OpContext, x: Array, dtype: np.dtype[Any], saturate: bool, round_mode: casting.RoundMode
) -> Array:
    if x.dtype == dtype:
        return x
    if not casting.is_native(dtype):
        x = ctx.host(x)
    if dtype.kind == "O":
        return _to_text(x)
    if x.dtype.kind == "O":
        x = _from_text(x, dtype)
    return casting.cast(x, dtype, saturate=saturate, round_mode=round_mode)


def _to_text(x: HostArray) -> HostArray:
    if is_float(x.dtype):
        texts = [_float_text(value) for value in x.astype(np.float64).ravel().tolist()]
    else:
        texts = [b"%d" % int(value) for value in x.flat]
    return np.array(texts, object).reshape(x.shape)


def _float_text(value: float) -> bytes:
    """Eight significant digits, as onnxruntime writes."""
    if math.isfinite(value):
        return b"%.8g" % value
    return b"NaN" if math.isnan(value) else b"INF" if value > 0 else b"-INF"


def _from_text(x: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """Numbers, in a type that holds every value of `dtype`."""
    if is_float(dtype) or dtype.kind == "b":
        return np.array([_number(text) for text in x.flat], np.float64).reshape(x.shape)
    # Whole numbers do not go through a float, which would round the long ones.
    whole = [int(text if text.strip().lstrip(b"+-").isdigit() else _number(text)) for text in x.flat]
    return np.array(whole, np.uint64 if dtype == np.uint64 else np.int64).reshape(x.shape)


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        raise OpError(f"{text[:40].decode(errors='replace')!r} is not a number") from None
