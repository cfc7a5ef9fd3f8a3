"""The rows above and below a view: the model, the tabs, and the keys."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from textual import events
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from ckptscope.model import Model
from ckptscope.render.layout.lines import Line, Piece, Styled, bad, bold, dim, good, line_width, pieces, warn
from ckptscope.render.layout.rows import spread, tail
from ckptscope.render.layout.text import plural
from ckptscope.tui.widgets.strips import to_strip

_NAME = Styled(" ckptscope  ", "bold cyan")
_ALWAYS_SHOWN = ("help", "quit")
Button = tuple[Line, str]
"""A label, and the key that it presses."""


class TitleBar(Widget):
    _model: Model | None = None
    is_following = False

    def show(self, model: Model) -> None:
        self._model = model
        self.refresh()

    def render_line(self, y: int) -> Strip:
        model, width = self._model, self.size.width
        if model is None:
            return to_strip([_NAME, "Opening the model…"], width, self.rich_style)
        facts = [model.format, *([] if model.step is None else [f"step {model.step:,}"])]
        right: list[Piece] = [dim(" · ".join(facts) + " ")]
        if self.is_following:
            right[:0] = [good("following"), dim(" · ")]
        if model.problems:
            mark = warn if all(problem.is_warning for problem in model.problems) else bad
            right[:0] = [mark(plural(len(model.problems), "problem")), dim(" · ")]
        name = tail(os.path.normpath(model.path), width - line_width(right) - 14)
        left: Line = [_NAME, bold(name)]
        return to_strip(spread(left, right, width), width, self.rich_style)


class _ButtonBar(Widget):
    """Rows of labels, each of which presses a key when it is clicked."""

    def buttons(self, row: int) -> list[Button]:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        line = [piece for label, _ in self.buttons(y) for piece in pieces(label)]
        return to_strip(line, self.size.width, self.rich_style)

    def on_click(self, event: events.Click) -> None:
        x = event.x
        for label, key in self.buttons(event.y):
            x -= line_width(label)
            if x < 0:
                if key:
                    self.press(key)
                return

    def press(self, key: str) -> None:
        self.app.simulate_key(key)


class TabBar(_ButtonBar):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = names
        self.active = ""
        self.has_contents: Callable[[str], bool] = lambda name: True

    def buttons(self, row: int) -> list[Button]:
        gap = " " * (self.size.width >= sum(len(name) + 4 for name in self.names))
        return [(self._label(number, name, gap), str(number)) for number, name in enumerate(self.names, 1)]

    def _label(self, number: int, name: str, gap: str) -> Line:
        if name == self.active:
            return [" " * (not gap), Styled(f"{gap}{number} {name.title()}{gap}", "bold reverse cyan")]
        if not self.has_contents(name):
            return Styled(f" {number} {name}{gap}", "dim italic")
        return [Styled(f" {number} ", "cyan"), f"{name.title()}{gap}"]

    def press(self, key: str) -> None:
        self.screen.set_focus(None)  # A search box would take the digit as text.
        super().press(key)


class KeyBar(_ButtonBar):
    """The keys that work now: the view's over those for everywhere. Help and quit always fit."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, self._bindings_changed)

    def _bindings_changed(self, screen: Screen[object]) -> None:
        self.refresh()

    def buttons(self, row: int) -> list[Button]:
        shown: dict[str, Button] = {}
        for node, binding, enabled, _ in self.screen.active_bindings.values():
            if binding.show and enabled and (node is self.app) == bool(row):
                key = "⏎" if binding.key == "enter" else self.app.get_key_display(binding)
                word = getattr(node, "opens", "") if binding.key == "enter" else ""
                label: Line = [Styled(f" {key} ", "bold cyan"), word or binding.description]
                shown.setdefault(binding.action, (label, binding.key))
        if sum(line_width(label) + 1 for label, _ in shown.values()) <= self.size.width:
            shown = {action: ([*pieces(label), " "], key) for action, (label, key) in shown.items()}
        last = [shown.pop(action) for action in _ALWAYS_SHOWN if action in shown]
        room, first = self.size.width - sum(line_width(label) for label, _ in last), []
        for button in shown.values():
            if line_width(button[0]) > room:
                break
            first.append(button)
            room -= line_width(button[0])
        return [*first, (" " * room, ""), *last]
