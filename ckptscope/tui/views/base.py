"""What every view has in common."""

from __future__ import annotations

from typing import Any

from textual.message import Message
from textual.widget import Widget

from ckptscope.analysis.report import Verdict
from ckptscope.errors import CkptscopeError
from ckptscope.render.layout.lines import Line, bad, good, to_plain, warn
from ckptscope.render.layout.rows import fitted_lines
from ckptscope.render.layout.text import as_flags
from ckptscope.tui.widgets.report import Report
from ckptscope.tui.widgets.search import SearchBox
from ckptscope.tui.workspace import Selected, Workspace

_TOAST_WIDTH = 60
COMPARISON_VERDICTS = {
    Verdict.PASS: good("they agree"),
    Verdict.FAIL: bad("they differ"),
    Verdict.UNKNOWN: warn("could not tell"),
}


class OpenCheckpoint(Message):
    """Another save of the same run."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path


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
        had_focus = self.has_focus_within and self.note.display != bool(why_empty)
        self.note.display = bool(why_empty)
        self.set_class(bool(why_empty), "has-note")
        self.note.show(lambda width: [line for reason in why_empty for line in ("", reason)])
        if had_focus:
            self.focus_first()

    def show_no_graph(self) -> None:
        try:
            self.workspace.model.require_graph()
        except CkptscopeError as error:
            self.show_note(
                "This model has no graph to draw or run.", error.summary, as_flags(error.hint or "")
            )

    @property
    def panes(self) -> list[Widget]:
        return [each for each in self.children if each.has_class("pane")] if not self.note.display else []

    @property
    def is_zoomed(self) -> bool:
        return self.has_class("zoomed")

    def zoom(self, is_on: bool) -> None:
        """Give the pane that has the focus all the room."""
        focused = self.screen.focused
        own = next((each for each in self.panes if focused and each in focused.ancestors_with_self), None)
        self.set_class(is_on and own is not None, "zoomed")
        for each in self.query_children(".pane"):
            each.set_class(self.is_zoomed and each is not own, "hidden-by-zoom")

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
        """What Escape does here: clear the filter, or end the zoom. False if there was nothing to do."""
        boxes = [box for box in self.query(SearchBox) if box.value]
        for box in boxes:
            box.action_leave()
        was_zoomed = self.is_zoomed
        self.zoom(was_zoomed and bool(boxes))
        return bool(boxes) or was_zoomed

    def show_message(self, message: str | None) -> None:
        if message:
            self.notify(self._for_toast(message), markup=False)

    def show_error(self, error: CkptscopeError) -> None:
        self.notify(self._for_toast(as_flags(error.summary)), severity="error", markup=False)

    def _for_toast(self, text: str) -> str:
        """Broken at the separators of its paths. A toast takes up to half the screen."""
        width = max(min(self.screen.size.width // 2, _TOAST_WIDTH) - 6, 10)
        return "\n".join(map(to_plain, fitted_lines(text, width)))
