"""From a report's lines to what Textual draws. Text is never read as markup."""

from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.content import Content
from textual.geometry import Region
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ckptscope.escaping import safe
from ckptscope.render.layout.lines import Line, accent, pieces, to_plain


def to_strip(line: Line, width: int, base: Style) -> Strip:
    segments = [
        Segment(to_plain(piece), base if isinstance(piece, str) else base + Style.parse(piece.style))
        for piece in pieces(line)
    ]
    return Strip(segments).adjust_cell_length(width, base)


class LineView(ScrollView):
    """It draws the lines in sight, with a mark and a tint on the cursor's."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"cursor"}

    def line_at(self, at: int, width: int) -> tuple[Line, bool]:
        """A line for a width, and whether the cursor is on it."""
        raise NotImplementedError

    def render_lines(self, crop: Region) -> list[Strip]:
        # Asking for these takes as long as drawing a line does, so it is done once for all of them.
        self._width_and_style = self.scrollable_content_region.width, self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width, style = self._width_and_style
        line, is_cursor = self.line_at(self.scroll_offset.y + y, width - 1)
        if is_cursor:  # The mark shows it on a terminal with no colour.
            return to_strip([accent("▌"), *pieces(line)], width, self.get_component_rich_style("cursor"))
        return to_strip([" ", *pieces(line)], width, style)


def literal(text: str) -> Content:
    """For a title or a label that holds a name."""
    return Content(safe(text))
