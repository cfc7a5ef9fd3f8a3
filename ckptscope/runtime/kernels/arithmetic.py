"""Elementwise arithmetic where the frameworks mean something other than numpy does."""

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, OpError


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def conjugate(x: Array) -> Array:
    """With no copy of real values."""
    return x.conj() if x.dtype.kind == "c" else x


def _check_divisor(x: Array, y: Array) -> None:
    # With nothing to divide, 0 is no fault: the gradient of a scalar's sum takes its no axes modulo its rank.
    if is_integer(y) and x.size and not y.all():
        raise OpError("integer division by zero")


def divide(xp: ArrayModule, x: Array, y: Array, *, out: Array | None = None) -> Array:
    """Division as in C: integers round toward zero."""
    if not is_integer(x):
        return xp.true_divide(x, y) if out is None else xp.true_divide(x, y, out=out)
    return (x - truncated_remainder(xp, x, y)) // y


def floor_divide(xp: ArrayModule, x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    # numpy floors the exact quotient, so that 1 // 0.1 is 9. The frameworks floor the rounded one.
    return xp.floor_divide(x, y) if is_integer(x) else xp.floor(x / y)


def truncated_remainder(xp: ArrayModule, x: Array, y: Array) -> Array:
    """The remainder with the sign of `x`."""
    _check_divisor(x, y)
    if xp is np or not (is_integer(x) and is_integer(y)):
        return xp.fmod(x, y)
    rest = xp.remainder(x, y)  # CuPy's fmod takes integers through float64.
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def floor_remainder(xp: ArrayModule, x: Array, y: Array) -> Array:
    """The remainder with the sign of `y`."""
    _check_divisor(x, y)
    if xp is np or (is_integer(x) and is_integer(y)):
        return xp.remainder(x, y)
    rest = xp.fmod(x, y)  # CuPy's remainder of floats is x - floor(x / y) * y, which loses a large quotient.
    return xp.where(rest == 0, xp.copysign(rest, y), xp.where((rest < 0) != (y < 0), rest + y, rest))


def reciprocal(xp: ArrayModule, x: Array) -> Array:
    return divide(xp, xp.ones_like(x), x) if is_integer(x) else 1 / x


def power(xp: ArrayModule, x: Array, y: Array) -> Array:
    """x to the y, in x's type whatever y's is."""
    if is_integer(x):
        if is_integer(y) and not (y < 0).any():
            return xp.power(x.astype(np.int64), y.astype(np.int64)).astype(x.dtype)
        return xp.power(x.astype(np.float64), y.astype(np.float64)).astype(x.dtype)
    if xp is np and y.size == 1 and y.ndim <= x.ndim and y.item() in (2, 3):
        # Layer normalization and GELU are written with these, and pow is many times slower.
        return x * x if y.item() == 2 else x * x * x
    return xp.power(x, y).astype(x.dtype, copy=False)


def clip(xp: ArrayModule, x: Array, low: Array | float | None, high: Array | float | None) -> Array:
    """Where the bounds cross, `high` wins."""
    if xp is np and low is not None and high is not None:
        return np.clip(x, low, high)  # One pass instead of two.
    if low is not None:
        x = xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


def shift(xp: ArrayModule, x: Array, by: Array, *, left: bool) -> Array:
    """A shift by a negative count, or by the whole width or more, leaves only the sign's extension."""
    last_bit = 8 * x.itemsize - 1
    fits = (by >= 0) & (by <= last_bit)
    count = xp.where(fits, by, xp.full_like(by, last_bit))
    shifted = xp.left_shift(x, count) if left else xp.right_shift(x, count)
    if not left and x.dtype.kind == "i":
        return shifted
    return xp.where(fits, shifted, xp.zeros_like(shifted))
