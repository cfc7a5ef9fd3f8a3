"""From a report's lines to what Textual draws. Text is never read as markup."""

from rich.segment import Segment
from rich.style import Style
from textual.content import Content
from textual.strip import Strip

from ckptscope.render.lines import Line, pieces, to_plain
from ckptscope.render.text import safe


def to_strip(line: Line, width: int, base: Style) -> Strip:
    segments = [
        Segment(to_plain(piece), base if isinstance(piece, str) else base + Style.parse(piece.style))
        for piece in pieces(line)
    ]
    return Strip(segments).adjust_cell_length(width, base)


def literal(text: str) -> Content:
    """For a title or a label that holds a name."""
    return Content(safe(text))
