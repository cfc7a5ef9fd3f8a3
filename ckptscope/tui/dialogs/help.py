"""The keys, from the bindings themselves, so that the help cannot fall behind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.render.layout.lines import Line, accent, sections, titled
from ckptscope.tui.dialogs.prompt import Dialog
from ckptscope.tui.widgets.report import Report

_MOVING = (
    ("↑↓ j k", "Move; ← → h l fold, unfold or move sideways"),
    ("g G", "Go to the top or the bottom; PgUp PgDn ^u ^d by pages"),
    ("Tab", "Go to the next pane, to scroll it or follow its links"),
    ("Enter", "Open the row; the mouse clicks and scrolls too"),
    ("1 to 8", "Show another view"),
)
_MARKS = (
    ("+2", "Two optimizer slots are folded under it, and count in its bytes"),
    ("!", "The check reports a fault in a tensor under it"),
    ("{0..5}", "Layers that are alike, folded into one"),
    ("→", "A link; ⏎ on a node is a function or subgraph to go into"),
)


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q", "close", "Close")]

    def __init__(self, groups: Mapping[str, Sequence[Binding]]) -> None:
        super().__init__()
        self._groups = groups

    def compose(self) -> ComposeResult:
        with self.frame("Keys", "↑↓ scroll · Esc closes"):
            yield Report()

    def on_mount(self) -> None:
        self.query_one(Report).show(self._page)

    def _page(self, width: int) -> Iterator[Line]:
        groups = {
            title: [(self.app.get_key_display(binding), binding.tooltip) for binding in bindings]
            for title, bindings in self._groups.items()
        }
        return sections(
            *(
                titled(title, ([accent(f"{key:<6}"), "  ", text] for key, text in keys))
                for title, keys in {**groups, "Moving": _MOVING, "Marks": _MARKS}.items()
            )
        )
