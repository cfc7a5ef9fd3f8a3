"""Cells of equal width, a power of two, whose edges are multiples of that width.

A value's cell is then found without rounding, and each cell lies inside one cell of any coarser grid. So
counts stay exact while the grid grows to fit values whose range is not known beforehand.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ckptscope.analysis.scan.scratch import converted, scratch
from ckptscope.model.storage.base import Values

_CELL_BITS = 12
"""A grid has 2,048 to 4,097 cells, unless its range holds fewer values of the type than that."""
_FLOAT32_EXPONENT = 126


@dataclass(frozen=True, slots=True)
class Grid:
    low: float
    high: float
    dtype: np.dtype[np.generic]
    exponent: int
    """Cells are 2**exponent wide."""
    first: int
    """The first cell starts at this multiple of the width."""
    size: int

    @classmethod
    def covering(cls, low: float, high: float, dtype: np.dtype[np.generic]) -> Grid:
        exponent = _spacing_exponent(max(-low, high), dtype)
        if span := Fraction(high) - Fraction(low):
            span_bits = span.numerator.bit_length() - span.denominator.bit_length() + 1
            exponent = max(exponent, span_bits - _CELL_BITS)
        first, last = (Fraction(value) // Fraction(2) ** exponent for value in (low, high))
        return cls(low, high, dtype, exponent, first, last - first + 1)

    @property
    def width(self) -> Fraction:
        return Fraction(2) ** self.exponent

    @property
    def is_lossless(self) -> bool:
        """Whether no cell can hold two different values."""
        nearest_zero = max(self.low, -self.high, 0)
        return self.low == self.high or self.exponent == _spacing_exponent(nearest_zero, self.dtype)

    def cells_of(self, values: Values) -> Values:
        """The cell of each value, all of which lie between `low` and `high`, in a scratch array."""
        cells = scratch("multiples", len(values), self.dtype)
        if self.dtype.kind != "f":
            np.right_shift(values, self.exponent, out=cells)
        elif abs(self.exponent) <= _FLOAT32_EXPONENT:
            np.floor(np.multiply(values, 2.0**-self.exponent, out=cells), out=cells)
        else:
            np.floor(np.ldexp(values, -self.exponent, out=cells), out=cells)
        if self.dtype.kind == "f" and self.exponent > 0:  # Scaling may make a tiny negative value zero.
            cells -= (cells == 0) & (values < 0)
        cells -= self.first
        # By way of int32, as few CPUs convert floats straight to int64 quickly.
        return converted("cells", converted("narrow cells", cells, np.int32), np.intp)

    def starts(self) -> Values:
        """The least value that each cell can hold."""
        multiples = np.arange(self.size).astype(self.dtype)[1:] + self.first
        edges = np.ldexp(multiples, self.exponent) if self.dtype.kind == "f" else multiples << self.exponent
        return np.concatenate([np.array([self.low], self.dtype), edges])

    def recount(self, counts: Values, wider: Grid) -> Values:
        """Counts of this grid's cells, as counts of the cells of one that covers it."""
        recounted = np.zeros(wider.size, np.int64)
        np.add.at(recounted, wider.cells_of(self.starts()), counts)
        return recounted


def _spacing_exponent(magnitude: float, dtype: np.dtype[np.generic]) -> int:
    """Values of the type are 2**this apart at that magnitude."""
    if dtype.kind != "f":
        return 0
    limits = np.finfo(dtype.name)
    exponent = math.frexp(magnitude)[1] - 1 if magnitude else limits.minexp
    return int(max(exponent, limits.minexp) - limits.nmant)
