"""A question with one line for its answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from ckptscope.errors import CkptscopeError
from ckptscope.render.layout.lines import dim, to_rich
from ckptscope.render.layout.rows import error_lines, fitted_lines
from ckptscope.render.layout.text import as_flags
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.widgets.path_box import PathBox
from ckptscope.tui.widgets.strips import literal

_T = TypeVar("_T")


class Dialog(ModalScreen[_T]):
    """Escape closes it with no result, and stops its work."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close", "Close")]

    def close(self, result: _T | None = None) -> None:
        """Once only, however many keys or results ask for it."""
        if self.is_active:
            self.dismiss(result)

    def action_close(self) -> None:
        self.close()

    def frame(self, title: str, keys: str) -> Vertical:
        frame = Vertical(classes="dialog")
        frame.border_title, frame.border_subtitle = literal(title), keys
        return frame


class Form(Dialog[_T]):
    """A dialog with a status line, which shows a hint until there is an error."""

    def __init__(self, hint: str) -> None:
        super().__init__()
        self.status = Static(to_rich([dim(as_flags(hint))]), id="status")

    def submit(self, work: Callable[[Task], _T]) -> None:
        """Run `work` on a thread. The dialog closes with its result, or stays to show its error."""
        in_background(self, "submit", work, self.close, self._show_error)

    def _show_error(self, error: CkptscopeError) -> None:
        self.status.update(
            to_rich(
                part
                for line in error_lines(error)
                for part in fitted_lines(line, max(self.status.size.width, 20))
            )
        )


class Prompt(Form[_T]):
    """`act` gets the answer, and returns the dialog's result."""

    def __init__(
        self,
        title: str,
        hint: str,
        act: Callable[[str, Task], _T],
        answer: str = "",
        *,
        takes_path: bool = False,
    ) -> None:
        super().__init__(hint)
        self._title, self._act, self._answer, self._takes_path = title, act, answer, takes_path

    def compose(self) -> ComposeResult:
        with self.frame(self._title, f"Enter accepts{' · Tab completes' * self._takes_path} · Esc cancels"):
            yield PathBox(self._answer, choices=None if self._takes_path else ())
            yield self.status

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.status.update(to_rich([dim("…")]))
        self.submit(lambda task: self._act(event.value, task))
