"""Aligned columns, in time that is linear in the rows. No cell is ever cut or wrapped."""

from collections.abc import Iterable, Iterator, Sequence

from ckptscope.render.lines import Line, Piece, dim, pieces, to_plain
from ckptscope.render.text import cell_width

_WIDEST_ALIGNED = 120
"""A wider cell pushes the rest of its own row aside, instead of padding every other row."""


def columns(
    rows: Iterable[Sequence[Line]], *, align: str = "", header: Sequence[str] = (), gap: int = 2
) -> Iterator[Line]:
    """`align` has a `<` or a `>` for each column; `<` is the default. Rows may differ in length."""
    table: list[Sequence[Line]] = [[dim(title) for title in header]] if header else []
    table.extend(rows)
    measured = [[cell_width(to_plain(cell)) for cell in row] for row in table]
    widths = [0] * max(map(len, table), default=0)
    for row_widths in measured:
        for at, width in enumerate(row_widths):
            if widths[at] < width <= _WIDEST_ALIGNED:
                widths[at] = width
    align = align.ljust(len(widths), "<")
    for row, row_widths in zip(table, measured, strict=True):
        line: list[Piece] = []
        owed = 0  # Spaces wait for the next text, so that no line ends in them.
        for cell, width, room, side in zip(row, row_widths, widths, align, strict=False):
            slack = max(room - width, 0)
            if width:
                line.append(" " * (owed + slack if side == ">" else owed))
                line.extend(pieces(cell))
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
        needed = cell_width(to_plain(item))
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
