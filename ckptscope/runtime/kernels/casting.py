"""Converting values between numeric types."""

from typing import Any, Literal, TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, is_float

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_E8M0_BIAS = 127
_E8M0_NAN = 255


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether a type is one of numpy's own numbers, which are all that a GPU has."""
    return dtype.kind in "biufc" and dtype.isbuiltin != 2


def float_limits(dtype: np.dtype[Any]) -> Any:
    """`numpy.finfo`, for ml_dtypes' floats too."""
    if is_native(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def cast(x: Array, dtype: np.dtype[Any], *, saturate: bool = False, round_mode: RoundMode = "up") -> Array:
    """`x` must be on the host unless `dtype` is native. `saturate` applies to 8-bit floats."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if not is_native(x.dtype):  # ml_dtypes converts few pairs of its own types directly.
        x = x.astype(np.float32 if is_float(x.dtype) else np.int8)
    if is_native(dtype):
        return x.astype(dtype, copy=False)
    if not is_float(dtype):
        return x.astype(np.int64).astype(dtype)
    if dtype.name == "float8_e8m0fnu":
        return _to_exponent(x, saturate, round_mode).view(dtype)
    if x.dtype != np.float64:
        x = x.astype(np.float32, copy=False)
    if saturate and dtype.name.startswith("float8"):
        largest = float(float_limits(dtype).max)
        x = np.asarray(np.clip(x, -largest, largest))
    return x.astype(dtype)


def _to_exponent(x: HostArray, saturate: bool, round_mode: RoundMode) -> HostArray:
    """The bytes of float8_e8m0fnu, which holds only powers of two."""
    magnitude = np.abs(x.astype(np.float64))
    smallest, largest = 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS
    fraction, exponent = np.frexp(np.clip(magnitude, smallest, largest))  # The fraction is in [0.5, 1).
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    fits = ~np.isnan(magnitude) if saturate else (magnitude >= smallest) & (magnitude <= largest)
    return np.where(fits, exponent - 1 + rounds_up + _E8M0_BIAS, _E8M0_NAN).astype(np.uint8)
