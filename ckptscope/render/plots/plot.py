"""Values against steps, as a line drawn in Braille dots or as one row of blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ckptscope.render.layout.lines import Line, Piece, Styled, bad, dim, merged, warn
from ckptscope.render.layout.numbers import digits_to_resolve, format_number
from ckptscope.render.plots.bars import sparkline

_BRAILLE = 0x2800
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
"""A cell is two columns of four dots: the bit of each, from the top."""
_LOG_RATIO = 1000
"""Positive values that span more than this factor get a logarithmic axis."""
_LABEL_WIDTH = 9
_NON_FINITE = "x"

Points = Sequence[tuple[int, float]]


class _Axis(NamedTuple):
    low: float
    high: float
    is_log: bool = False

    def fraction(self, value: float) -> float:
        low, high, at = (math.log(each) if self.is_log else each / 2 for each in (self.low, self.high, value))
        return (at - low) / (high - low) if high > low else 0.5

    def cell(self, value: float, count: int) -> int:
        return round(self.fraction(value) * (count - 1))


def plot(
    points: Points, width: int, height: int, *, mark: int | None = None, style: str = "cyan"
) -> Iterator[Line]:
    """`height` rows and one for the steps, at most `width` wide. The steps ascend; `mark` is one to point at.

    Every value is drawn, so no spike is lost. A NaN or Inf is an `x` along the top.
    """
    if not points:
        return
    steps = _Axis(points[0][0], points[-1][0])
    values = _value_axis([value for _, value in points])
    labels = _labels(values, height) if values else [""] * height
    margin = max(_LABEL_WIDTH, *map(len, labels))
    room = max(width - margin - 2, 2)
    cells: list[list[Piece]] = [
        [Styled(chr(_BRAILLE + dots), style) if dots else " " for dots in row]
        for row in _dots(points, steps, values, room, height)
    ]
    if mark is not None and steps.low <= mark <= steps.high:
        column = steps.cell(mark, 2 * room) // 2
        for row in cells:
            row[column] = warn("│") if row[column] == " " else row[column]
    for step, value in points:
        if not math.isfinite(value):
            cells[0][steps.cell(step, 2 * room) // 2] = bad(_NON_FINITE)
    for label, row in zip(labels, cells, strict=True):
        yield [dim(f"{label:>{margin}} {'┤' if label and label != 'log' else '│'}"), *_joined(row)]
    first, last = f" {points[0][0]} ", f" {points[-1][0]}" if len(points) > 1 else ""
    yield dim(f"{'step':>{margin}} └{first}{'─' * (room - len(first) - len(last))}{last}")


def trend(values: Sequence[float | None], width: int) -> list[Piece]:
    """A row of at most `width` cells: heights from zero, or on a logarithmic scale if they span much."""
    groups = [
        [
            value
            for value in values[at * len(values) // count : (at + 1) * len(values) // count]
            if value is not None
        ]
        for count in [min(len(values), width)]
        for at in range(count)
    ]
    peaks = [max(group, default=0.0) if all(map(math.isfinite, group)) else math.nan for group in groups]
    heights = [peak if peak > 0 else 0.0 for peak in peaks]
    if (axis := _value_axis([height for height in heights if height])) and axis.is_log:
        heights = [axis.fraction(height) + 0.01 if height else 0.0 for height in heights]
    blocks = zip(sparkline(heights), peaks, strict=True)
    return _joined(
        [bad(_NON_FINITE) if math.isnan(peak) else Styled(block, "cyan") for block, peak in blocks]
    )


def _value_axis(values: Sequence[float]) -> _Axis | None:
    finite = list(filter(math.isfinite, values))
    if not finite:
        return None
    low, high = min(finite), max(finite)
    return _Axis(low, high, low > 0 and high > _LOG_RATIO * low)


def _labels(axis: _Axis, height: int) -> list[str]:
    labels = [""] * height
    if axis.low == axis.high:
        labels[height - 1 - axis.cell(axis.low, 4 * height) // 4] = format_number(float(axis.low), 4)
        return labels
    digits = digits_to_resolve(max(-axis.low, axis.high), axis.high - axis.low, least=3)
    labels[height // 2] = "log" if axis.is_log else ""
    labels[0], labels[-1] = format_number(float(axis.high), digits), format_number(float(axis.low), digits)
    return labels


def _dots(points: Points, steps: _Axis, values: _Axis | None, width: int, height: int) -> list[list[int]]:
    grid = [[0] * width for _ in range(height)]
    if values is None:
        return grid
    bottom = 4 * height - 1
    for is_finite, run in groupby(points, key=lambda point: math.isfinite(point[1])):
        if is_finite:
            for x, y in _line(_corners(list(run), steps, values, 2 * width, 4 * height)):
                grid[(bottom - y) // 4][x // 2] |= _DOTS[x % 2][(bottom - y) % 4]
    return grid


def _corners(run: Points, steps: _Axis, values: _Axis, width: int, height: int) -> list[tuple[int, int]]:
    """Of the points that share a column of dots, the first, the extremes and the last stand for all."""
    corners = []
    for x, column in groupby(run, key=lambda point: steps.cell(point[0], width)):
        held = [value for _, value in column]
        corners += [(x, values.cell(value, height)) for value in (held[0], min(held), max(held), held[-1])]
    return corners


def _line(corners: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for (x0, y0), (x1, y1) in pairwise(corners):
        count = max(abs(x1 - x0), abs(y1 - y0), 1)
        for at in range(count + 1):
            yield x0 + round((x1 - x0) * at / count), y0 + round((y1 - y0) * at / count)


def _joined(cells: list[Piece]) -> list[Piece]:
    """Neighbours of one style as one piece, without the spaces at the end."""
    joined = list(merged(cells))
    return joined[:-1] if joined and isinstance(joined[-1], str) else joined
