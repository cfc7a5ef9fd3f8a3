"""Computing a tensor of the graph, and what came of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.graph.ports import Port, likely_outputs
from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.non_finite import Occurrence
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import RunRequest
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.render.inspect.details import distribution_lines, few_values, tensor_facts
from ckptscope.render.layout.lines import (
    Line,
    accent,
    bad,
    bold,
    dim,
    good,
    line_width,
    sections,
    titled,
    warn,
)
from ckptscope.render.layout.rows import abridged, compact_shape, error_lines, spread
from ckptscope.render.layout.text import as_flags, plural
from ckptscope.render.run.observations import non_finite_lines
from ckptscope.render.run.results import random_input_text, top_lines
from ckptscope.render.tensor.stats import non_finite_mark
from ckptscope.runtime.memory import within_free_memory
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.feeds import Feeds
from ckptscope.tui.views.base import View
from ckptscope.tui.views.running import ask_for_feeds, labelled
from ckptscope.tui.widgets.report import GoTo, Link, Report, failure_lines, link_section
from ckptscope.tui.widgets.rows import RowList
from ckptscope.tui.workspace import FetchRequest, Selected, Workspace


@dataclass(frozen=True)
class FetchRow:
    """A fetch, and how far it has come."""

    fetch: str
    note: str = ""
    feeds: Feeds = field(default_factory=Feeds)
    first_nan: bool = False
    task: Task | None = None
    """Set while it runs."""
    report: RunReport | None = None
    error: CkptscopeError | None = None

    @property
    def tensor(self) -> Tensor | None:
        """Its real values."""
        outputs = self.report.outputs if self.report else ()
        return (outputs[0].real or outputs[0]).tensor if outputs else None

    @property
    def occurrence(self) -> Occurrence | None:
        found = self.report.non_finite if self.report else None
        return None if found is None else found.first_nan or found.first_inf


class RunView(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "app.run", "Run"),
        Binding(
            "n", "app.run(True)", "First NaN", tooltip="Run, and go to the node that makes the first NaN"
        ),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.list: RowList[FetchRow] = RowList(_draw, opens="Run or open")
        self.details = Report("Result")
        self._graph_size = 0

    def compose(self) -> ComposeResult:
        self.list.add_class("pane").border_title = "Fetches"
        yield from (self.list, self.details, self.note)

    def on_mount(self) -> None:
        self.set_interval(0.2, self._show_progress)

    def load(self) -> None:
        """Results came from the old values, so only their names are kept."""
        model = self.workspace.model
        self.workers.cancel_node(self)
        if model.graph is None:
            self.list.show(())
            self.show_no_graph()
            return
        self.show_note()
        kept = self.list.rows if self._graph_size == len(model.graph.nodes) else ()
        self.list.show([FetchRow(each.fetch, each.note) for each in kept], self.list.cursor)

        self._graph_size = len(model.graph.nodes)

        def offer(ports: list[Port]) -> None:
            known = {row.fetch for row in self.list.rows}
            new = [FetchRow(port.name, port.note) for port in ports if port.name not in known]
            why = "Press r on a node in Graph."
            self.list.show([*self.list.rows, *new], self.list.cursor, why_empty=why)

        in_background(self, "outputs", lambda _: likely_outputs(model), offer, self.show_error)

    def reveal(self, target: FetchRequest) -> None:
        if self.workspace.model.graph is None:
            return
        row = FetchRow(target.fetch, first_nan=target.first_nan)
        if all(each.fetch != target.fetch for each in self.list.rows):
            self.list.show([row, *self.list.rows])
        self.list.move_to([each.fetch for each in self.list.rows].index(target.fetch))

        def start(feeds: Feeds) -> None:
            self._start(replace(row, feeds=feeds), target.opens_values)

        ask_for_feeds(self, [row.fetch], start, partial(self._fail, row), reuses=target.opens_values)

    def _start(self, row: FetchRow, opens_values: bool) -> None:
        model = self.workspace.model

        def finish(report: RunReport) -> None:
            done = replace(row, report=report)
            self._update(done)
            if opens_values and self.display and done.tensor is not None and self.list.current is done:
                self.post_message(GoTo("values", is_step=False))
            if (occurrence := done.occurrence) is not None and self.display:
                self.show_message(
                    f"The first {'NaN' if occurrence.output.stats.nan else 'Inf'} is here. Esc shows why."
                )
                source = occurrence.node if occurrence.origin == "computed" else occurrence.tensor
                self.post_message(GoTo("nodes", source))

        def work(task: Task) -> RunReport:
            request = RunRequest([row.fetch], row.feeds.inputs(), first_nan=row.first_nan)
            with within_free_memory():
                return labelled(run_model(model, request, task.advance), row.feeds)

        task = in_background(self, f"run {row.fetch}", work, finish, partial(self._fail, row))
        self._update(replace(row, task=task))

    def _fail(self, row: FetchRow, error: CkptscopeError) -> None:
        self.workspace.has_good_feeds = False
        self._update(replace(row, error=error))

    def _update(self, row: FetchRow) -> None:
        rows = [row if each.fetch == row.fetch else each for each in self.list.rows]
        self.list.show(rows, self.list.cursor)

    def _show_progress(self) -> None:
        if any(row.task for row in self.list.rows):
            self.list.refresh()

    def cancel(self) -> bool:
        running = [row for row in self.list.rows if row.task]
        for row in running:
            self.workers.cancel_group(self, f"run {row.fetch}")
            self._update(FetchRow(row.fetch, "The run was stopped."))
        return bool(running) or super().cancel()

    def selected(self) -> Selected | None:
        if (row := self.list.current) is None:
            return None
        words = [*row.feeds.words(), *["--first-nan"] * row.first_nan]
        command = self.workspace.command("run", "--fetch", row.fetch, *words)
        return Selected(row.fetch, command, row.tensor, row.fetch, row.report.outputs if row.report else ())

    def on_row_list_moved(self) -> None:
        row = self.list.current
        self.details.show(lambda width: () if row is None else _page(row, width))

    def on_row_list_chosen(self) -> None:
        if (row := self.list.current) is not None and row.task is None:
            is_done = row.tensor is not None
            self.post_message(GoTo("values") if is_done else GoTo("run", FetchRequest(row.fetch)))


def _draw(row: FetchRow, width: int) -> Line:
    state: Line = ""
    if row.task is not None:
        state = warn(f"running {row.task.fraction or 0:.0%}")
    elif row.error or (row.report and row.report.failure):
        state = bad("failed")
    elif row.report and row.report.outputs:
        output = row.report.outputs[0]
        state = non_finite_mark(output.stats) or good(compact_shape(output.tensor.shape))
    return spread(abridged(row.fetch, width - line_width(state) - 1), state, width)


def _page(row: FetchRow, width: int) -> list[Line | Link]:
    report, title = row.report, [bold(row.fetch)]
    if row.error is not None:
        lines = sections(title, failure_lines(row.error), [accent("r tries again, with other feeds.")])
    elif report is not None:
        lines = _report_lines(row, report, width)
    elif row.task is not None:
        lines = sections(title, [dim("Running… Esc stops it.")])
    else:
        note = [dim(row.note)] if row.note else []
        lines = sections(
            title + note, [accent("Enter computes it."), dim("So does r, on any node in Graph.")]
        )
    outputs = report.outputs if report else []
    links = [Link(["Values of ", each.tensor.name], "values", (each.real or each).tensor) for each in outputs]
    return [*lines, *link_section("Go to", [*links, Link("Its node", "nodes", row.fetch)])]


def _report_lines(row: FetchRow, report: RunReport, width: int) -> Iterator[Line]:
    feeds: list[Line] = [
        [f"{name}  ", dim(text)] for name, text in {**row.feeds.typed, **row.feeds.options}.items()
    ]
    feeds += [dim("random  " + random_input_text(item)) for item in report.random_inputs]
    return sections(
        error_lines(report.failure) if report.failure else (),
        non_finite_lines(report.non_finite, is_random=bool(report.random_inputs), width=width)
        if report.non_finite
        else (),
        *(
            sections(
                [bold(each.tensor.name), *tensor_facts(each.tensor, width), *filter(None, [each.note])],
                titled("Top classes", top_lines(each.top or ())),
                distribution_lines(real.stats, few_values(real.tensor), width),
            )
            for each in report.outputs
            for real in [each.real or each]
        ),
        titled("Feeds", feeds),
        [
            *map(dim, map(as_flags, report.notes)),
            dim(f"Ran {plural(report.node_count, 'node')} on {report.device}."),
        ],
    )
