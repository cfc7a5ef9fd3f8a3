"""How two models' tensors differ: those of `diff A B -i`, or else a checkpoint and the one before it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.diff.overlay import shared_histograms
from ckptscope.analysis.diff.pairs import ALIKE, Pair
from ckptscope.analysis.diff.subtraction import b_minus_a
from ckptscope.analysis.diff.tree import DiffTree
from ckptscope.analysis.diff.weights import WeightsDiff
from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import Scope
from ckptscope.analysis.inspect.search import Search
from ckptscope.errors import CkptscopeError, NotFoundError
from ckptscope.escaping import command_line
from ckptscope.model import Tensor
from ckptscope.render.diff.details import (
    coloured,
    counts_cell,
    counts_lines,
    outcome_cell,
    pair_heading,
    pair_lines,
)
from ckptscope.render.diff.graph import graph_diff_lines
from ckptscope.render.diff.weights import conclusion, model_lines
from ckptscope.render.inspect.details import Item, distribution_lines, entry_heading, entry_of
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, Styled, bold, dim, line_width, sections, titled, to_plain
from ckptscope.render.layout.rows import spread, tail, tensor_label
from ckptscope.render.layout.text import as_flags
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.views.base import COMPARISON_VERDICTS, View
from ckptscope.tui.widgets.report import GoTo, Link, Page, Report, failure_lines, link_section
from ckptscope.tui.widgets.scope_tree import ScopeTreeModel
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import Selected, Workspace


class DiffView(View, ScopeTreeModel):
    DEFAULT_CLASSES = "stacking"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", tooltip="Filter the names as you type", priority=True),
        Binding("n", "next_change", "Next change", tooltip="Go to the next tensor that differs"),
        Binding("d", "subtract", "B-A", tooltip="Show a heatmap of B minus A"),
        Binding("a", "all", "All", tooltip="List every tensor by scope, or the changed ones by rank"),
        Binding("m", "map", "Map", tooltip="Show a map of layers by tensors, coloured by change"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pane: TreePane[Item] = TreePane(self, "Changes from A to B", "part of a name", opens="Values")
        self.details = Report("Details")
        self.compared: DiffTree | None = None
        self.shows_all = False
        self._is_stale = True

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    def load(self) -> None:
        """A comparison reads both models whole, so it waits until it is looked at."""
        self._is_stale, self.compared = True, None
        self.workers.cancel_group(self, "diff")
        if self.display:
            self.enter()

    def enter(self) -> None:
        if not self._is_stale:
            return
        self._is_stale = False

        def show(compared: DiffTree) -> None:
            self.show_note()
            item = self.pane.list.item
            self.pane.list.show(())  # Its rows are of the earlier comparison.
            self.compared, diff = compared, compared.diff
            self.workspace.other = diff.b if diff.a is self.workspace.model else diff.a
            self._list(None if item is None else item.name)

        def fail(error: CkptscopeError) -> None:
            if isinstance(error, NotFoundError):
                why = "There is nothing to compare this model with.", error.summary
                self.show_note(*why, "C compares it with any other model.")
            else:
                self.show_note(*filter(None, failure_lines(error)))

        task = in_background(self, "diff", self.workspace.compared, show, fail)
        self.show_note("")
        if self.display:
            self.focus_first()
        self.note.wait_for(task, lambda width: ["", "Comparing every tensor."])

    def _list(self, at: str | None = None) -> None:
        if (compared := self.compared) is None:
            return
        shows_all = self.shows_all
        search = cache(lambda: Search(compared.root if shows_all else Scope("", [*compared.ranked])))
        counts, b = compared.counts_in(compared.root), tail(os.path.normpath(compared.diff.b.path), 36)
        hidden = {"alike": sum(counts.get(each, 0) for each in ALIKE), "left aside": counts.get("left aside")}
        listed = ", ".join(f"{count:,} {word}" for word, count in hidden.items() if count and not shows_all)
        self.pane.title = f"All tensors, from A to {b}" if shows_all else f"Changes by size, from A to {b}"
        self.pane.border_subtitle = listed and f"not listed: {listed}"

        def roots(query: str) -> list[Item]:
            root = search().find(query)
            compared.counts_in(root)  # It is remembered, so the screen's thread need not count.
            return [root] if root.children or not query else []

        self.pane.load(roots, at)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = self._pair() is not None if action == "subtract" else self.compared is not None
        return applies and super().check_action(action, parameters)

    def _pair(self) -> Pair | None:
        item = self.pane.list.item
        if self.compared is None or item is None or isinstance(item, Scope):
            return None
        outcome = self.compared.outcomes[entry_of(item).tensor]
        return outcome if isinstance(outcome, Pair) else None

    def action_all(self) -> None:
        self.shows_all = not self.shows_all
        self._list()

    def action_map(self) -> None:
        self.post_message(GoTo("map", "change"))

    def action_next_change(self) -> None:
        """In the order of their size, whichever list is shown."""
        if self.compared is None:
            return
        if names := [each.name for each in self.compared.ranked]:
            self.pane.reveal_next(names)
        else:
            self.show_message(to_plain(conclusion(self.compared.diff)))

    def action_subtract(self) -> None:
        pair, selected = self._pair(), self.selected()
        is_turned = pair is not None and pair.a.tensor.shape != pair.b.tensor.shape

        def show(tensor: Tensor | None) -> None:
            if tensor is None or selected is None:
                self.show_message(
                    "The two cannot be subtracted, as their shapes differ or one cannot be read."
                )
            elif self.display:
                self.post_message(
                    GoTo(
                        "values",
                        replace(selected, tensor=tensor, origin="B - A" + ", laid out as B" * is_turned),
                    )
                )

        if pair is not None:
            in_background(self, "tensor", lambda _: b_minus_a(pair), show, self.show_error)

    def selected(self) -> Selected | None:
        if (item := self.pane.list.item) is None or self.compared is None:
            return None
        diff = self.compared.diff
        command = self._command(diff, item.name.rstrip("/."))
        if isinstance(item, Scope):
            return Selected(item.name or diff.a.path, command)
        tensor = entry_of(item).tensor
        if isinstance(outcome := self.compared.outcomes[tensor], Pair):
            tensor = (outcome.b if diff.b is self.workspace.model else outcome.a).tensor
        return Selected(item.name, command, tensor)

    def _command(self, diff: WeightsDiff, name: str) -> str:
        """For a tensor or a scope or, with no name, for the whole comparison."""
        asked = self.workspace.comparison
        globs = [name] if name else (asked and asked.match) or ()
        match = [word for glob in globs for word in ("--match", glob)]
        if asked is None:
            return command_line("diff", diff.a.path, diff.b.path, *match)
        return self.workspace.command("diff", diff.b.path, *match, *asked.options)

    def draw(self, item: Item, label: str, width: int) -> Line:
        if self.compared is None:
            return ""
        if isinstance(item, Scope):
            cell = _scope_cell(self.compared, self._whole(item))
            style = f"bold {cell.style}"
        else:
            cell = outcome_cell(self.compared.outcomes[entry_of(item).tensor])
            style = cell.style
        label = label or ("matches" if self.pane.search.value else "both models")
        return spread(Styled(tensor_label(label, width - line_width(cell) - 1), style), cell, width)

    def _whole(self, scope: Scope) -> Scope:
        """The first row counts the hidden tensors too."""
        return self.compared.root if self.compared and not (scope.name or self.pane.search.value) else scope

    def on_row_list_moved(self) -> None:
        self.refresh_bindings()
        item, compared = self.pane.list.item, self.compared
        if item is None or compared is None:
            self.details.show(lambda width: ())
        elif isinstance(item, Scope):
            counts = counts_lines(compared.counts_in(self._whole(item)))
            lines = list(
                sections([bold(item.name)], counts) if item.name else _summary(compared.diff, counts)
            )
            self.details.show(lambda width: lines)
        elif isinstance(outcome := compared.outcomes[(entry := entry_of(item)).tensor], Pair):
            self.details.load(partial(self._pair_page, outcome), lambda _: pair_heading(outcome))
        else:
            page = partial(self._single_page, entry, coloured(outcome, outcome))
            self.details.load(page, partial(entry_heading, entry))

    def on_row_list_chosen(self) -> None:
        self.post_message(GoTo("values"))

    def _pair_page(self, pair: Pair, task: Task) -> Page:
        tensors = [] if pair.error else [pair.a.tensor, pair.b.tensor]
        stats = [self.workspace.stats(tensor, task) for tensor in tensors]
        histograms = shared_histograms(list(zip(tensors, stats, strict=True)), task.scanner)
        links = [
            Link(f"Values in {side}", "values", tensor) for side, tensor in zip("AB", tensors, strict=False)
        ]
        lines = partial(pair_lines, pair, stats, histograms, has_colour=not self.app.no_color)
        return lambda width: [*lines(width), *link_section("Go to", links)]

    def _single_page(self, entry: Entry, outcome: Line, task: Task) -> Page:
        stats = self.workspace.stats(entry.tensor, task)
        return lambda width: sections(
            [*entry_heading(entry, width), outcome], distribution_lines(stats, None, width)
        )


def _scope_cell(compared: DiffTree, scope: Scope) -> Styled:
    """Models whose tensors are alike can still differ in their graphs or settings, or be partly unread."""
    if scope is compared.root and not (compared.ranked or compared.diff.passes):
        return COMPARISON_VERDICTS[compared.diff.verdict]
    return counts_cell(compared.counts_in(scope))


def _summary(diff: WeightsDiff, counts: Iterable[Line]) -> Iterator[Line]:
    return sections(
        [conclusion(diff)],
        model_lines(diff.a, diff.b),
        [dim("Δ is the norm of B - A, over that of A.")],
        counts,
        titled("Settings", columns([key, f"{a} in A", f"{b} in B"] for key, a, b in diff.settings)),
        graph_diff_lines(diff.graph) if diff.graph is not None and not diff.graph.equal else (),
        map(dim, map(as_flags, diff.notes)),
    )
