"""The tree of stored tensors, beside all that is known of the selected one."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.inspect.entries import Entry, entries_of
from ckptscope.analysis.inspect.flaws import Flaws
from ckptscope.analysis.inspect.scopes import Leaf, Order, Scope, scope_tree
from ckptscope.analysis.inspect.search import Search
from ckptscope.analysis.scan.scanner import CancelledError
from ckptscope.errors import CkptscopeError
from ckptscope.model import Model, Tensor
from ckptscope.render.inspect.details import (
    Item,
    distribution_lines,
    entry_heading,
    entry_of,
    few_values,
    item_row,
    scope_lines,
)
from ckptscope.render.inspect.summary import about_lines, heading, problem_lines
from ckptscope.render.layout.lines import Line, bold, dim, sections
from ckptscope.render.layout.text import as_flags, plural
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.report import GoTo, Link, Page, Report, failure_lines, link_section
from ckptscope.tui.widgets.scope_tree import ScopeTreeModel
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import Selected, Workspace

_AUTO_CHECK_MAX_NBYTES, _AUTO_CHECK_MAX_TENSORS = 1 << 30, 5000
_CHECK_DELAY = 0.3
"""Reading every value waits until the screen has been drawn."""
_LARGE_SIZE, _DWELL_SECONDS = 1 << 20, 0.08
"""A large tensor is read, and a scope summed up, only once the cursor has rested on it for so long."""


class VariablesView(View, ScopeTreeModel):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", tooltip="Filter the names as you type", priority=True),
        Binding("s", "sort", "Sort", tooltip="Sort by name or by size"),
        Binding("n", "next_flaw", "NaN", tooltip="Go to the next tensor that is damaged or not finite"),
        Binding("c", "check", "Check", tooltip="Read every tensor, to mark damage, NaN and Inf", show=False),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pane: TreePane[Item] = TreePane(self, "Variables", "part of a name")
        self.details = Report("Details")
        self.order: Order = "name"
        self.flaws = Flaws()
        self._wanted: Tensor | None = None

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    def load(self) -> None:
        model = self.workspace.model
        self.workers.cancel_group(self, "check")
        in_background(
            self, "entries", lambda _: Flaws(entries_of(model, real=True)), self._list, self.show_error
        )

    def _list(self, flaws: Flaws) -> None:
        self.flaws = flaws
        self._sort()
        if self._wanted is not None and self.display:
            self.reveal(self._wanted)
        self._show_check_status()
        tensors = [entry.tensor for entry in flaws.entries[: _AUTO_CHECK_MAX_TENSORS + 1]]
        is_small = len(tensors) <= _AUTO_CHECK_MAX_TENSORS
        is_small = is_small and sum(tensor.nbytes for tensor in tensors) <= _AUTO_CHECK_MAX_NBYTES
        if tensors and is_small and not any(tensor.storage.is_remote for tensor in tensors):
            self._check(_CHECK_DELAY)

    def _sort(self) -> None:
        entries, order = self.flaws.entries, self.order
        search = cache(lambda: Search(scope_tree(entries, order)))

        def roots(query: str) -> list[Item]:
            root = search().find(query)
            return [root] if root.children or not query else []

        self.pane.title = f"Variables by {self.order}"
        self.pane.load(roots)

    def reveal(self, target: Tensor) -> None:
        """It may be asked before the tensors have been listed."""
        name = next(
            (entry.name for entry in self.flaws.entries if target in (entry.tensor, *entry.stored)), None
        )
        self._wanted = target if name is None else None
        if name is not None:
            self.pane.reveal(name)
        self.focus_first()

    def selected(self) -> Selected | None:
        item, command = self.pane.list.item, self.workspace.command
        if item is None:
            return None
        if isinstance(item, Scope):
            match = ("--match", item.name.rstrip("/.")) if item.name else ()
            return Selected(item.name or self.workspace.model.path, command("inspect", *match))

        entry = entry_of(item)
        real = ["--dequantize"] if entry.scheme else []
        fetch = next(iter(self.workspace.model.graph_values.get(entry.tensor.name, ())), None)
        return Selected(entry.name, command("get-tensor", entry.name, *real, "--stats"), entry.tensor, fetch)

    def draw(self, item: Item, label: str, width: int) -> Line:
        label = label.removeprefix("/") or ("matches" if self.pane.search.value else "all tensors")
        flaw = self.flaws.of_tensor.get(item.name) or ("!" if item.name in self.flaws.holders else "")
        return item_row(item, label, flaw, width, self.pane.list.size.width)

    def on_row_list_moved(self) -> None:
        item, model = self.pane.list.item, self.workspace.model
        if isinstance(item, Leaf | Entry):
            entry = entry_of(item)
            delay = _DWELL_SECONDS if entry.tensor.size > _LARGE_SIZE else 0
            self.details.load(partial(self._tensor_page, entry), partial(entry_heading, entry), delay=delay)
        elif isinstance(item, Scope):
            title = [bold(item.name)] if item.name else list(heading(model))
            self.details.load(
                lambda _: partial(_scope_page, model, item), lambda _: title, delay=_DWELL_SECONDS
            )
        else:
            self.details.show(lambda width: ())

    def on_row_list_chosen(self) -> None:
        self.post_message(GoTo("values"))

    def _tensor_page(self, entry: Entry, task: Task) -> Page:
        links, flaws = _reference_links(self.workspace.model, entry.tensor), self.flaws
        try:
            stats, values = self.workspace.stats(entry.tensor, task), few_values(entry.tensor)
        except CancelledError:
            raise
        except CkptscopeError as error:
            task.check()
            flaws.learn(entry, error)
            fault = failure_lines(error)
            return lambda width: [*sections(entry_heading(entry, width), fault), *links]
        else:
            flaws.learn(entry, stats)
            return lambda width: [
                *sections(entry_heading(entry, width), distribution_lines(stats, values, width)),
                *links,
            ]
        finally:
            if entry.name in flaws.of_tensor:
                self.call_later(self._show_check_status)

    def action_sort(self) -> None:
        self.order = "size" if self.order == "name" else "name"
        self._sort()

    def action_check(self) -> None:
        self._check(0)

    def _check(self, delay: float, *, then_go: bool = False) -> None:
        flaws = self.flaws

        def finish(_: None) -> None:
            self._show_check_status()
            if then_go:
                self.action_next_flaw()

        def fail(error: CkptscopeError) -> None:
            self._show_check_status()
            self.show_error(error)

        self.pane.border_subtitle = "checking values…"
        in_background(self, "check", lambda task: flaws.read_all(task.scanner), finish, fail, delay=delay)

    def _show_check_status(self) -> None:
        flaws = self.flaws
        if flaws.of_tensor:
            status = (
                plural(len(flaws.of_tensor), "tensor") + " flawed" + ("" if flaws.is_complete else " so far")
            )
        else:
            status = "no damage, NaN or Inf" if flaws.is_complete else "c checks every value"
        self.pane.border_subtitle = status if flaws.entries else ""
        self.pane.set_class(bool(flaws.of_tensor), "flawed")
        self.pane.list.refresh()

    def action_next_flaw(self) -> None:
        names, item = list(self.flaws.of_tensor), self.pane.list.item
        if names:
            after = names.index(item.name) + 1 if item is not None and item.name in names else 0
            self.pane.reveal(names[after % len(names)])
        elif self.flaws.is_complete:
            self.show_message("No tensor is damaged, or holds a NaN or an Inf.")
        else:
            self._check(0, then_go=True)


def _scope_page(model: Model, scope: Scope, width: int) -> Iterator[Line]:
    if scope.name:
        return sections([bold(scope.name)], scope_lines(scope, width))
    return sections(
        heading(model),
        problem_lines(model.problems),
        scope_lines(scope, width),
        about_lines(model, width),
        map(dim, map(as_flags, model.notes)),
    )


def _reference_links(model: Model, tensor: Tensor) -> list[Line | Link]:
    from ckptscope.analysis.graph.references import references_to

    found = references_to(model, tensor)
    users = [
        Link([node.name, dim(f"  {node.op}" + ("" if role == "model" else f", {role}"))], "graph", node.name)
        for node, role in found.users
    ]
    return [
        *link_section("Collections", [Link(key, "collections", (key, tensor)) for key in found.collections]),
        *link_section("Used by", users),
    ]
