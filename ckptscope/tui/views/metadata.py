"""All that the model states beside its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.inspect.metadata import Fact, metadata_tree
from ckptscope.analysis.inspect.search import name_test
from ckptscope.render.layout.lines import Line, accent, bold, dim, line_width
from ckptscope.render.layout.rows import abridged, cut
from ckptscope.render.layout.text import plural, shorten
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.report import Report
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import Selected, Workspace

_MAX_SHOWN_LENGTH = 200_000


class MetadataView(View):
    DEFAULT_CLASSES = "stacking"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", tooltip="Filter by key or value as you type", priority=True),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pane: TreePane[Fact] = TreePane(self, "Metadata", "part of a key or a value")
        self.details = Report("Value")

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    def load(self) -> None:
        if not self.workspace.has("metadata"):
            self.show_note("This model has no metadata.")
            return
        tree = cache(lambda model=self.workspace.model: metadata_tree(model))

        def roots(query: str) -> Sequence[Fact]:
            found = tree().narrowed(name_test(query)) if query else tree()
            return found.children if found else ()

        self.show_note()
        self.pane.load(roots)

    def selected(self) -> Selected | None:
        """Its value is what is worth copying."""
        fact, command = self.pane.list.item, self.workspace.command("inspect", "--json")
        return Selected(fact.name if fact.is_container else str(fact.value), command) if fact else None

    def children_of(self, item: Fact) -> Sequence[Fact]:
        return item.children

    def count_of(self, item: Fact) -> int:
        return sum(map(self.count_of, item.children)) if item.is_container else 1

    def is_group(self, item: Fact) -> bool:
        return item.is_container

    def draw(self, item: Fact, label: str, width: int) -> Line:
        key = abridged(item.key, width * 3 // 5)
        if item.is_container:
            return [bold(key), dim(f"  {plural(len(item.value), 'item')}")]
        return [key, "  ", *cut(accent(shorten(str(item.value), width)), width - line_width(key) - 2)]

    def on_row_list_moved(self) -> None:
        fact = self.pane.list.item
        if fact is None:
            self.details.show(lambda width: ())
            return
        text = plural(len(fact.value), "item") if fact.is_container else str(fact.value)[:_MAX_SHOWN_LENGTH]
        self.details.load(
            lambda _: lambda width: [bold(fact.name), *text.split("\n")], lambda _: [bold(fact.name)]
        )

    def on_row_list_chosen(self) -> None:
        self.details.focus()
