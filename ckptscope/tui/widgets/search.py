"""The box that narrows a list as you type, and a tree that has one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input

from ckptscope.errors import CkptscopeError
from ckptscope.render.layout.lines import Line
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.widgets.rows import Header, RowList
from ckptscope.tui.widgets.strips import literal
from ckptscope.tui.widgets.tree import Named, Row, TreeList, TreeModel

_T = TypeVar("_T", bound=Named)


class SearchBox(Input, can_focus=False):
    """It is in sight only while it is typed in or holds text, and Tab passes over it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "keep", "Keep the filter", priority=True),
        Binding("escape", "leave", "Clear it"),
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
    ]

    def __init__(self, rows: RowList[Any], placeholder: str) -> None:
        super().__init__(placeholder=placeholder, compact=True, select_on_focus=False)
        self._rows = rows
        self.cursor_blink = self.display = False

    def open(self) -> None:
        self.display = self.can_focus = True
        self.screen.set_focus(self)

    def action_keep(self) -> None:
        self.screen.set_focus(self._rows)

    def action_leave(self) -> None:
        self.action_keep()
        self.value, self.display = "", False

    def action_move(self, rows: int) -> None:
        self._rows.action_move(rows)

    def on_blur(self) -> None:
        """A terminal that loses the focus gives it back to the same widget, so that is no leaving."""
        if self.app.app_focus and self.screen.focused is not self:
            self.display, self.can_focus = bool(self.value), False

    def on_click(self) -> None:
        self.open()


class TreePane(Vertical, Generic[_T]):
    def __init__(
        self,
        model: TreeModel[_T],
        title: str,
        placeholder: str,
        header: Callable[[int], Line] | None = None,
        *,
        opens: str = "Open",
    ) -> None:
        super().__init__(classes="pane")
        self.border_title = self.title = title
        self.list = TreeList(model, opens)
        self._header = [Header(self.list, header)] if header else []
        self.search = SearchBox(self.list, placeholder)
        self.is_listed = asyncio.Event()
        self._model = model
        self._roots: Callable[[str], Sequence[_T]] = lambda query: ()
        self._wanted: str | None = None

    def compose(self) -> ComposeResult:
        yield from (*self._header, self.list, self.search)

    def load(self, roots: Callable[[str], Sequence[_T]], at: str | None = None) -> None:
        """Show the tree that `roots` gives for a query, with the cursor `at` a name or on its present one."""
        self._roots, self._wanted = roots, self._wanted if at is None else at
        self._reload()

    def reveal(self, name: str) -> None:
        """Unfold down to an item, and put the cursor on it."""
        with self.search.prevent(Input.Changed):
            self.search.value, self.search.display = "", False
        self._wanted = name
        self._reload()

    def reveal_next(self, names: Sequence[str]) -> None:
        """The name after the cursor's, or the first if the cursor is on none of them or on the last."""
        item = self.list.item
        after = names.index(item.name) + 1 if item is not None and item.name in names else 0
        self.reveal(names[after % len(names)])

    def on_input_changed(self) -> None:
        self._reload()

    def _reload(self) -> None:
        query, roots, item = self.search.value.strip(), self._roots, self.list.item
        is_group = self._model.is_group
        # A query moves the cursor off a group, to what it found.
        keep = None if item is None or (query and is_group(item)) else item.name
        keep = keep if self._wanted is None else self._wanted

        def lay_out(task: Task) -> tuple[list[Row[_T]], int, str]:
            found = roots(query)
            task.check()
            rows = self.list.lay_out(found, open_all=bool(query), reveal=keep)
            at = next((at for at, row in enumerate(rows) if row[0].name == keep), None) if keep else None
            if at is None and query:
                at = next((at for at, row in enumerate(rows) if not is_group(row[0])), None)
            tally = f": {sum(map(self._model.count_of, found)):,} found" if query else ""
            return rows, at or 0, tally

        def show(result: tuple[list[Row[_T]], int, str]) -> None:
            rows, at, tally = result
            self.is_listed.set()
            for each in self._header:
                each.refresh()
            self._wanted, self.border_title = None, literal(self.title + tally)
            self.list.show(rows, at, why_empty="Nothing matches." if query else "There is nothing to list.")

        def fail(error: CkptscopeError) -> None:
            self.list.show((), why_empty=error.summary)

        in_background(self, "rows", lay_out, show, fail)
