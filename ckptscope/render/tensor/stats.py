"""Statistics: a panel with a histogram, or a few cells of a table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, accent, bad, dim, line_width, pieces, sections
from ckptscope.render.layout.numbers import digits_to_resolve, format_number, format_shape, format_share
from ckptscope.render.plots.bars import bar

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import Position, Stats
    from ckptscope.analysis.stats.distribution import Histogram
    from ckptscope.analysis.stats.moments import Moments

STATS_TITLES = ("mean", "std", "min", "max")
_MAX_BAR_WIDTH = 60
_MEASURED = {"magnitude": "Of the magnitudes.", "length": "Of the strings' lengths in bytes."}


def stats_panel(stats: Stats, width: int = 80) -> Iterator[Line]:
    """All that is known, in `width` columns if the numbers allow it."""
    left, right = list(columns(_figures(stats))), list(columns(_quantiles(stats), align="<>"))
    figures = list(columns(zip_longest(left, right, fillvalue=""), gap=6))
    fits = all(line_width(line) <= width for line in figures)
    return sections(
        figures if fits else sections(left, right),
        histogram_lines(stats.histogram, width) if stats.histogram and stats.min != stats.max else (),
        map(dim, _footnotes(stats)),
    )


def stats_cells(stats: Stats, digits: int = 4) -> list[Line]:
    """The cells under `STATS_TITLES`."""
    level = _level_digits(stats, digits)
    figures = ((stats.mean, level), (stats.std, digits), (stats.min, level), (stats.max, level))
    return [format_number(value, digits) for value, digits in figures]


def non_finite_mark(stats: Stats | Moments) -> Line:
    """`3 NaN, 1 Inf`, or nothing."""
    found = [f"{count:,} {name}" for count, name in ((stats.nan, "NaN"), (stats.inf, "Inf")) if count]
    return bad(", ".join(found)) if found else ""


def histogram_lines(histogram: Histogram, width: int = 80) -> Iterator[Line]:
    """A bar for each bin, with its range and count. A run of empty bins takes one line."""
    edges, counts = list(histogram.edges), list(histogram.counts)
    spelt = _edge_format(edges)
    for at in range(len(counts) - 1, 0, -1):
        if counts[at] == counts[at - 1] == 0:
            del counts[at], edges[at]
    rows: list[list[Line]] = [
        [*_bin_label(low, high, spelt), f"{count:,}" if count else dim("0")]
        for (low, high), count in zip(pairwise(edges), counts, strict=True)
    ]
    labels = list(columns(rows, align="><>>", gap=1))
    room = min(max(width - line_width(labels[0]) - 2, 8), _MAX_BAR_WIDTH)
    for label, count in zip(labels, counts, strict=True):
        yield [*pieces(label), " ", accent(bar(count / max(counts), room))] if count else label


def _edge_format(edges: list[float]) -> str:
    """A format that tells the edges apart, with their decimal points in line."""
    magnitude = max(abs(edges[0]), abs(edges[-1])) or 1
    step = min(float(high - low) for low, high in pairwise(edges))
    digits = digits_to_resolve(magnitude, step, least=3)
    whole_digits = math.floor(math.log10(magnitude)) + 1
    if not -3 < whole_digits <= max(digits, 7):
        return f"z.{digits - 1}e"
    return f"z.{max(digits - whole_digits, 0)}f"


def _bin_label(low: float, high: float, spelt: str) -> list[Line]:
    if isinstance(low, int):
        return [f"{low} ", "", ""] if high - low == 1 else [str(low), dim("to"), f"{high - 1} "]
    return [format(low, spelt), dim("to"), format(high, spelt) + " "]


def _level_digits(stats: Stats, least: int = 6) -> int:
    """Enough digits for a small spread to show beside a large mean."""
    return digits_to_resolve(stats.mean or 0, (stats.std or 0) / 10, least=least)


def _figures(stats: Stats) -> Iterator[list[Line]]:
    yield [dim("count"), f"{stats.count:,}"]
    yield [dim("NaN"), *_non_finite(stats.nan, stats.first_nan)]
    yield [dim("Inf"), *_non_finite(stats.inf, stats.first_inf)]
    yield [
        dim("zeros"),
        f"{stats.zeros:,}",
        dim(format_share(stats.zeros, stats.count) if stats.zeros else ""),
    ]
    if stats.finite:
        digits = _level_digits(stats)
        yield [dim("min"), format_number(stats.min, digits), _at("at", stats.argmin)]
        yield [dim("max"), format_number(stats.max, digits), _at("at", stats.argmax)]
        yield [dim("mean"), format_number(stats.mean, digits)]
        yield [dim("std"), format_number(stats.std)]
        yield [dim("L2 norm"), format_number(stats.l2)]


def _non_finite(count: int, first: Position | None) -> list[Line]:
    return [bad(f"{count:,}"), _at("first at", first)] if count else ["0"]


def _at(label: str, position: Position | None) -> Line:
    return dim(f"{label} {format_shape(position)}" if position else "")


def _quantiles(stats: Stats) -> Iterator[list[Line]]:
    if not stats.quantiles or stats.min == stats.max:
        return
    is_estimate = "quantiles" in stats.approximate
    quartile_range = stats.quantiles[0.75] - stats.quantiles[0.25] or stats.std or 0
    digits = digits_to_resolve(stats.quantiles[0.5], quartile_range / 10, least=4 if is_estimate else 6)
    for fraction, value in stats.quantiles.items():
        label = "median" if fraction == 0.5 else f"{fraction:.0%}"
        yield [dim(label), ("≈" if is_estimate else "") + format_number(value, digits)]


def _footnotes(stats: Stats) -> Iterator[str]:
    if stats.of in _MEASURED:
        yield _MEASURED[stats.of]
    if 0 < stats.finite < stats.count:
        yield "NaN and Inf are left out of the other figures."
    if stats.approximate:
        yield "≈ marks what is approximate. All else is exact."
