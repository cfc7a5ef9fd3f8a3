"""Lines that must fit a pane of the browser, where the whole name is always a step away."""

import re
from collections.abc import Iterator

from rich.cells import set_cell_size

from ckptscope.errors import CkptscopeError
from ckptscope.escaping import safe
from ckptscope.render.layout.lines import Line, Piece, Styled, bad, dim, line_width, pieces, to_plain
from ckptscope.render.layout.text import as_flags, cell_width, shorten

_MAX_MESSAGE_LENGTH = 2000
_BEFORE_NUMBER = re.compile(r"^[^0-9]{2,}[./](?=[^./]*[0-9][^./]*[./])")
_SEPARATORS = "/\\;._-"


def cut(line: Line, width: int) -> list[Piece]:
    """The line, ended by an ellipsis if it is wider than `width`."""
    if line_width(line) <= width:
        return pieces(line)
    kept: list[Piece] = []
    room = width - 1
    for piece in pieces(line):
        text = safe(piece if isinstance(piece, str) else piece.text)
        text = set_cell_size(text, max(min(cell_width(text), room), 0))
        kept.append(text if isinstance(piece, str) else Styled(text, piece.style))
        room -= cell_width(text)
    return [*kept, dim("…")]


def part_of(line: Line, start: int, stop: int) -> list[Piece]:
    """Those characters of its plain text, with their styles."""
    kept: list[Piece] = []
    for piece in pieces(line):
        text = to_plain(piece)
        if own := text[max(start, 0) : max(stop, 0)]:
            kept.append(own if isinstance(piece, str) else Styled(own, piece.style))
        start, stop = start - len(text), stop - len(text)
    return kept


def fitted_lines(line: Line, width: int) -> Iterator[Line]:
    """Prose breaks at spaces, and a long path after its separators.

    A table's row breaks only in its last cell, and is left whole if that starts too far right.
    """
    text = to_plain(line)
    hang, at = len(text) - len(text.lstrip()), 0
    for piece in pieces(line):
        at += len(to_plain(piece))
        if isinstance(piece, str) and len(piece) > 1 and piece.isspace():  # As `columns` parts its cells.
            hang = max(hang, at)
    if hang > width // 2:
        yield line
        return
    start, lead = 0, 0
    while True:
        room = len(set_cell_size(text[start : start + width], width - lead))
        stop = start + room
        if stop < len(text):
            least = start + (0 if start else hang) + 1
            space = text.rfind(" ", least, stop + 1)
            word = text[space + 1 : space + 2 + width].partition(" ")[0]
            if space < 0 or len(word) > width - hang:
                marks = (text.rfind(mark, max(least, space + 2), stop) + 1 for mark in _SEPARATORS)
                space = next(filter(None, marks), space)
            stop = space if space > 0 else max(stop, start + 1)
        yield [" " * lead, *part_of(line, start, stop)]
        start, lead = stop + (text[stop : stop + 1] == " "), hang
        if start >= len(text):
            return


def abridged(name: str, width: int) -> str:
    """A name without its middle, as either of its ends may be what tells it from its neighbours."""
    name, kept = safe(name), max(width - 1, 2)
    return name if len(name) <= width else f"{name[: kept - kept // 2]}…{name[len(name) - kept // 2 :]}"


def tensor_label(name: str, width: int) -> str:
    """It loses first the scopes before its layer's number, then a last `weight`, and only then its middle."""
    shorter = _BEFORE_NUMBER.sub("…", name, count=1)
    options = (name, shorter, shorter.removesuffix(".weight") + "…" * shorter.endswith(".weight"))
    return abridged(next((each for each in options if len(each) <= width), options[-1]), width)


def tail(name: str, width: int) -> str:
    """A path's end."""
    name = safe(name)
    return name if len(name) <= width else "…" + name[len(name) - max(width - 1, 1) :]


def spread(left: Line, right: Line, width: int) -> list[Piece]:
    """`left` and `right` at the two ends of a row. Where they would meet, `left` is cut."""
    room = width - line_width(right)
    shown = cut(left, max(room - 1, 1))
    return [*shown, " " * max(room - line_width(shown), 1), *pieces(right)]


def compact_shape(shape: tuple[int, ...]) -> str:
    """`3x3x64`, with multiplication signs."""
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar"


def error_lines(error: CkptscopeError) -> list[Line]:
    first, *rest = shorten(as_flags(error.summary), _MAX_MESSAGE_LENGTH).split("\n")
    hint: list[Line] = ["", dim(as_flags(error.hint))] if error.hint else []
    return [[bad("error: "), first], *rest, *hint]
