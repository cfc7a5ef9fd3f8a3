"""The table of weights, beside all that is known of the selected one."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.inspect.entries import Entry, Totals
from ckptscope.analysis.inspect.readings import FIGURES, Readings
from ckptscope.analysis.inspect.repeats import Repeated, with_layers_folded
from ckptscope.analysis.inspect.scopes import Leaf, Scope, scope_tree
from ckptscope.analysis.inspect.search import Search
from ckptscope.analysis.scan.scanner import CancelledError
from ckptscope.errors import CkptscopeError
from ckptscope.model import Model, Tensor
from ckptscope.render.inspect.details import (
    Item,
    brief_stats,
    distribution_lines,
    entry_heading,
    entry_of,
    few_values,
    scope_lines,
)
from ckptscope.render.inspect.summary import about_lines, heading, problem_lines
from ckptscope.render.inspect.table import TensorTable
from ckptscope.render.layout.lines import Line, bold, dim, sections, to_plain
from ckptscope.render.layout.text import as_flags
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.report import GoTo, Link, Page, Report, failure_lines, link_section
from ckptscope.tui.widgets.rows import Header
from ckptscope.tui.widgets.scope_tree import ScopeTreeModel
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.widgets.strips import literal
from ckptscope.tui.workspace import Selected, Workspace

_AUTO_CHECK_MAX_NBYTES, _AUTO_CHECK_MAX_TENSORS = 1 << 30, 5000
_AUTO_FOLD_MAX_TENSORS = 10_000
"""Comparing the layers of a larger model would delay the first screen."""
_CHECK_DELAY = 0.3
"""Reading every value waits until the screen has been drawn."""
_LARGE_SIZE, _DWELL_SECONDS = 1 << 20, 0.08
"""A large tensor is read, and a scope summed up, only once the cursor has rested on it for so long."""
_ORDERS = ("name", "size", "std", "max", "mean", "params", "shape", "type")


class VariablesView(View, ScopeTreeModel):
    DEFAULT_CLASSES = "stacking"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", tooltip="Filter the names as you type", priority=True),
        Binding("s", "sort", "Sort", tooltip="Sort by name, by size or by the next column"),
        Binding("m", "map", "Map", tooltip="Show a map of layers by tensors, to spot outliers"),
        Binding("u", "fold", "Unfold", tooltip="Show repeated layers one by one, or folded"),
        Binding("x", "mark", "Mark", tooltip="Mark the tensor or scope, for export"),
        Binding("e", "export", "Export", tooltip="Export the marked tensors, or else the selected ones"),
        Binding("c", "check", "Check", tooltip="Read every tensor, and give the verdict of `check`"),
        Binding("n", "next_flaw", "Flaw", tooltip="Go to the next tensor that the check reports"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pane: TreePane[Item] = TreePane(
            self, "Variables", "part of a name", self._header, opens="Values"
        )
        self.details = Report("Details")
        self.order: str = workspace.order
        self.readings = Readings()
        self.marked: set[str] = set()
        """By their keys."""
        self.folds: bool | None = None
        self._table = TensorTable(self.readings)
        self._wanted: Tensor | None = None
        self._reading: tuple[str, Task] | None = None

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    def on_mount(self) -> None:
        self.set_interval(0.3, self._show_progress)

    def _show_progress(self) -> None:
        if self._reading and self.display:
            self._show_status()

    def load(self) -> None:
        self.workers.cancel_group(self, "read")
        self._reading = None
        in_background(self, "entries", lambda _: self.workspace.readings(), self._list, self.show_error)

    def _list(self, readings: Readings) -> None:
        self.readings, self._table = readings, TensorTable(readings)
        self.marked = {key for key in self.marked if key in self.workspace.model.weights}
        self._sort()
        if self._wanted is not None and self.display:
            self.reveal(self._wanted)
        self._show_status()
        tensors = [entry.tensor for entry in readings.entries[: _AUTO_CHECK_MAX_TENSORS + 1]]
        is_small = len(tensors) <= _AUTO_CHECK_MAX_TENSORS
        is_small = is_small and sum(tensor.nbytes for tensor in tensors) <= _AUTO_CHECK_MAX_NBYTES
        if is_small and not any(source.is_remote for source in self.workspace.model.sources):
            self._read(_CHECK_DELAY)

    @property
    def _is_folded(self) -> bool:
        return len(self.readings.entries) <= _AUTO_FOLD_MAX_TENSORS if self.folds is None else self.folds

    def _sort(self, at: str | None = None) -> None:
        entries, order, table, is_folded = self.readings.entries, self.order, self._table, self._is_folded

        @cache
        def search() -> Search:
            if order in ("name", "size"):
                return Search(scope_tree(entries, "size" if order == "size" else "name"))
            leaves = [Leaf(each.name, each, (), Totals.of([each])) for each in entries]
            return Search(Scope("", table.sorted_by(order, leaves)))

        def roots(query: str) -> list[Item]:
            root = search().find(query)
            if query:
                return [root] if root.children else []
            return [with_layers_folded(root) if is_folded else root]

        match = f" that match {', '.join(self.workspace.match)}" if self.workspace.match else ""
        self.pane.title = f"Variables{match} by {order}"
        self.pane.load(roots, at)

    def reveal(self, target: Tensor) -> None:
        """It may be asked before the tensors have been listed."""
        entries = self.readings.entries
        name = next((entry.name for entry in entries if target in (entry.tensor, *entry.stored)), None)
        self._wanted = target if name is None else None
        if name is not None:
            self.pane.reveal(name)
        elif entries:
            self._drop_match()
        self.focus_first()

    def cancel(self) -> bool:
        return super().cancel() or self._drop_match()

    def _drop_match(self) -> bool:
        if had_match := self.workspace.drop_match():
            self.load()
        return had_match

    def selected(self) -> Selected | None:
        item, command = self.pane.list.item, self.workspace.command
        if item is None:
            return None
        if isinstance(item, Scope):
            before, brace, rest = item.name.rstrip("/.").partition("{")
            match = ("--match", before + (f"*{rest.partition('}')[2]}" if brace else "")) if item.name else ()
            return Selected(item.name or self.workspace.model.path, command("inspect", *match))
        entry = entry_of(item)
        real = ["--dequantize"] if entry.scheme else []
        fetch = next(iter(self.workspace.model.graph_values.get(entry.tensor.name, ())), None)
        return Selected(entry.name, command("get-tensor", entry.name, *real, "--stats"), entry.tensor, fetch)

    def is_group(self, item: Item) -> bool:
        return isinstance(item, Scope) and not isinstance(item, Repeated)

    def _header(self, width: int) -> Line:
        return self._table.header(width, self.order)

    def on_header_clicked(self, event: Header.Clicked) -> None:
        self._sort_by(self._table.column_at(event.x, self.pane.list.row_width, self.order))

    def draw(self, item: Item, label: str, width: int) -> Line:
        label = label.removeprefix("/") or ("matches" if self.pane.search.value else "all tensors")
        is_marked = bool(self.marked) and all(key in self.marked for key in _keys(item))
        columns = self._table.columns(self.pane.list.row_width, self.order)
        return self._table.row(item, label, width, columns, is_marked=is_marked)

    def on_row_list_moved(self) -> None:
        item, model = self.pane.list.item, self.workspace.model
        if isinstance(item, Leaf | Entry):
            entry = entry_of(item)
            delay = _DWELL_SECONDS if entry.tensor.size > _LARGE_SIZE else 0
            self.details.load(partial(self._tensor_page, entry), partial(entry_heading, entry), delay=delay)
        elif isinstance(item, Scope):
            title = [bold(item.name)] if item.name else list(heading(model))
            self.details.load(
                lambda _: partial(self._scope_page, model, item), lambda _: title, delay=_DWELL_SECONDS
            )
        else:
            self.details.show(lambda width: ())

    def on_row_list_chosen(self) -> None:
        if isinstance(self.pane.list.item, Repeated):
            self.pane.list.action_toggle_row()
        else:
            self.post_message(GoTo("values"))

    def _scope_page(self, model: Model, scope: Scope, width: int) -> Iterator[Line | Link]:
        if isinstance(scope, Repeated):
            yield from self._table.across_layers(scope, width)
            return
        if scope.name:
            yield from sections([bold(scope.name)], scope_lines(scope, width))
            return
        problems = problem_lines(model.problems)
        if (health := self.readings.health) is not None:
            from ckptscope.render.check.health import health_report

            problems = health_report(health, width)
        is_sound = not (model.problems or (health and (health.findings or health.not_checked)))
        about = (scope_lines(scope, width), about_lines(model, width, with_metadata=False))
        parts = (*about, () if self.details.is_short else problems) if is_sound else (problems, *about)
        yield from sections(
            list(heading(model))[self.details.is_short :], *parts, map(dim, map(as_flags, model.notes))
        )
        if self.workspace.has("metadata"):
            yield from ("", Link("Its metadata", "metadata", None))

    def _tensor_page(self, entry: Entry, task: Task) -> Page:
        links, readings = _reference_links(self.workspace.model, entry.tensor), self.readings
        try:
            stats, values = self.workspace.stats(entry.tensor, task), few_values(entry.tensor)
        except CancelledError:
            raise
        except CkptscopeError as error:
            task.check()
            fault = failure_lines(error)
            return lambda width: [*sections([bold(entry.name)], fault), *links]
        readings.stats[entry.tensor] = stats
        self.call_later(self.pane.list.refresh)

        def page(width: int) -> list[Line | Link]:
            found = (
                brief_stats(stats, width)
                if self.details.is_short
                else distribution_lines(stats, values, width)
            )
            title, *facts = entry_heading(entry, width)
            parts = (
                ([title, facts[0]], found, facts[1:]) if self.details.is_short else ([title, *facts], found)
            )
            return [*sections(*parts), *links]

        return page

    def action_sort(self) -> None:
        self._sort_by(_ORDERS[(_ORDERS.index(self.order) + 1) % len(_ORDERS)])

    def _sort_by(self, order: str) -> None:
        self.order = order
        self._sort(None if order in ("name", "size") else "")
        if order in FIGURES and not (self.readings.has_all_stats or self._reading):
            self._read(0)

    def action_fold(self) -> None:
        self.folds = not self._is_folded
        self._sort()

    def action_map(self) -> None:
        self.post_message(GoTo("map", is_step=False))

    def action_mark(self) -> None:
        if (item := self.pane.list.item) is not None:
            keys = set(_keys(item))
            self.marked = self.marked - keys if keys <= self.marked else self.marked | keys
            self.pane.list.action_move(isinstance(item, Leaf | Entry))
            self._show_status()

    def action_export(self) -> None:
        from ckptscope.tui.dialogs.save import export_prompt

        item = self.pane.list.item
        if keys := self.marked or set(_keys(item) if item else ()):
            self.app.push_screen(export_prompt(self.workspace.model, keys), self.show_message)

    def action_check(self) -> None:
        if self.readings.health is None:
            self._read(0, checks_first=True)
        self.pane.reveal("")

    def _read(self, delay: float, *, checks_first: bool = False, then_go: bool = False) -> None:
        """The statistics, and then the check; or the other way round."""
        readings, model = self.readings, self.workspace.model
        is_check = readings.health is None and (checks_first or readings.has_all_stats)
        if readings.has_all_stats and not is_check:
            return

        def work(task: Task) -> None:
            if is_check:
                readings.check(model, task.scanner)
            else:
                readings.read_stats(task.scanner)

        def end(error: CkptscopeError | None) -> None:
            self._reading = None
            if error is not None:
                self.show_error(error)
            elif is_check:
                if then_go:
                    self.action_next_flaw()
                else:
                    self.pane.list.move_to(self.pane.list.cursor)
            elif self.order in FIGURES:
                self._sort()
            if error is None:
                self._read(0)
            self._show_status()

        self._reading = (
            "checking" if is_check else "reading",
            in_background(self, "read", work, end, end, delay=delay),
        )
        self._show_status()

    def _show_status(self) -> None:
        status, health = "c checks every value", self.readings.health
        if health is not None:
            from ckptscope.render.check.health import short_verdict

            status = to_plain(short_verdict(health))
        elif self._reading is not None:
            status = f"{self._reading[0]}: {self._reading[1].fraction or 0:.0%}"
        self.pane.border_subtitle = literal(f"{len(self.marked):,} marked · " * bool(self.marked) + status)
        self.pane.set_class(health is not None and health.has_fault, "has-error")
        self.pane.set_class(
            bool(health and not health.has_fault and (health.findings or health.not_checked)), "has-warning"
        )
        self.pane.list.refresh()

    def action_next_flaw(self) -> None:
        if self.readings.flaws:
            self.pane.reveal_next(list(self.readings.flaws))
        elif self.readings.health is not None:
            self.show_message("The check names no tensor. Its verdict is on the first row.")
        else:
            self._read(0, checks_first=True, then_go=True)


def _keys(item: Item) -> Iterator[str]:
    entries = item.entries() if isinstance(item, Scope) else [entry_of(item)]
    return (each.tensor.name for each in entries)


def _reference_links(model: Model, tensor: Tensor) -> list[Line | Link]:
    from ckptscope.analysis.graph.references import references_to

    found = references_to(model, tensor)
    users = [
        Link([node.name, dim(f"  {node.op}" + ("" if role == "model" else f", {role}"))], "nodes", node.name)
        for node, role in found.users
    ]
    return [
        *link_section("Collections", [Link(key, "collections", (key, tensor)) for key in found.collections]),
        *link_section("Used by", users),
    ]
