"""Arrays as coloured cells, with a legend. With no colour, shading stands in for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from rich.color import Color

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
_FEW_DIVERGING = {
    True: ((153, 117, 75, 33, 26, 25, 24), 235, (52, 94, 130, 166, 208, 215, 223)),
    False: ((18, 25, 32, 68, 74, 117, 153), 255, (223, 216, 215, 208, 166, 130, 88)),
}
_FEW_SEQUENTIAL = {
    True: (234, 236, 24, 25, 30, 31, 36, 37, 71, 77, 113, 149, 185, 221, 227, 229),
    False: (255, 152, 116, 80, 74, 38, 32, 31, 25, 24, 18, 17),
}
"""Among xterm's 256. Rounding the smooth ramps to those would make their brightness go up and down."""
_NOT_FINITE_COLOUR, _NOT_FINITE_SHADE = "#ff2fd0", "!"
_LEGEND_CELLS = 17

Pixels = list[list[str]]
"""Rows of colours or, with no colour, of shading characters. "" is transparent."""


class Display(NamedTuple):
    """What a terminal can show."""

    is_dark: bool = True
    has_colour: bool = True
    has_few_colours: bool = False
    """Only the 256 of xterm."""


@dataclass(frozen=True)
class Scale:
    """Centred on zero if the values have both signs."""

    low: float
    high: float
    display: Display
    has_gaps: bool
    """Whether any value is NaN or Inf."""

    @classmethod
    def of(cls, values: Values, display: Display) -> Scale:
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if low < 0 < high:
            low, high = min(low, -high), max(high, -low)
        return cls(low, high, display, finite.size < values.size)

    @property
    def has_colour(self) -> bool:
        return self.display.has_colour

    def _fractions(self, values: Values) -> Values:
        with np.errstate(all="ignore"):  # Halved, so that the range cannot overflow.
            return np.nan_to_num((values / 2 - self.low / 2) / (self.high / 2 - self.low / 2)).clip(0, 1)

    def paint(self, values: Values) -> Pixels:
        """`values` is [row, column], or [row, column, 3] for red, green and blue."""
        is_finite = np.isfinite(values)
        if values.ndim == 3:
            is_finite = np.logical_and.reduce(is_finite, axis=2)
            pixels = np.array([[_hex(rgb) for rgb in row] for row in (self._fractions(values) * 255)])
        else:
            palette = np.array(palette_of(self.display, self.low < 0 < self.high))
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


@cache
def palette_of(display: Display, is_diverging: bool) -> list[str]:
    """Its contrast with the background rises steadily: from the first or, if it diverges, from the middle."""
    if not display.has_colour:
        return list(_SHADES)
    if display.has_few_colours:
        below, middle, above = _FEW_DIVERGING[display.is_dark]
        numbers = (*below, middle, *above) if is_diverging else _FEW_SEQUENTIAL[display.is_dark]
        return [Color.from_ansi(number).get_truecolor().hex for number in numbers]
    stops = np.array((_DIVERGING if is_diverging else _SEQUENTIAL)[display.is_dark])
    places = np.linspace(0, len(stops) - 1, _LEVELS)
    channels = [np.interp(places, range(len(stops)), channel) for channel in stops.T]
    return [_hex(colour) for colour in zip(*channels, strict=True)]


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
