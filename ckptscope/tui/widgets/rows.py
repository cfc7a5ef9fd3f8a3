"""A list with a cursor, which draws only the rows that are visible."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message

from ckptscope.render.layout.lines import Line, dim
from ckptscope.tui.widgets.strips import LineView

_T = TypeVar("_T")
TO_END = 1 << 62

MOVES: list[BindingType] = [
    Binding("up,k", "move(-1)", show=False),
    Binding("down,j", "move(1)", show=False),
    Binding("pageup,ctrl+u,ctrl+b", "page(-1)", show=False),
    Binding("pagedown,ctrl+d,ctrl+f", "page(1)", show=False),
    Binding("home,g", f"move(-{TO_END})", show=False),
    Binding("end,G", f"move({TO_END})", show=False),
]


class RowList(LineView, Generic[_T], can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [*MOVES, Binding("enter", "choose", "Open")]

    class Moved(Message):
        """The cursor is on another row, or the rows are new."""

        def __init__(self, rows: LineView) -> None:
            super().__init__()
            self.rows = rows

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, RowList.Moved) and message.rows is self.rows

    class Chosen(Message):
        """Enter was pressed on a row, or it was clicked twice."""

        def __init__(self, rows: LineView) -> None:
            super().__init__()
            self.rows = rows

    class Clicked(Message):
        """At this column of the cursor's row."""

        def __init__(self, x: int) -> None:
            super().__init__()
            self.x = x

    def __init__(
        self, draw: Callable[[_T, int], Line], *, id: str | None = None, opens: str = "Open"
    ) -> None:
        """`draw` makes a row's line for a width. `opens` is the footer's word for Enter."""
        super().__init__(id=id)
        self._draw, self.opens = draw, opens
        self.rows: Sequence[_T] = ()
        self.cursor = 0
        self.why_empty = ""

    @property
    def current(self) -> _T | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def row_width(self) -> int:
        """Less the cursor's mark, a margin and the scrollbar."""
        return max(self.size.width - 3, 1)

    def show(self, rows: Sequence[_T], cursor: int = 0, *, why_empty: str = "") -> None:
        self.rows, self.why_empty = rows, why_empty
        self.virtual_size = Size(0, len(rows))
        self.move_to(cursor)
        self.call_after_refresh(self._follow_cursor)

    def move_to(self, row: int) -> None:
        self.cursor = max(min(row, len(self.rows) - 1), 0)
        self._follow_cursor()
        self.refresh()
        self.post_message(self.Moved(self))

    def _follow_cursor(self) -> None:
        margin = self.size.height > 2
        around = Region(0, max(self.cursor - margin, 0), 1, 1 + 2 * margin)
        self.scroll_to_region(around, animate=False, force=True, immediate=True, x_axis=False)

    def draw_row(self, at: int, width: int) -> Line:
        return self._draw(self.rows[at], width)

    def line_at(self, at: int, width: int) -> tuple[Line, bool]:
        if at >= len(self.rows):
            return dim(self.why_empty if at == 0 else ""), False
        return self.draw_row(at, self.row_width), at == self.cursor

    def action_move(self, rows: int) -> None:
        if self.cursor != max(min(self.cursor + rows, len(self.rows) - 1), 0):
            self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 1))

    def action_choose(self) -> None:
        if self.rows:
            self.post_message(self.Chosen(self))

    def on_resize(self) -> None:
        self._follow_cursor()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and (at := self.scroll_offset.y + offset.y) < len(self.rows):
            self.move_to(at)
            self.row_clicked(offset.x - 1, is_double=event.chain == 2)

    def row_clicked(self, x: int, *, is_double: bool) -> None:
        self.post_message(self.Clicked(x))
        if is_double:
            self.action_choose()


class Header(LineView, can_focus=False):
    """The titles of a list's columns."""

    class Clicked(RowList.Clicked):
        pass

    def __init__(self, rows: RowList[Any], draw: Callable[[int], Line]) -> None:
        super().__init__()
        self._rows, self._draw = rows, draw

    def line_at(self, at: int, width: int) -> tuple[Line, bool]:
        return self._draw(self._rows.row_width), False

    def on_click(self, event: events.Click) -> None:
        self.post_message(self.Clicked(event.x - 1))
