"""How far apart two tensors are."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ckptscope.analysis.scan.scanner import Blocks, SparseReducer
from ckptscope.analysis.scan.scratch import WORTH_SIMD, converted, name_of, scratch
from ckptscope.analysis.stats.moments import SAFE_EXPONENT, single_sums, square_root, sum_of_products
from ckptscope.errors import UsageError
from ckptscope.model.storage.base import Values

_SINGLES = ("float32", "float16", "bfloat16")
_ALIKE = 4
"""Between norms this near, their product follows from the distance with no loss of digits."""
_GLANCE = 64
_LOW_BITS = 0x7FF
"""The bits of a 64-bit integer that a float64 may have no room for."""


@dataclass(slots=True)
class Distance:
    """From values `a` to values `b`.

    The counts cover every position, and a NaN equals a NaN. The figures cover the positions that are finite
    on both sides, and are None where there are none, as with strings.
    """

    count: int = 0
    changed: int = 0
    beyond_tolerance: int = 0
    """A change from or to NaN or Inf is beyond every tolerance."""
    beyond_cast: int = 0
    """Changes that rounding to the narrower of two float types does not explain."""
    became_nan: int = 0
    became_inf: int = 0
    became_finite: int = 0
    finite: int = 0
    largest: float = 0.0
    largest_at: int | None = None
    """A flat index."""
    squares_a: Fraction = Fraction(0)
    squares_b: Fraction = Fraction(0)
    squares_apart: Fraction = Fraction(0)
    products: Fraction = Fraction(0)

    @property
    def max_abs(self) -> float | None:
        return self.largest if self.finite else None

    @property
    def l2(self) -> float | None:
        """The norm of `b - a`."""
        return square_root(self.squares_apart) if self.finite else None

    @property
    def rel_l2(self) -> float | None:
        """The norm of `b - a` over that of `a`: infinite where zeros changed."""
        if not self.finite:
            return None
        if not self.squares_a:
            return math.inf if self.squares_apart else 0.0
        return square_root(self.squares_apart / self.squares_a)

    @property
    def cosine(self) -> float | None:
        """None where a side is all zeros."""
        if not (self.squares_a and self.squares_b):
            return None
        size = min(square_root(self.products**2 / (self.squares_a * self.squares_b)), 1.0)
        return -size if self.products < 0 else size

    def extend(self, later: Distance) -> None:
        """Add the values that come after these."""
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(later, name))
        if later.largest > self.largest:
            self.largest, self.largest_at = later.largest, later.largest_at


_SUMS = [field.name for field in fields(Distance) if field.name not in ("largest", "largest_at")]


def check_tolerances(*tolerances: float | None) -> None:
    """Nothing is beyond a tolerance of NaN, so it would hide every difference."""
    if not all(0 <= (tolerance or 0) < math.inf for tolerance in tolerances):
        raise UsageError("a tolerance must be a finite number, 0 or more", hint="For example: `rtol=1e-3`.")


@dataclass(frozen=True)
class DistanceReducer(SparseReducer[Distance]):
    """For a job of two tensors of one size and any types. The tolerance is `atol + rtol * abs(a)`."""

    rtol: float = 0.0
    atol: float = 0.0
    rounding: tuple[float, float] | None = None
    """The relative and absolute error that `beyond_cast` allows a value, in place of one exact cast."""

    def map(self, blocks: Blocks, start: int) -> Distance:
        total = Distance()
        with np.errstate(all="ignore"):
            for a, b in blocks:
                at, is_plain = start + total.count, not (self.rtol or self.atol or self.rounding)
                found = _in_single_precision(a, b, at, total.largest) if is_plain else None
                total.extend(found or self._measure(a, b, at))
        return total

    def map_entries(self, values: tuple[Values, ...], places: Values, zeros: int) -> Distance:
        found = self.map(iter([values]), 0)
        found.largest_at = None if found.largest_at is None else int(places[found.largest_at])
        found.extend(Distance(zeros, finite=zeros))
        return found

    def merge(self, earlier: Distance, later: Distance) -> Distance:
        earlier.extend(later)
        return earlier

    def _measure(self, a: Values, b: Values, start: int) -> Distance:
        if "O" in (a.dtype.kind, b.dtype.kind):
            changed = int(np.count_nonzero(a != b)) if a.dtype == b.dtype else len(a)
            return Distance(len(a), changed, changed, changed)
        wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
        wide_a = converted("a", a, wide)
        if _have_same_bits(a, b) and (norm := _norm(wide_a)) is not None:
            squares = norm.squares
            return Distance(len(a), finite=len(a), squares_a=squares, squares_b=squares, products=squares)
        wide_b = converted("b", b, wide)
        norm_a, norm_b = _norm(wide_a), _norm(wide_b)
        if norm_a is None or norm_b is None:
            return self._measure_non_finite(a, b, wide_a, wide_b, start)
        apart = _subtract(a, b, wide_a, wide_b)
        norm_apart = _norm(apart)
        # Only values near the largest float64 are further apart than it.
        halved = _norm(wide_b / 2 - wide_a / 2) if norm_apart is None else None
        is_tolerant = bool(self.rtol or self.atol)
        needs_sizes = is_tolerant or self.rounding is not None or wide is np.complex128
        sizes = np.abs(apart, out=scratch("sizes", len(a), np.float64)) if needs_sizes else apart
        changed = int(np.count_nonzero(sizes != 0))
        at = max(sorted((int(sizes.argmax()), int(sizes.argmin()))), key=lambda each: abs(sizes[each]))
        return Distance(
            len(a),
            changed,
            int(np.count_nonzero(sizes > self.atol + self.rtol * np.abs(wide_a))) if is_tolerant else changed,
            changed and self._beyond_cast(a, b, changed, sizes, wide_a),
            finite=len(a),
            largest=abs(float(sizes[at])),
            largest_at=start + at if changed else None,
            squares_a=norm_a.squares,
            squares_b=norm_b.squares,
            squares_apart=norm_apart.squares if norm_apart else 4 * halved.squares if halved else Fraction(0),
            products=Fraction(sum_of_products(norm_a.scaled, norm_b.scaled)) * norm_a.unit * norm_b.unit,
        )

    def _beyond_cast(self, a: Values, b: Values, changed: int, sizes: Values, wide_a: Values) -> int:
        if self.rounding is None:
            return _beyond_cast(a, b, changed)
        return int(np.count_nonzero(sizes > self.rounding[1] + self.rounding[0] * np.abs(wide_a)))

    def _measure_non_finite(
        self, a: Values, b: Values, wide_a: Values, wide_b: Values, start: int
    ) -> Distance:
        finite_a, finite_b = np.isfinite(wide_a), np.isfinite(wide_b)
        nan_a, nan_b = np.isnan(wide_a), np.isnan(wide_b)
        became_nan = int(np.count_nonzero(nan_b & ~nan_a))
        became_inf = int(np.count_nonzero(~finite_b & ~nan_b & (wide_a != wide_b)))
        became_finite = int(np.count_nonzero(finite_b & ~finite_a))
        kept = np.flatnonzero(finite_a & finite_b)
        distance = self._measure(a[kept], b[kept], 0) if len(kept) else Distance()
        if distance.largest_at is not None:
            distance.largest_at = start + int(kept[distance.largest_at])
        changed = became_nan + became_inf + became_finite
        distance.extend(
            Distance(len(a) - len(kept), changed, changed, changed, became_nan, became_inf, became_finite)
        )
        return distance


def _in_single_precision(a: Values, b: Values, start: int, so_far: float) -> Distance | None:
    """The same figures with no float64 copies, for finite blocks of one type whose norms are alike.

    The largest change is left out if it is under that `so_far`.
    """
    if a.dtype != b.dtype or name_of(a.dtype) not in _SINGLES or len(a) < WORTH_SIMD:
        return None
    x = a if a.itemsize == 4 else converted("a", a, np.float32)
    if (sums_a := single_sums(x)) is None or not math.isfinite(sums_a[1]):
        return None
    ours = Fraction(sums_a[1])
    if _have_same_bits(a, b):
        return Distance(len(a), finite=len(a), squares_a=ours, squares_b=ours, products=ours)
    y = b if b.itemsize == 4 else converted("b", b, np.float32)
    if (sums_b := single_sums(y)) is None or not sums_a[1] / _ALIKE < sums_b[1] < sums_a[1] * _ALIKE:
        return None
    import numkong

    theirs, apart = Fraction(sums_b[1]), Fraction(float(numkong.sqeuclidean(x, y)))  # type: ignore[arg-type]
    sizes = np.subtract(y, x, out=scratch("apart", len(a), np.float32))
    changed = int(np.count_nonzero(sizes != 0))
    # Rounding keeps their order, so the largest is among those that round to the largest.
    peak, largest, largest_at = max(sizes.max(), -sizes.min()), 0.0, None
    if changed and peak >= np.float32(so_far):
        places = np.flatnonzero(np.abs(sizes, out=sizes) == peak)
        exact = np.abs(y[places].astype(np.float64) - x[places])
        largest, largest_at = float(exact.max()), start + int(places[exact.argmax()])
    return Distance(
        *(len(a), changed, changed, changed),
        finite=len(a),
        largest=largest,
        largest_at=largest_at,
        squares_a=ours,
        squares_b=theirs,
        squares_apart=apart,
        products=(ours + theirs - apart) / 2,
    )


def _have_same_bits(a: Values, b: Values) -> bool:
    """Blocks that differ mostly do so from the start."""
    if a.dtype != b.dtype or a[:_GLANCE].tobytes() != b[:_GLANCE].tobytes():
        return False
    bits = f"u{a.itemsize}" if a.itemsize <= 8 else a.dtype
    return np.array_equal(a.view(bits), b.view(bits))


class _Norm(NamedTuple):
    scaled: Values
    """Real values in multiples of `unit`, whose products neither overflow nor vanish."""
    unit: Fraction
    squares: Fraction


def _norm(wide: Values) -> _Norm | None:
    """None if a value is not finite."""
    values = wide.view(np.float64)
    squares = sum_of_products(values, values)
    if 4.0**-SAFE_EXPONENT < squares < 4.0**SAFE_EXPONENT:
        return _Norm(values, Fraction(1), Fraction(squares))
    magnitude = float(np.maximum(values.max(), -values.min()))
    if not math.isfinite(magnitude):
        return None
    exponent = math.frexp(magnitude)[1]
    scaled, unit = np.ldexp(values, -exponent) if exponent else values, Fraction(2) ** exponent
    return _Norm(scaled, unit, Fraction(sum_of_products(scaled, scaled)) * unit**2)


def _subtract(a: Values, b: Values, wide_a: Values, wide_b: Values) -> Values:
    """`b - a`, which is zero only where they are equal, even among integers beyond 2**53."""
    if not (_is_long(a) or _is_long(b)):
        return np.subtract(wide_b, wide_a, out=scratch("apart", len(a), wide_a.dtype))
    (high_a, low_a), (high_b, low_b) = _split(a, wide_a), _split(b, wide_b)
    return np.asarray((high_b - high_a) + (low_b - low_a))


def _is_long(values: Values) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _split(values: Values, wide: Values) -> tuple[Values, Values]:
    """Two floats that sum to each value exactly."""
    if not _is_long(values):
        return wide, np.zeros(len(values))
    low = np.where(np.abs(wide) < 2.0**53, 0, values & _LOW_BITS)
    return (values - low).astype(wide.dtype), low.astype(np.float64)


def _beyond_cast(a: Values, b: Values, changed: int) -> int:
    if a.dtype == b.dtype or "float" not in a.dtype.name or "float" not in b.dtype.name:
        return changed
    ways = [(x, y) for x, y in ((a, b), (b, a)) if x.itemsize >= y.itemsize]
    return min(int(np.count_nonzero(x.astype(np.float64).astype(y.dtype) != y)) for x, y in ways)


def distance_json(distance: Distance | None) -> dict[str, Any]:
    sizes, counts = ("max_abs", "rel_l2", "cosine"), ("changed", "became_nan", "became_inf", "became_finite")
    described = {key: getattr(distance, key, None) for key in (*sizes, *counts)}
    # Where the finite values show no difference, a distance of 0 would hide the one that there is.
    is_hidden = (
        distance is not None
        and not distance.largest
        and (distance.became_nan or distance.became_inf or distance.became_finite)
    )
    return described | dict.fromkeys(sizes, math.nan) if is_hidden else described
