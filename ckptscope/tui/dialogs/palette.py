"""One box that finds commands, tensors and nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from ckptscope.analysis.graph.nodes import Placed
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.inspect.search import name_test
from ckptscope.model.nesting import scopes
from ckptscope.render.layout.lines import Line, dim, line_width
from ckptscope.render.layout.rows import abridged, compact_shape, spread
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.dialogs.prompt import Dialog
from ckptscope.tui.widgets.report import GoTo
from ckptscope.tui.widgets.rows import RowList
from ckptscope.tui.workspace import Workspace

_MAX_OF_A_KIND = 200


class PaletteItem(NamedTuple):
    text: str
    about: str
    act: Callable[[], Any]


class Palette(Dialog[PaletteItem]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
    ]

    def __init__(self, workspace: Workspace, commands: Sequence[PaletteItem]) -> None:
        super().__init__()
        self._workspace, self._commands = workspace, commands
        self._box = Input(placeholder="a command, a tensor, a node or an op", compact=True)
        self._box.cursor_blink = False
        self.list: RowList[PaletteItem] = RowList(_draw)
        self.list.can_focus = False
        graph = workspace.model.graph
        self._scopes = cache(lambda: list(scopes(graph)) if graph else [])

    def compose(self) -> ComposeResult:
        with self.frame("Find", "↑↓ choose · Enter goes · Esc closes"):
            yield from (self._box, self.list)

    def on_mount(self) -> None:
        self.list.show(self._commands)

    def on_input_changed(self, event: Input.Changed) -> None:
        query, go = event.value.strip(), self.app.post_message
        fits = name_test(query)

        def tensors() -> Iterator[PaletteItem]:
            found = (each for each in self._workspace.readings().entries if fits(each.name))
            for each in sorted(islice(found, _MAX_OF_A_KIND), key=lambda each: natural_key(each.name)):
                about = f"tensor {compact_shape(each.tensor.shape)}"
                yield PaletteItem(each.name, about, partial(go, GoTo("variables", each.tensor)))

        def nodes() -> Iterator[PaletteItem]:
            for placed in (Placed(scope, node) for scope in self._scopes() for node in scope.graph.nodes):
                if fits(f"{placed.name} {placed.node.op}"):
                    yield PaletteItem(
                        placed.name, f"node {placed.node.op}", partial(go, GoTo("nodes", placed))
                    )

        def find(task: Task) -> list[PaletteItem]:
            named = chain(*(islice(each, _MAX_OF_A_KIND) for each in (tensors(), nodes()))) if query else ()
            found = [*(each for each in self._commands if fits(each.text)), *named]
            return sorted(found, key=lambda each: each.text != query)

        show = partial(self.list.show, why_empty="Nothing matches.")
        in_background(self, "rows", find, show, lambda error: self.list.show((), why_empty=error.summary))

    def action_move(self, rows: int) -> None:
        self.list.action_move(rows)

    def on_input_submitted(self) -> None:
        self.list.action_choose()

    def on_row_list_chosen(self) -> None:
        self.close(self.list.current)


def _draw(item: PaletteItem, width: int) -> Line:
    return spread(abridged(item.text, width - line_width(item.about) - 2), dim(item.about), width)
