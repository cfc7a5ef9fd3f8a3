"""Fixed-point arithmetic that rounds as integer inference does. Every value is an int64.

A number in `Qn` has n bits before its point, a sign, and the rest of its `bits` after the point.
`rescale` and what it rests on work on any device; the functions after it are for the host.
"""

import math
from typing import NamedTuple

import numpy as np

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray


class Multiplier(NamedTuple):
    """A real factor, or one for each position of the last axis: `mantissa * 2 ** (exponent - 31)`."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: Array) -> "Multiplier":
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = nearest(fraction * 2.0**31)
        is_whole, is_lost = mantissa == 1 << 31, exponent < -31
        parts = mantissa >> is_whole.astype(np.int64), exponent.astype(np.int64) + is_whole
        return cls(*(np.where(is_lost, 0, each) for each in parts))

    def on(self, xp: ArrayModule) -> "Multiplier":
        return Multiplier(*(xp.asarray(each) if np.ndim(each) else int(each) for each in self))

    @property
    def short(self) -> Array:
        """The mantissa in 16 bits."""
        rounded = (self.mantissa + (1 << 15)) >> 16
        return rounded - (rounded >> 15)


def nearest(x: Array) -> Array:
    """With ties away from zero."""
    return (abs(x.astype(np.float64)) + 0.5).astype(np.int64) * (1 - 2 * (x < 0))


def times(a: Array, b: Array, bits: int = 32) -> Array:
    """The product's upper half, with ties rounded up."""
    return (a * b + (1 << bits - 2)) >> (bits - 1)


def halved(x: Array, count: Array) -> Array:
    """Divided by `2 ** count`, with ties away from zero."""
    return (x + ((1 << count) >> 1) - ((x < 0) & (count > 0))) >> count


def rescale(x: Array, by: Multiplier) -> Array:
    """It rounds twice: after the mantissa, and after the exponent."""
    left, right = by.exponent * (by.exponent > 0), -by.exponent * (by.exponent < 0)
    return halved(times(x, by.mantissa << left), right)


def rescale_wide(x: Array, by: Multiplier) -> Array:
    """For sums of 64 bits, which leave room for only a short mantissa."""
    return (x * by.short + (1 << (14 - by.exponent))) >> (15 - by.exponent)


def saturated(x: Array, bits: int) -> Array:
    return x.clip(-(1 << bits - 1), (1 << bits - 1) - 1)


def bit_length(x: HostArray) -> HostArray:
    return np.frexp(x.astype(np.float64))[1].astype(np.int64)


def _constant(real: float, whole_bits: int, bits: int) -> int:
    return int(halved(np.int64(round(real * 2 ** (31 - whole_bits))), 32 - bits))


def _one(bits: int) -> int:
    return (1 << bits - 1) - 1


def exp_of_negative(x: HostArray, whole_bits: int, bits: int = 32) -> HostArray:
    """In Q0. Each bit of the whole quarters is a factor, and a series about -1/8 covers the rest."""
    point = bits - 1 - whole_bits
    rest = (x & ((1 << point - 2) - 1)) - (1 << point - 2)
    t = saturated(rest << whole_bits, bits) + (1 << bits - 4)
    square = times(t, t, bits)
    higher = halved(times(square, square, bits), 2) + times(square, t, bits)
    series = t + halved(times(higher, _constant(1 / 3, 0, bits), bits) + square, 1)
    middle = _constant(math.exp(-1 / 8), 0, bits)
    result = saturated(middle + times(middle, series, bits), bits)
    for power in range(-2, min(whole_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        result = np.where((rest - x) & (1 << point + power), times(result, factor, bits), result)
    return np.where(x == 0, _one(bits), np.where(x < -(32 << point), 0, result))


def _twice_reciprocal(x: HostArray, bits: int) -> HostArray:
    """`2 / (1 + x)` in Q2, by three steps of Newton's method."""
    half = (x + _one(bits) + 1) >> 1
    guess = _constant(48 / 17, 2, bits) + times(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        guess = guess + saturated(times(guess, (1 << bits - 3) - times(half, guess, bits), bits) << 2, bits)
    return np.asarray(guess)


def reciprocal(x: HostArray, whole_bits: int) -> tuple[HostArray, HostArray]:
    """Of positive numbers: a value in Q0, and the power of two to divide it by."""
    headroom = 32 - bit_length(x)
    return saturated(_twice_reciprocal((x << headroom) - (1 << 31), 32) << 1, 32), whole_bits - headroom


def sigmoid(x: HostArray, whole_bits: int, bits: int) -> HostArray:
    positive = saturated(_twice_reciprocal(exp_of_negative(-abs(x), whole_bits, bits), bits) << 1, bits)
    return np.where(x == 0, 1 << bits - 2, np.where(x > 0, positive, _one(bits) - positive))


def tanh(x: HostArray, whole_bits: int, bits: int) -> HostArray:
    twice = _twice_reciprocal(exp_of_negative(-abs(x), whole_bits + 1, bits), bits)
    return np.asarray(np.sign(x) * saturated((twice - (1 << bits - 3)) << 2, bits))


def inverse_root(x: HostArray) -> Multiplier:
    """Of whole numbers, by five steps of Newton's method in Q3."""
    down = np.maximum(bit_length(x) - 28, 0) // 2
    scaled = np.maximum(x, 2) >> 2 * down
    up = (31 - bit_length(scaled)) // 2 - 1
    half, guess = halved((scaled << 2 * up) >> 1, 1), np.full(x.shape, 1 << 28)
    for _ in range(5):
        cube = saturated(times(times(guess, guess), guess) << 6, 32)
        guess = saturated((times(3 << 27, guess) - times(half, cube)) << 3, 32)
    shift = 11 + down - up
    mantissa = times(guess, _constant(math.sqrt(0.5), 0, 32)) << np.maximum(-shift, 0)
    return Multiplier(np.where(x <= 1, _one(32), mantissa), np.where(x <= 1, 0, -np.maximum(shift, 0)))
