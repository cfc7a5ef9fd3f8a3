"""A graph's collections: the keys, and each one's items in stored order."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from ckptscope.errors import CkptscopeError
from ckptscope.model import CollectionItem, Reference, Tensor, Variable
from ckptscope.render.collections import item_cells, plain_item
from ckptscope.render.layout.lines import Line, dim, pieces
from ckptscope.render.layout.rows import spread
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.report import GoTo
from ckptscope.tui.widgets.rows import RowList
from ckptscope.tui.widgets.search import SearchBox
from ckptscope.tui.widgets.strips import literal
from ckptscope.tui.workspace import Selected, Workspace

_Found = dict[str, list[CollectionItem]]


class CollectionsView(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "slash", "filter", "Scope", tooltip="Keep the items whose name starts with a regex", priority=True
        ),
        Binding("left,h", "app.focus('keys')", show=False),
        Binding("right,l", "app.focus('items')", show=False),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.keys: RowList[str] = RowList(self._draw_key, id="keys")
        self.items: RowList[CollectionItem] = RowList(_draw_item, id="items")
        self.search = SearchBox(self.items, "scope: a regex that names start with")
        self.pane = Vertical(self.items, self.search, classes="pane")
        self._found: _Found = {}
        self._wanted: str | int | float | None = None
        """The item to put the cursor on, once its collection is listed."""

    def compose(self) -> ComposeResult:
        self.keys.add_class("pane").border_title = "Collections"
        yield from (self.keys, self.pane, self.note)

    def load(self) -> None:
        collections = self.workspace.model.collections
        if not collections:
            self.show_note(
                "This model has no collections.",
                "TensorFlow 1 keeps them in a checkpoint's .meta file, or in a SavedModel.",
            )
            return
        self.show_note()
        keys = list(collections)
        self._wanted = None if self.items.current is None else plain_item(self.items.current)
        self.keys.show(keys, keys.index(self.keys.current) if self.keys.current in keys else 0)
        self._apply_scope()

    def reveal(self, target: tuple[str, Tensor]) -> None:
        key, tensor = target
        self.search.action_leave()
        self._wanted = next(iter(self.workspace.model.graph_values.get(tensor.name, ())), None)
        self.keys.move_to(self.keys.rows.index(key))

    def selected(self) -> Selected | None:
        key, item = self.keys.current, self.items.current
        if key is None:
            return None
        scope = ("--scope", self.search.value) if self.search.value else ()
        command = self.workspace.command("collections", "--key", key, *scope)
        if item is None or self.keys.has_focus:
            return Selected(key, command)
        if not isinstance(item, Variable | Reference):
            return Selected(str(plain_item(item)), command)
        return Selected(item.name, command, self.workspace.model.stored_tensor(item.name), item.name)

    def on_input_changed(self) -> None:
        self._apply_scope()

    def _apply_scope(self) -> None:
        model, scope = self.workspace.model, self.search.value or None

        def find(task: Task) -> _Found:
            return {key: model.get_collection(key, scope) for key in model.collections}

        def show(found: _Found) -> None:
            self._found = found
            self.keys.refresh()
            self._list_items()

        def fail(error: CkptscopeError) -> None:
            """A regex is often unfinished while it is typed, so the last items stay."""
            self.pane.border_subtitle = literal(f"not a regex: {error.message.rpartition(': ')[2]}")
            self.pane.add_class("has-error")

        in_background(self, "scope", find, show, fail)

    def _list_items(self) -> None:
        key = self.keys.current
        if key is None or key not in self._found:
            return
        items = self._found[key]
        at = next((at for at, item in enumerate(items) if plain_item(item) == self._wanted), 0)
        self.pane.border_title, self.pane.border_subtitle = literal(key), "in stored order"
        self.pane.remove_class("has-error")
        why = "No name starts with this scope." if self.search.value else "This collection is empty."
        self.items.show(items, at, why_empty=why)

    def on_row_list_moved(self, event: RowList.Moved) -> None:
        if event.rows is self.keys:
            self._list_items()

    def on_row_list_chosen(self, event: RowList.Chosen) -> None:
        item = self.items.current
        if event.rows is self.keys:
            self.items.focus()
        elif not isinstance(item, Variable | Reference):
            self.show_message("This is a plain value, which is no part of the graph.")
        elif (tensor := self.workspace.model.stored_tensor(item.name)) is not None:
            self.post_message(GoTo("variables", tensor))
        else:
            self.post_message(GoTo("nodes", item.name))

    def _draw_key(self, key: str, width: int) -> Line:
        count = f"{len(self.workspace.model.collections.get(key, ())):,}"
        if self.search.value and key in self._found:
            count = f"{len(self._found[key]):,} of {count}"
        return spread(key, dim(count), width)


def _draw_item(item: CollectionItem, width: int) -> Line:
    name, *facts = item_cells(item)
    return spread(name, [piece for fact in reversed(facts) for piece in ("  ", *pieces(fact))], width)
