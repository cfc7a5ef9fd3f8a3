"""Aligned columns, in time that is linear in the rows. No cell is ever cut or wrapped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest

from ckptscope.render.layout.lines import Line, Piece, dim, line_width, pieces, to_plain

_MAX_ALIGNED_WIDTH = 120
"""A wider cell pushes the rest of its own row aside, instead of padding every other row."""


def columns(
    rows: Iterable[Sequence[Line]], *, align: str = "", header: Sequence[str] = (), gap: int = 2
) -> Iterator[Line]:
    """`align` has a `<` or a `>` for each column; `<` is the default. Rows may differ in length."""
    table: list[Sequence[Line]] = [[dim(title) for title in header]] if header else []
    table.extend(rows)
    measured = [list(map(line_width, row)) for row in table]
    widths = [
        max(width for width in {0, *column} if width <= _MAX_ALIGNED_WIDTH)
        for column in zip_longest(*measured, fillvalue=0)
    ]
    align = align.ljust(len(widths), "<")
    for row, row_widths in zip(table, measured, strict=True):
        line: list[Piece] = []
        owed = 0  # Spaces wait for the next text, so that no line ends in them.
        for cell, width, room, side in zip(row, row_widths, widths, align, strict=False):
            slack = room - width if room > width else 0
            if width:
                spaces = " " * (owed + slack if side == ">" else owed)
                line += (spaces, *cell) if isinstance(cell, list) else (spaces, cell)
                owed = gap if side == ">" else slack + gap
            elif room:
                owed += room + gap
        yield line


def fields(pairs: Iterable[tuple[str, Line]]) -> Iterator[Line]:
    """Labels and their values, one pair a line."""
    return columns([dim(label), value] for label, value in pairs)


def flowed(items: Iterable[Line], width: int, separator: str = ",") -> Iterator[Line]:
    """Items side by side, with lines broken only between them."""
    line: list[Piece] = []
    used = 0
    for item in items:
        needed = line_width(item)
        if line and used + needed + 2 * len(separator) + 1 > width:
            yield [*line, separator.rstrip()]
            line, used = [], 0
        elif line:
            line.append(f"{separator} ")
            used += len(separator) + 1
        line.extend(pieces(item))
        used += needed
    if line:
        yield line


def wrapped(sentence: str, width: int, style: Callable[[str], Piece] = str) -> Iterator[Line]:
    """Prose, broken only at its spaces."""
    return (style(to_plain(line)) for line in flowed(sentence.split(" "), width, separator=""))
