"""The model's layers, drawn with their edges, and with a run's values or a comparison's errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from ckptscope.analysis.graph.layers.flow import Flow, flow_on
from ckptscope.analysis.graph.layers.repeats import Repeat
from ckptscope.analysis.inspect.search import name_test
from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import RunRequest
from ckptscope.errors import CkptscopeError
from ckptscope.render.graph.layers import LayerRow, layer_rows, totals_of
from ckptscope.render.graph.marks import LayerTable, error_marks, value_marks
from ckptscope.render.layout.lines import Line, bold, dim, to_plain
from ckptscope.render.layout.text import as_flags
from ckptscope.runtime.memory import within_free_memory
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.feeds import Feeds
from ckptscope.tui.views.base import COMPARISON_VERDICTS, View
from ckptscope.tui.views.running import ask_for_feeds, labelled
from ckptscope.tui.widgets.layer_pages import layer_page
from ckptscope.tui.widgets.report import GoTo, Report, failure_lines
from ckptscope.tui.widgets.rows import Header, RowList
from ckptscope.tui.widgets.search import SearchBox
from ckptscope.tui.widgets.strips import literal
from ckptscope.tui.workspace import FetchRequest, Selected, Workspace

if TYPE_CHECKING:
    from ckptscope.analysis.diff.run.by_layer import ByLayer


class GraphView(View):
    DEFAULT_CLASSES = "stacking"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter", tooltip="Filter by name or op as you type", priority=True),
        Binding("v", "run_all", "Run all", tooltip="Run the model, and show every layer's values"),
        Binding(
            "d", "compare", "Errors", tooltip="Run both models on other feeds, and show each layer's error"
        ),
        Binding("n", "next_fault", "Fault", tooltip="Go to the first NaN, or to where the models differ"),
        Binding("u,space", "fold", "Fold", tooltip="Show one block of a repeat, or all of them"),
        Binding("right,l", "fold(True)", show=False),
        Binding("left,h", "fold(False)", show=False),
        Binding("m", "nodes", "Raw nodes", tooltip="Show the graph's own nodes"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.list: RowList[int] = RowList(lambda at, width: self._table_for(width).row(at), opens="Values")
        self.header = Header(self.list, lambda width: self._table_for(width).header() if self.rows else "")
        self.search = SearchBox(self.list, "part of a name or an op")
        self.pane = Vertical(self.header, self.list, self.search, classes="pane")
        self.details = Report("Details")
        self.flow: Flow | None = None
        self.rows: Sequence[LayerRow] = ()
        self.report: RunReport | None = None
        self.compared: ByLayer | None = None
        self._failure: CkptscopeError | None = None
        """What stopped the last run or comparison. The figures in the table are then partial or older."""
        self._unfolded: set[Repeat] = set()
        self._table: tuple[int, LayerTable] | None = None
        self._tasks: dict[str, Task] = {}
        self._wanted: str | None = None

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    def on_mount(self) -> None:
        self.set_interval(0.2, self._show_progress)

    def _show_progress(self) -> None:
        if self._tasks:
            self._show_status()

    @property
    def row(self) -> LayerRow | None:
        return self.rows[self.list.cursor] if self.rows else None

    def load(self) -> None:
        """Values that were shown are computed again, for the new model."""
        model, had_values = self.workspace.model, self.report is not None
        self._wanted = self.flow.layers[self.row.layers[0]].name if self.flow and self.row else None
        self.workers.cancel_node(self)
        self.flow = self.report = self.compared = self._failure = None
        self._tasks = {}
        self._show_rows((), None)
        if model.graph is None:
            self.show_no_graph()
            return
        self.show_note()
        self.list.why_empty = "Tracing the layers…"

        def show(flow: Flow) -> None:
            self.flow = flow
            self._go_to(None if self._wanted is None else flow.place_of(self._wanted))
            if not any(each.sources for each in flow.layers):
                fail(CkptscopeError("No layer leads from an input to an output."))
            elif had_values and self.workspace.feeds is not None:
                self._run(self.workspace.feeds)
            if self.display:
                self.enter()

        def fail(error: CkptscopeError) -> None:
            self.show_note("The layers cannot be drawn.", error.summary, "m shows the graph's own nodes.")

        in_background(self, "flow", lambda _: self.workspace.flow(), show, fail)

    def enter(self) -> None:
        if self._can_compare() and self.compared is None and "compare" not in self._tasks:
            self._compare(None)

    def reveal(self, target: str) -> None:
        self._wanted = target
        if self.flow is not None and (at := self.flow.place_of(target)) is not None:
            self._go_to(at)

    def _go_to(self, at: int | None) -> None:
        """A repeat is unfolded if the layer is not in its first block."""
        repeats = self.flow.repeats if self.flow and at is not None else ()
        self._unfolded.update(each for each in repeats if at in range(each.start + each.length, each.stop))
        with self.search.prevent(SearchBox.Changed):
            self.search.value, self.search.display = "", self.search.has_focus
        self._list(at)

    def on_input_changed(self) -> None:
        self._list(self.row.layers[0] if self.row else None)

    def _list(self, at: int | None, *, on_heading: bool = False) -> None:
        if (flow := self.flow) is None:
            return
        query, unfolded = self.search.value.strip(), frozenset(self._unfolded)

        def lay_out(task: Task) -> list[LayerRow]:
            if not query:
                rows = layer_rows(flow, flow.repeats, unfolded)
                for row in (row for row in rows if row.is_heading):
                    row.cells[1] = ("▾ " if row.repeat in unfolded else "▸ ") + row.cells[1]
                return rows
            fits, rows = name_test(query), layer_rows(flow, ())
            return [
                row._replace(cells=["", *row.cells[1:]])
                for row, layer in zip(rows, flow.layers, strict=True)
                if any(fits(f"{layer.title} {layer.op} {step.name} {step.op}") for step in layer.steps)
            ]

        in_background(
            self, "rows", lay_out, lambda rows: self._show_rows(rows, at, on_heading), self.show_error
        )

    def _show_rows(self, rows: Sequence[LayerRow], at: int | None, on_heading: bool = False) -> None:
        self.rows = rows
        places = (n for n, row in enumerate(rows) if at in row.layers and row.is_heading == on_heading)
        why = "No layer matches. The raw nodes (m) also list reshapes, casts and the like."
        self.list.show(range(len(rows)), next(places, 0), why_empty=why if self.search.value else "")
        self._redraw()

    def _redraw(self) -> None:
        self._table = None
        self.list.move_to(self.list.cursor)
        self.header.refresh()
        self._show_status()

    def _table_for(self, width: int) -> LayerTable:
        if self._table is None or self._table[0] != width:
            values = [value_marks(self.flow, self.report.described)] if self.flow and self.report else []
            errors = [error_marks(self.compared)] if self.compared and (width > 110 or not values) else []
            self._table = width, LayerTable(self.rows, [*values, *errors], width)
        return self._table[1]

    def _show_status(self) -> None:
        found = f": {len(self.rows):,} found" if self.search.value.strip() and self.flow else ""
        self.pane.border_title = f"Layers{found}"
        verdict = [COMPARISON_VERDICTS[self.compared.diff.verdict].text] if self.compared else []
        verdict = ["the last run failed"] if self._failure else verdict
        running = [f"{verb}: {task.fraction or 0:.0%}, Esc stops" for verb, task in self._tasks.items()]
        self.pane.border_subtitle = literal(
            " · ".join(running or ([*verdict, *totals_of(self.flow)][:3] if self.flow else ()))
        )

    def selected(self) -> Selected | None:
        if self.flow is None or self.row is None:
            return None
        layer = self.flow.layers[self.row.layers[-1 if self.row.is_heading else 0]]
        return Selected(layer.name, self.workspace.command("graph", "--layers"), None, layer.output or None)

    def on_row_list_moved(self) -> None:
        self.refresh_bindings()
        if self.flow is None or (row := self.row) is None:
            self.details.show(lambda width: ())
            return
        page = partial(
            layer_page, self.workspace.model, self.flow, row, self.report, self.compared, self.details
        )
        self.details.load(lambda _: page(), lambda _: [bold(row.cells[1].strip())])

    def on_row_list_chosen(self) -> None:
        if self.row is not None and self.row.is_heading:
            self.action_fold()
        elif (selected := self.selected()) and selected.fetch:
            self.post_message(GoTo("run", FetchRequest(selected.fetch, opens_values=True)))
        else:
            self.show_message("This layer has no one output. Its raw nodes (m) can be run.")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        needs = {
            "nodes": self.workspace.model.graph is not None,
            "run_all": self.flow is not None,
            "compare": self._can_compare(),
            "next_fault": self.report is not None or self.compared is not None,
            "fold": self.row is not None and self.row.repeat is not None,
        }
        return needs.get(action, True) and super().check_action(action, parameters)

    def cancel(self) -> bool:
        if super().cancel():
            return True
        stopped, self._tasks = self._tasks, {}
        for group in stopped:
            self.workers.cancel_group(self, group)
        self._show_status()
        return bool(stopped)

    def action_nodes(self) -> None:
        """An input may be part of a pipeline, whose nodes are better left hidden."""
        layer = self.flow.layers[self.row.layers[0]] if self.flow and self.row else None
        self.post_message(
            GoTo("nodes", layer.output or None if layer and layer.sources else None, is_step=False)
        )

    def action_fold(self, to_unfold: bool | None = None) -> None:
        if self.row is not None and (repeat := self.row.repeat) and to_unfold != (repeat in self._unfolded):
            self._unfolded ^= {repeat}
            self._list(self.row.layers[0], on_heading=self.row.is_heading)

    def action_next_fault(self) -> None:
        from ckptscope.render.diff.run import run_conclusion

        if (at := self._first_fault()) is not None:
            self._go_to(at)
        elif self._failure is not None:
            self.show_message(f"The last run failed: {as_flags(self._failure.summary)}")
        elif self.compared is not None:
            self.show_message(to_plain(run_conclusion(self.compared.diff)))
        else:
            self.show_message("No layer gives a NaN or an Inf.")

    def _first_fault(self) -> int | None:
        described, layers = (
            self.report.described if self.report else {},
            self.flow.layers if self.flow else (),
        )
        found = [(at, described[each.output]) for at, each in enumerate(layers) if each.output in described]
        places = [*(at for at, each in found if each.nan), self.compared and self.compared.first]
        places += (*(at for at, each in found if each.inf), self.compared and self.compared.costliest)
        return next((at for at in places if isinstance(at, int)), None)

    def _start(self, verb: str, key: str, work: Callable[[Task], Callable[[], None]]) -> None:
        """`work` returns what to do on the screen's thread. `key` is the one that starts it again."""

        def end(act: Callable[[], object]) -> None:
            del self._tasks[verb]
            self._show_status()
            act()

        def fail(error: CkptscopeError) -> None:
            lines: list[Line] = [*failure_lines(error), "", dim(f"{key} runs it again, with other feeds.")]
            self._failure, self.workspace.has_good_feeds = error, False
            end(partial(self.details.show, lambda width: lines))

        self._tasks[verb] = in_background(self, verb, work, end, fail)
        self._show_status()

    def action_run_all(self) -> None:
        ask_for_feeds(self, (), self._run, self.show_error)

    def _run(self, feeds: Feeds) -> None:
        model, flow = self.workspace.model, self.flow
        if flow is None:
            return

        def show(report: RunReport, sized: Flow) -> None:
            self.report, self._failure = report, report.failure
            if [each.output for each in sized.layers] == [each.output for each in flow.layers]:
                self.flow = sized
            self._list(self.row.layers[0] if self.row else None)
            if report.failure is not None:
                self.workspace.has_good_feeds = False
                self.show_error(report.failure)

        def work(task: Task) -> Callable[[], None]:
            request = RunRequest((), feeds.inputs(), described={each.output for each in flow.layers})
            with within_free_memory():
                report = labelled(run_model(model, request, task.advance), feeds)
            return partial(show, report, flow_on(model, flow, report.fed_shapes))

        self._start("run", "v", work)

    def _can_compare(self) -> bool:
        asked = self.workspace.comparison
        return self.flow is not None and asked is not None and asked.other.graph is not None

    def action_compare(self) -> None:
        ask_for_feeds(self, (), self._compare, self.show_error)

    def _compare(self, feeds: Feeds | None) -> None:
        model, asked, flow = self.workspace.model, self.workspace.comparison, self.flow
        if asked is None or flow is None:
            return

        def show(compared: ByLayer) -> None:
            self.compared, self.report, self._failure = compared, None, None
            if feeds is None and compared.diff.feeds:
                self.workspace.feeds, self.workspace.has_good_feeds = Feeds(values=compared.diff.feeds), True
            self._redraw()
            if compared.first is not None:
                self._go_to(compared.first)

        def work(task: Task) -> Callable[[], None]:
            from ckptscope.analysis.diff.run.by_layer import by_layer

            return partial(
                show, by_layer(asked.run(model, feeds.inputs() if feeds else None, task.advance), flow)
            )

        self._start("compare", "d", work)
