"""What every view has in common."""

from __future__ import annotations

from typing import Any

from textual.widget import Widget

from ckptscope.errors import CkptscopeError
from ckptscope.escaping import safe
from ckptscope.render.layout.lines import Line
from ckptscope.tui.widgets.report import Report
from ckptscope.tui.widgets.search import SearchBox
from ckptscope.tui.workspace import Selected, Workspace


class View(Widget):
    """Its panes lie side by side. If it has nothing to show, a note that says why takes their place."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.note = Report(id="note")
        self.note.display = False

    def load(self) -> None:
        """Show the workspace's model, which is new, keeping the selection if it has the same names."""

    def enter(self) -> None:
        """The view has come into sight."""

    def reveal(self, target: Any) -> None:
        """Go to what a link names."""

    def selected(self) -> Selected | None:
        return None

    def show_note(self, *why_empty: Line) -> None:
        """Give the reason for showing nothing; or, with none, show the panes."""
        had_focus = self.has_focus_within
        for child in self.children:
            child.display = (child is self.note) == bool(why_empty)
        self.note.show(lambda width: [line for reason in why_empty for line in ("", reason)])
        if had_focus:
            self.focus_first()

    def focus_first(self) -> None:
        self.screen.set_focus(
            next((each for each in self.screen.focus_chain if self in each.ancestors), None)
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """`/` has priority, so that keys that arrive with it reach the box. Once there, it is text."""
        return action != "filter" or not (self.note.display or isinstance(self.screen.focused, SearchBox))

    def action_filter(self) -> None:
        self.query_one(SearchBox).open()

    def cancel(self) -> bool:
        """What Escape does here: clear the filter. False if there was nothing to do."""
        boxes = [box for box in self.query(SearchBox) if box.value]
        for box in boxes:
            box.action_leave()
        return bool(boxes)

    def show_message(self, message: str) -> None:
        self.notify(safe(message), markup=False)

    def show_error(self, error: CkptscopeError) -> None:
        self.notify(safe(error.summary), severity="error", markup=False)
