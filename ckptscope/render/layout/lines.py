"""Lines of styled text, the form that every report takes.

They are plain tuples and lists, as Rich takes seconds to lay out 10,000 rows. Text is never read as markup,
and each way out of this module passes it through `safe`, so a renderer may put names in as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ckptscope.escaping import safe
from ckptscope.render.layout.text import cell_width

if TYPE_CHECKING:
    from rich.text import Text


class Styled(NamedTuple):
    text: str
    style: str
    """In Rich's words, such as `bold red`."""


Piece: TypeAlias = str | Styled
Line: TypeAlias = Piece | list[Piece]


def bold(text: str) -> Styled:
    return Styled(text, "bold")


def dim(text: str) -> Styled:
    return Styled(text, "dim")


def accent(text: str) -> Styled:
    return Styled(text, "cyan")


def good(text: str) -> Styled:
    return Styled(text, "green")


def warn(text: str) -> Styled:
    return Styled(text, "yellow")


def bad(text: str) -> Styled:
    return Styled(text, "bold red")


def pieces(line: Line) -> list[Piece]:
    return line if isinstance(line, list) else [line]


def merged(cells: Iterable[Piece]) -> Iterator[Piece]:
    """Neighbours of one style as one piece, which is less to send to a terminal."""
    for style, run in groupby(cells, key=lambda cell: None if isinstance(cell, str) else cell.style):
        text = "".join(cell if isinstance(cell, str) else cell.text for cell in run)
        yield text if style is None else Styled(text, style)


def indented(lines: Iterable[Line], by: int = 2) -> Iterator[Line]:
    return ([" " * by, *pieces(line)] if line else line for line in lines)


def sections(*parts: Iterable[Line]) -> Iterator[Line]:
    """The parts that are not empty, with a blank line between them."""
    started = False
    for part in parts:
        for at, line in enumerate(part):
            if started and at == 0:
                yield ""
            started = True
            yield line


def titled(title: str, lines: Iterable[Line], style: Callable[[str], Styled] = bold) -> list[Line]:
    """A section, or nothing if it has no lines."""
    body = list(indented(lines))
    return [style(title), *body] if body else []


def line_width(line: Line) -> int:
    """How many terminal cells a line takes."""
    text = line if type(line) is str else line.text if type(line) is Styled else to_plain(line)
    return len(text) if text.isascii() and text.isprintable() else cell_width(safe(text))


def to_plain(line: Line) -> str:
    if isinstance(line, list):
        return safe("".join([piece if isinstance(piece, str) else piece.text for piece in line]))
    return safe(line if isinstance(line, str) else line.text)


def to_ansi(line: Line) -> str:
    return "".join(
        safe(piece) if isinstance(piece, str) else _ansi_template(piece.style).format(safe(piece.text))
        for piece in pieces(line)
    )


@cache
def _ansi_template(style: str) -> str:
    from rich.style import Style

    return Style.parse(style).render("{}")


def to_rich(lines: Iterable[Line]) -> Text:
    """The lines as one Rich renderable, for a Textual widget."""
    from rich.text import Text

    text = Text()
    for at, line in enumerate(lines):
        if at:
            text.append("\n")
        for piece in pieces(line):
            text.append(to_plain(piece), None if isinstance(piece, str) else piece.style)
    return text
