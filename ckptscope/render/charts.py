"""Charts that take several rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ckptscope.render.bars import sparkline
from ckptscope.render.lines import Line, accent, dim
from ckptscope.render.numbers import digits_to_resolve, format_number
from ckptscope.render.rows import spread

if TYPE_CHECKING:
    from ckptscope.analysis.distribution import Histogram

_WIDEST_COLUMN = 4


def histogram_chart(histogram: Histogram, width: int) -> Iterator[Line]:
    """Upright columns over an axis that is labelled at its ends."""
    counts = histogram.counts
    cells = column_width(len(counts), width)
    for row in column_rows([count / max(counts) for count in counts], chart_height(width)):
        yield accent("".join(block * cells for block in row))
    yield from value_axis(histogram.edges, cells * len(counts))


def column_width(count: int, width: int) -> int:
    return min(max(width // count, 1), max(_WIDEST_COLUMN, 24 // count))


def chart_height(width: int) -> int:
    return 5 if width < 60 else 9


def column_rows(fractions: Sequence[float], height: int) -> Iterator[str]:
    """From the top, a block character for each column. Any fraction above zero shows."""
    for level in reversed(range(height)):
        yield sparkline([1, *(min(max(fraction * height - level, 0), 1) for fraction in fractions)])[1:]


def value_axis(edges: Sequence[float], width: int) -> Iterator[Line]:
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
