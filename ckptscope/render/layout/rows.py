"""Lines that must fit a pane of the browser, where the whole name is always a step away."""

from rich.cells import set_cell_size

from ckptscope.errors import CkptscopeError
from ckptscope.escaping import safe
from ckptscope.render.layout.lines import Line, Piece, Styled, bad, dim, line_width, pieces
from ckptscope.render.layout.text import as_flags, cell_width, shorten

_MAX_MESSAGE_LENGTH = 2000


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


def abridged(name: str, width: int) -> str:
    """A name without its middle, as either of its ends may be what tells it from its neighbours."""
    name, kept = safe(name), max(width - 1, 2)
    return name if len(name) <= width else f"{name[: kept - kept // 2]}…{name[len(name) - kept // 2 :]}"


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
