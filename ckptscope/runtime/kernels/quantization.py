"""Linear quantization, in which a code `q` stands for `(q - zero) * scale`, and exact products of codes.

A zero point that is None is 0. Scales and zero points come ready to broadcast.
"""

from typing import Any

import numpy as np

from ckptscope.model.dtypes import Kind, from_numpy
from ckptscope.runtime.arrays import Array, ArrayModule, OpError
from ckptscope.runtime.kernels.axes import normalize_axis
from ckptscope.runtime.kernels.casting import cast
from ckptscope.runtime.kernels.linalg import matmul

FLOAT32 = np.dtype(np.float32)
EXACT_TERMS = 2**24 // 255**2
"""How many products of two centred 8-bit codes float32 sums without rounding, in any order."""


def broadcastable(
    xp: ArrayModule, values: Array, shape: tuple[int, ...], axis: int, block_size: int = 0
) -> Array:
    """Scales or zero points that are per tensor, per axis or per block, ready to broadcast to `shape`."""
    if values.size == 1 and values.ndim <= 1:
        return values.reshape(())
    axis = normalize_axis(axis, len(shape))
    size = shape[axis]
    needed = (*shape[:axis], -(-size // block_size), *shape[axis + 1 :]) if block_size > 0 else (size,)
    if values.shape != needed or block_size < 0:
        raise OpError(f"scales and zero points must have the shape {list(needed)}, not {list(values.shape)}")
    if block_size:
        return values.take(xp.arange(size) // block_size, axis)
    return values.reshape(size, *[1] * (len(shape) - axis - 1))


def subtract_zero_point(codes: Array, zero: Array | None, dtype: np.dtype[Any] = FLOAT32) -> Array:
    """`codes - zero`, as floats."""
    if zero is None:
        return cast(codes, dtype)
    if codes.itemsize >= 4:  # Floats would round these before the subtraction.
        return (codes.astype(np.int64) - zero).astype(dtype)
    return cast(codes, dtype) - cast(zero, dtype)


def dequantize(codes: Array, scale: Array, zero: Array | None) -> Array:
    return subtract_zero_point(codes, zero) * cast(scale, FLOAT32)


def round_to_codes(xp: ArrayModule, ratios: Array, zero: Array | None, dtype: np.dtype[Any]) -> Array:
    """Values in units of the scale, as the nearest codes of an integer type. These are still floats."""
    described = from_numpy(dtype)
    if described.kind not in (Kind.INT, Kind.UINT):
        raise OpError(f"codes of type {described} are not supported")
    lowest = -(2 ** (described.bits - 1)) if described.kind is Kind.INT else 0
    codes = xp.rint(ratios) if zero is None else xp.rint(ratios) + cast(zero, FLOAT32)
    return xp.minimum(xp.fmax(codes, lowest), lowest + 2**described.bits - 1)  # NaN becomes the lowest code.


def quantize(xp: ArrayModule, ratios: Array, zero: Array | None, dtype: np.dtype[Any]) -> Array:
    """As `round_to_codes`, in the type itself, which must be one of numpy's own."""
    return round_to_codes(xp, ratios, zero, dtype).astype(dtype)


def quantize_dynamically(xp: ArrayModule, x: Array) -> tuple[Array, Array, Array]:
    """uint8 codes that span the values of `x` and zero, with their scale and zero point."""
    spanned = x if x.size else xp.zeros(1, x.dtype)
    low, high = xp.minimum(spanned.min(), 0), xp.maximum(spanned.max(), 0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = quantize(xp, -low / scale, None, np.dtype(np.uint8))
    return quantize(xp, x / scale, zero, zero.dtype), scale, zero


def check_8_bits(*operands: Array) -> None:
    for operand in operands:
        if operand.dtype not in (np.int8, np.uint8):
            raise OpError(f"operands of type {operand.dtype} are not supported")


def integer_matmul(xp: ArrayModule, a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    """The exact int32 product of 8-bit codes. BLAS has no integers, so it sums runs that floats hold."""
    check_8_bits(a, b)
    a, b = subtract_zero_point(a, a_zero), subtract_zero_point(b, b_zero)
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)] or a.shape[-1] <= EXACT_TERMS:
        return matmul(xp, a, b).astype(np.int32)
    total: Array = 0
    for start in range(0, a.shape[-1], EXACT_TERMS):
        run = slice(start, start + EXACT_TERMS)
        total += matmul(xp, a[..., run], b[run] if b.ndim == 1 else b[..., run, :]).astype(np.int32)
    return total


def dynamic_matmul(xp: ArrayModule, a: Array, b: Array, b_scale: Array, b_zero: Array | None) -> Array:
    """The product of floats, which are quantized for it, and codes."""
    codes, scale, zero = quantize_dynamically(xp, a)
    return integer_matmul(xp, codes, b, zero, b_zero).astype(np.float32) * (scale * b_scale)


def unpack_bits(xp: ArrayModule, packed: Array, bits: int) -> Array:
    """The codes that are packed along the last axis of a uint8 array, the lowest bits first."""
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return xp.stack(parts, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))
