"""Arrays as coloured cells, with a legend. With no colour, shading stands in for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ckptscope.model.storage.base import Values
from ckptscope.render.layout.lines import Line, Piece, Styled, dim, merged
from ckptscope.render.layout.numbers import digits_to_resolve, format_number

_LEVELS = 33
_SHADES = " ░▒▓█"
_DIVERGING = {
    True: ((110, 190, 255), (44, 100, 180), (36, 40, 50), (186, 98, 44), (255, 196, 110)),
    False: ((16, 78, 160), (120, 170, 220), (238, 238, 234), (236, 160, 100), (170, 70, 10)),
}
_SEQUENTIAL = {
    True: ((36, 40, 50), (52, 76, 140), (40, 144, 150), (120, 204, 110), (250, 232, 100)),
    False: ((238, 238, 234), (170, 216, 170), (64, 166, 180), (36, 96, 170), (16, 32, 90)),
}
_NOT_FINITE_COLOUR, _NOT_FINITE_SHADE = "#ff2fd0", "!"
_LEGEND_CELLS = 17

Pixels = list[list[str]]
"""Rows of colours or, with no colour, of shading characters. "" is transparent."""


@dataclass(frozen=True)
class Scale:
    """Centred on zero if the values have both signs."""

    low: float
    high: float
    is_dark: bool
    has_colour: bool
    has_gaps: bool
    """Whether any value is NaN or Inf."""

    @classmethod
    def of(cls, values: Values, *, is_dark: bool, has_colour: bool) -> Scale:
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if low < 0 < high:
            low, high = min(low, -high), max(high, -low)
        return cls(low, high, is_dark, has_colour, finite.size < values.size)

    @property
    def pixels_per_row(self) -> int:
        """A cell has two colours, but only one shade."""
        return 2 if self.has_colour else 1

    def _fractions(self, values: Values) -> Values:
        with np.errstate(all="ignore"):  # Halved, so that the range cannot overflow.
            return np.nan_to_num((values / 2 - self.low / 2) / (self.high / 2 - self.low / 2)).clip(0, 1)

    def _palette(self) -> list[str]:
        if not self.has_colour:
            return list(_SHADES)
        stops = np.array((_DIVERGING if self.low < 0 < self.high else _SEQUENTIAL)[self.is_dark])
        places = np.linspace(0, len(stops) - 1, _LEVELS)
        channels = [np.interp(places, range(len(stops)), channel) for channel in stops.T]
        return [_hex(colour) for colour in zip(*channels, strict=True)]

    def paint(self, values: Values) -> Pixels:
        """`values` is [row, column], or [row, column, 3] for red, green and blue."""
        is_finite = np.isfinite(values)
        if values.ndim == 3:
            is_finite = np.logical_and.reduce(is_finite, axis=2)
            pixels = np.array([[_hex(rgb) for rgb in row] for row in (self._fractions(values) * 255)])
        else:
            palette = np.array(self._palette())
            pixels = palette[np.rint(self._fractions(values) * (len(palette) - 1)).astype(int)]
        painted: Pixels = np.where(is_finite, pixels, self._gap).tolist()
        return painted

    @property
    def _gap(self) -> str:
        return _NOT_FINITE_COLOUR if self.has_colour else _NOT_FINITE_SHADE

    def legend(self, *, as_channels: bool = False) -> list[Piece]:
        digits = digits_to_resolve(max(-self.low, self.high), self.high / 4 - self.low / 4, least=3)
        ramp = np.linspace(self.low / 2, self.high / 2, _LEGEND_CELLS)[None] * 2
        (swatches,) = self.paint(np.dstack([ramp] * 3) if as_channels else ramp)
        line = [f"{format_number(self.low, digits)} ", *map(self._swatch, swatches)]
        line.append(f" {format_number(self.high, digits)}")
        return [*line, "  ", self._swatch(self._gap), dim(" NaN or Inf")] if self.has_gaps else line

    def _swatch(self, pixel: str) -> Piece:
        return Styled("█", pixel) if self.has_colour else pixel

    def cells(self, pixels: Pixels) -> list[list[Styled]]:
        """A character and its style for each cell of the screen."""
        if not self.has_colour:
            return [[Styled(shade or " ", "none") for shade in row] for row in pixels]
        pairs = zip_longest(pixels[::2], pixels[1::2], fillvalue=[""] * len(pixels[0]))
        return [list(map(_half_blocks, upper, lower)) for upper, lower in pairs]


def _hex(rgb: Sequence[float]) -> str:
    return "#" + "".join(f"{round(channel):02x}" for channel in rgb)


def _half_blocks(upper: str, lower: str) -> Styled:
    if upper == lower:
        return Styled(" ", f"on {upper}" if upper else "none")
    return Styled("▀", f"{upper} on {lower}" if lower else upper)


def enlarged(values: Values, down: int, across: int) -> Values:
    return values.repeat(down, axis=0).repeat(across, axis=1)


def picture_lines(scale: Scale, values: Values) -> list[Line]:
    return [list(merged(row)) for row in scale.cells(scale.paint(values))]
