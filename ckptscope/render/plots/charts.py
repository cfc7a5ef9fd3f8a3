"""Charts that take several rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ckptscope.render.layout.lines import Line, Styled, accent, dim
from ckptscope.render.layout.numbers import digits_to_resolve, format_number
from ckptscope.render.layout.rows import spread
from ckptscope.render.plots.bars import sparkline

if TYPE_CHECKING:
    from ckptscope.analysis.stats.distribution import Histogram

_MAX_COLUMN_WIDTH = 4
_SIDES = (("cyan", "░"), ("yellow", "▒"))
_BOTH = "#808794"


def histogram_chart(histogram: Histogram, width: int) -> Iterator[Line]:
    """Upright columns over an axis that is labelled at its ends."""
    counts = histogram.counts
    cells = _column_width(len(counts), width)
    for row in _column_rows([count / max(counts) for count in counts], _chart_height(width)):
        yield accent("".join(block * cells for block in row))
    yield from _value_axis(histogram.edges, cells * len(counts))


def overlaid_histograms(a: Histogram, b: Histogram, width: int, *, has_colour: bool) -> Iterator[Line]:
    """Two histograms over the same bins, each as shares of its own count, with a legend."""
    shares = [[count / (sum(each.counts) or 1) for count in each.counts] for each in (a, b)]
    top, height = max(map(max, shares)), _chart_height(width) + 1
    cells = _column_width(len(a.counts), width)
    rows_a, rows_b = (_column_rows([share / top for share in each], height) for each in shares)
    for row_a, row_b in zip(rows_a, rows_b, strict=True):
        blocks = (_overlaid(x, y, has_colour) for x, y in zip(row_a, row_b, strict=True))
        yield [Styled(block.text * cells, block.style) for block in blocks]
    yield from _value_axis(a.edges, cells * len(a.counts))
    keys = (("█", " ", " A  "), (" ", "█", " B  "), ("█", "█", " both"))
    yield [piece for x, y, label in keys for piece in (_overlaid(x, y, has_colour), dim(label))]


def _overlaid(a: str, b: str, has_colour: bool) -> Styled:
    """Block characters sort by height, after the space."""
    (low, high), (colour, shade) = sorted((a, b)), _SIDES[a < b]
    if not has_colour:
        return Styled(high if high == " " or low == high else shade, "none")
    if low == high:
        return Styled(high, _BOTH)
    return Styled(low, f"{_BOTH} on {colour}") if high == "█" and low != " " else Styled(high, colour)


def _column_width(count: int, width: int) -> int:
    return min(max(width // count, 1), max(_MAX_COLUMN_WIDTH, 24 // count))


def _chart_height(width: int) -> int:
    return 5 if width < 60 else 9


def _column_rows(fractions: Sequence[float], height: int) -> Iterator[str]:
    """From the top, a block character for each column. Any fraction above zero shows."""
    for level in reversed(range(height)):
        yield sparkline([1, *(min(max(fraction * height - level, 0), 1) for fraction in fractions)])[1:]


def _value_axis(edges: Sequence[float], width: int) -> Iterator[Line]:
    """The line under a histogram, with a tick at zero."""
    low, high = edges[0], edges[-1] - 1 if isinstance(edges[-1], int) else edges[-1]
    digits = digits_to_resolve(max(abs(low), abs(high)), high / 10 - low / 10, least=3)
    left, right = format_number(low, digits), format_number(high, digits)
    zero = int(width * (low / 2) / (low / 2 - edges[-1] / 2)) if low < 0 < high else 0
    if len(left) < zero < width - len(right) - 1:
        yield dim("─" * zero + "┬" + "─" * (width - zero - 1))
        left = left.ljust(zero) + "0"
    else:
        yield dim("─" * width)
    yield spread(dim(left), dim(right), max(width, len(left) + len(right) + 1))
