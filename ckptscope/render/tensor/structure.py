"""The slices of a tensor that stand out, and its spectrum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ckptscope.analysis.stats.slices import Slices
from ckptscope.analysis.stats.spectrum import Spectrum
from ckptscope.render.layout.columns import columns, wrapped
from ckptscope.render.layout.lines import Line, bad, bold, dim, good, indented, sections, warn
from ckptscope.render.layout.numbers import format_number
from ckptscope.render.layout.text import listed, plural
from ckptscope.render.plots.plot import plot

_HEIGHT, _WIDTH, _MAX_LISTED = 8, 100, 10


def slice_lines(slices: Slices, width: int) -> Iterator[Line]:
    count, median = len(slices.l2), slices.median or 1

    def sentence(indices: Sequence[int], one: str, many: str) -> str:
        verb, which = many if indices[1:] else one, listed(map(str, indices), _MAX_LISTED)
        return f"{len(indices):,} of {count:,} {verb}: {which}."

    found: list[Line] = []
    if slices.non_finite:
        found += wrapped(sentence(slices.non_finite, "has NaN or Inf", "have NaN or Inf"), width, bad)
    if slices.zero:
        found += wrapped(sentence(slices.zero, "is all zeros", "are all zeros"), width, warn)
    if shown := slices.outliers[:_MAX_LISTED]:
        found.append(warn(f"{len(slices.outliers):,} of {count:,} stand{'s' * (len(shown) == 1)} out:"))
        rows = (
            [str(at), *(format_number(float(slices.l2[at]) / by, 4) for by in (1, median))] for at in shown
        )
        found += indented(columns(rows, align=">>>", header=("index", "L2", "times the median")))
        if more := len(slices.outliers) - len(shown):
            found.append(dim(f"  and {more:,} more, which --json lists"))
    title: Line = [
        bold(f"L2 of each slice along axis {slices.axis}"),
        dim(f"  median {format_number(slices.median, 4)}"),
    ]
    return sections(
        found or [good(f"None of the {plural(count, 'slice')} is all zeros or stands out.")],
        [title, *plot(list(enumerate(slices.l2.tolist())), min(width, _WIDTH), _HEIGHT)],
    )


def spectrum_lines(spectrum: Spectrum, width: int) -> Iterator[Line]:
    (rows, columns), values, rank = spectrum.shape, spectrum.values.tolist(), spectrum.rank
    verdict = "has full rank," if rank == len(values) else "has rank"
    text = f"As a {rows:,} x {columns:,} matrix it {verdict} {rank:,}" + f" of {len(values):,}" * (
        rank < len(values)
    )
    text += f". The largest {spectrum.main_rank:,} hold 99% of the sum of squares." if rank else "."
    ends = f"  {format_number(values[0], 4)} to {format_number(values[-1], 4)}"
    return sections(
        wrapped(text, width),
        [
            [bold("Singular values"), dim(ends)],
            *plot(list(enumerate(values, 1)), min(width, _WIDTH), _HEIGHT),
        ],
    )
