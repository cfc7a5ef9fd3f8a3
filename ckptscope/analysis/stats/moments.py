"""Counts, extremes and sums of a run of values: the cheap part of their statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ckptscope.analysis.scan.scratch import WORTH_SIMD, converted, name_of, scratch
from ckptscope.model.storage.base import Values

SAFE_EXPONENT = 400
"""Within 2**±400, a block's float64 squares neither overflow nor vanish."""
_ROW = 8192
"""OpenBLAS starts threads of its own for a dot product of over 10,000 values."""


@dataclass(slots=True)
class Moments:
    """Positions are flat indices. The sums are rationals, so merging them loses nothing at any scale."""

    count: int = 0
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    first_nan: int | None = None
    first_inf: int | None = None
    low: float = math.inf
    high: float = -math.inf
    low_at: int | None = None
    high_at: int | None = None
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    @property
    def finite(self) -> int:
        return self.count - self.nan - self.inf

    def mean(self) -> float:
        return min(max(float(self.total / self.finite), float(self.low)), float(self.high))

    def std(self) -> float:
        return square_root(self.squares / self.finite - (self.total / self.finite) ** 2)

    def l2(self) -> float:
        return square_root(self.squares)

    def extend(self, later: Moments) -> None:
        """Add the values that come right after these."""
        self.count += later.count
        self.nan += later.nan
        self.inf += later.inf
        self.zeros += later.zeros
        self.total += later.total
        self.squares += later.squares
        if self.first_nan is None:
            self.first_nan = later.first_nan
        if self.first_inf is None:
            self.first_inf = later.first_inf
        if later.low < self.low:
            self.low, self.low_at = later.low, later.low_at
        if later.high > self.high:
            self.high, self.high_at = later.high, later.high_at

    def spread(self, places: Values, zeros: int) -> None:
        """Move the values to these flat indices, among so many more zeros."""
        self.count, self.zeros = self.count + zeros, self.zeros + zeros
        for name in ("first_nan", "first_inf", "low_at", "high_at"):
            if (at := getattr(self, name)) is not None:
                setattr(self, name, int(places[at]))


def real_values(block: Values) -> Values:
    """A block in a type that numpy computes quickly: magnitudes for complex numbers, lengths for strings."""
    kind = block.dtype.kind
    if kind == "O":
        return np.fromiter(map(len, block), np.int64, len(block))
    if kind == "c":
        return np.where(np.isnan(block), np.nan, np.abs(block.astype(np.complex128, copy=False)))
    if kind == "b":
        return block.view(np.uint8)
    if kind in "iu" or block.itemsize >= 4:
        return block
    return converted("real", block, np.float32 if "float" in name_of(block.dtype) else np.int8)


def measure(values: Values, start: int) -> tuple[Moments, Values]:
    """The moments of real values that begin at `start`, and those of them that are finite."""
    moments = Moments(len(values))
    low_at, high_at = int(values.argmin()), int(values.argmax())  # Either finds a NaN if there is one.
    finite = values
    if not (math.isfinite(values[low_at]) and math.isfinite(values[high_at])):
        is_nan, is_inf = np.isnan(values), np.isinf(values)
        moments.nan, moments.first_nan = count_and_first(is_nan, start)
        moments.inf, moments.first_inf = count_and_first(is_inf, start)
        kept = np.flatnonzero(~(is_nan | is_inf))
        finite = values[kept]
        if not len(finite):
            return moments, finite
        low_at, high_at = int(kept[finite.argmin()]), int(kept[finite.argmax()])
    moments.low, moments.low_at = values[low_at].item(), start + low_at
    moments.high, moments.high_at = values[high_at].item(), start + high_at
    if moments.low <= 0 <= moments.high:
        moments.zeros = int(np.count_nonzero(finite == 0))
    moments.total, moments.squares = _sums(finite, moments.low, moments.high)
    return moments, finite


def count_and_first(mask: Values, start: int) -> tuple[int, int | None]:
    count = int(np.count_nonzero(mask))
    return count, start + int(mask.argmax()) if count else None


def _sums(values: Values, low: float, high: float) -> tuple[Fraction, Fraction]:
    """The sum and the sum of squares, precise enough for their difference to give the variance.

    Where the values lie close together far from zero, float64 sums their distances from the lowest, and
    the rest is done exactly. Elsewhere their spread is at least a thousandth of their size, which leaves
    the variance ten of float64's digits or more.
    """
    magnitude = max(-low, high)
    is_clustered = high - low < magnitude / 2  # Which also makes each subtraction exact.
    if is_clustered:
        values = np.subtract(values, low, out=scratch("distances", len(values), values.dtype))
    if not is_clustered and (sums := single_sums(values)) is not None:
        return Fraction(sums[0]), Fraction(sums[1])
    wide = converted("wide", values, np.float64)
    exponent = math.frexp(magnitude)[1]
    is_extreme = abs(exponent) > SAFE_EXPONENT
    if is_extreme:
        np.ldexp(wide, -exponent, out=wide)
    total, squares = Fraction(float(np.einsum("i->", wide))), Fraction(sum_of_products(wide, wide))
    if is_extreme:
        total, squares = total * Fraction(2) ** exponent, squares * Fraction(4) ** exponent
    return about_zero(Fraction(low), len(values), total, squares) if is_clustered else (total, squares)


def about_zero(origin: Fraction, count: int, total: Fraction, squares: Fraction) -> tuple[Fraction, Fraction]:
    """The sum and the sum of squares of values, from those of their distances from `origin`."""
    return total + count * origin, squares + origin * (2 * total + count * origin)


def single_sums(values: Values) -> tuple[float, float] | None:
    """The sum and the sum of squares of many float32 values, in one pass and in float64.

    numkong's kernels for 16-bit floats are not used: they add in float32, and keep only five digits.
    """
    if values.dtype != np.float32 or len(values) < WORTH_SIMD or not values.flags.c_contiguous:
        return None
    import numkong

    total, squares = numkong.moments(values)
    return float(total), float(squares)


def sum_of_products(a: Values, b: Values) -> float:
    """The dot product of two float64 blocks, on this thread alone."""
    whole = len(a) - len(a) % _ROW
    rows = np.vecdot(a[:whole].reshape(-1, _ROW), b[:whole].reshape(-1, _ROW)).sum() if whole else 0.0
    return float(rows + a[whole:] @ b[whole:])


def square_root(square: Fraction) -> float:
    """Right even where the square itself is beyond the range of a float."""
    if square <= 0:
        return 0.0
    half = (square.numerator.bit_length() - square.denominator.bit_length()) // 2
    try:
        return math.ldexp(math.sqrt(square / Fraction(4) ** half), half)
    except OverflowError:
        return math.inf
