"""Computing a tensor of the graph, and what came of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.graph import Port, likely_outputs
from ckptscope.analysis.run.execute import RunReport, run_model
from ckptscope.analysis.run.needs import needed_feeds
from ckptscope.analysis.run.non_finite import Culprit
from ckptscope.analysis.run.request import Inputs, RunRequest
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
from ckptscope.render.layout.text import plural
from ckptscope.render.run.observations import non_finite_lines
from ckptscope.render.run.results import random_input_text
from ckptscope.render.tensor.stats import non_finite_mark
from ckptscope.runtime.plan import MissingFeed
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.dialogs.feeds import FeedsForm
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.report import GoTo, Link, Report, failure_lines, link_section
from ckptscope.tui.widgets.rows import RowList
from ckptscope.tui.workspace import RunOrder, Selected, Workspace


@dataclass(frozen=True)
class Attempt:
    """A fetch, and how far it has come."""

    fetch: str
    note: str = ""
    typed: dict[str, str] = field(default_factory=dict)
    first_nan: bool = False
    task: Task | None = None
    """Set while it runs."""
    report: RunReport | None = None
    error: CkptscopeError | None = None

    @property
    def tensor(self) -> Tensor | None:
        return self.report.outputs[0].tensor if self.report and self.report.outputs else None

    @property
    def culprit(self) -> Culprit | None:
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
        self.list: RowList[Attempt] = RowList(_draw)
        self.details = Report("Result")
        self._typed: dict[str, str] = {}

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
            self.explain("This model has no graph, so there is nothing to run.", "--graph can name its file.")
            return
        self.explain()
        self.list.show([Attempt(each.fetch, each.note) for each in self.list.rows], self.list.cursor)

        def offer(ports: list[Port]) -> None:
            known = {attempt.fetch for attempt in self.list.rows}
            new = [Attempt(port.name, port.note) for port in ports if port.name not in known]
            why = "Press r on a node in Graph."
            self.list.show([*self.list.rows, *new], self.list.cursor, why_empty=why)

        in_background(self, "outputs", lambda _: likely_outputs(model), offer, self.complain)

    def reveal(self, target: RunOrder) -> None:
        if (model := self.workspace.model).graph is None:
            return
        attempt = Attempt(target.fetch, first_nan=target.first_nan)

        def ask(feeds: list[MissingFeed]) -> None:
            if feeds:
                self.app.push_screen(FeedsForm(target.fetch, feeds, self._typed), partial(start, feeds))
            else:
                start(feeds, {})

        def start(feeds: list[MissingFeed], typed: dict[str, str] | None) -> None:
            if typed is not None:
                self._typed |= {feed.name: typed.get(feed.name, "") for feed in feeds}
                self._start(replace(attempt, typed=typed))

        if all(each.fetch != target.fetch for each in self.list.rows):
            self.list.show([attempt, *self.list.rows])
        self.list.move_to([each.fetch for each in self.list.rows].index(target.fetch))
        in_background(
            self, "plan", lambda _: needed_feeds(model, target.fetch), ask, partial(self._fail, attempt)
        )

    def _start(self, attempt: Attempt) -> None:
        model, inputs = self.workspace.model, Inputs(typed=attempt.typed, random=True)
        request = RunRequest([attempt.fetch], inputs, first_nan=attempt.first_nan)

        def finish(report: RunReport) -> None:
            done = replace(attempt, report=report)
            self._update(done)
            if (culprit := done.culprit) is not None and self.display:
                self.tell(f"The first {'NaN' if culprit.output.stats.nan else 'Inf'} is here. Esc shows why.")
                source = culprit.node if culprit.origin == "computed" else culprit.tensor
                self.post_message(GoTo("graph", source))

        def work(task: Task) -> RunReport:
            return run_model(model, request, task.advance)

        task = in_background(self, f"run {attempt.fetch}", work, finish, partial(self._fail, attempt))
        self._update(replace(attempt, task=task))

    def _fail(self, attempt: Attempt, error: CkptscopeError) -> None:
        self._update(replace(attempt, error=error))

    def _update(self, attempt: Attempt) -> None:
        rows = [attempt if each.fetch == attempt.fetch else each for each in self.list.rows]
        self.list.show(rows, self.list.cursor)

    def _show_progress(self) -> None:
        if any(attempt.task for attempt in self.list.rows):
            self.list.refresh()

    def cancel(self) -> bool:
        running = [attempt for attempt in self.list.rows if attempt.task]
        for attempt in running:
            self.workers.cancel_group(self, f"run {attempt.fetch}")
            self._update(Attempt(attempt.fetch, "The run was stopped."))
        return bool(running)

    def selected(self) -> Selected | None:
        if (attempt := self.list.current) is None:
            return None
        feeds = [word for name, text in attempt.typed.items() for word in ("--feed", f"{name}={text}")]
        flags = ["--random-inputs", *(["--first-nan"] if attempt.first_nan else [])]
        command = self.workspace.command("run", "--fetch", attempt.fetch, *feeds, *flags)
        return Selected(attempt.fetch, command, attempt.tensor, attempt.fetch)

    def on_row_list_moved(self) -> None:
        attempt = self.list.current
        self.details.show(lambda width: () if attempt is None else _page(attempt, width))

    def on_row_list_chosen(self) -> None:
        if (attempt := self.list.current) is not None and attempt.task is None:
            is_done = attempt.tensor is not None
            self.post_message(GoTo("values") if is_done else GoTo("run", RunOrder(attempt.fetch)))


def _draw(attempt: Attempt, width: int) -> Line:
    state: Line = ""
    if attempt.task is not None:
        state = warn(f"running {attempt.task.fraction or 0:.0%}")
    elif attempt.error or (attempt.report and attempt.report.failure):
        state = bad("failed")
    elif attempt.report and attempt.report.outputs:
        output = attempt.report.outputs[0]
        state = non_finite_mark(output.stats) or good(compact_shape(output.tensor.shape))
    return spread(abridged(attempt.fetch, width - line_width(state) - 1), state, width)


def _page(attempt: Attempt, width: int) -> list[Line | Link]:
    report, title = attempt.report, [bold(attempt.fetch)]
    if attempt.error is not None:
        lines = sections(title, failure_lines(attempt.error), [accent("r tries again, with other feeds.")])
    elif report is not None:
        lines = _report_lines(attempt, report, width)
    elif attempt.task is not None:
        lines = sections(title, [dim("Running… Esc stops it.")])
    else:
        note = [dim(attempt.note)] if attempt.note else []
        lines = sections(
            title + note, [accent("Enter computes it."), dim("So does r, on any node in Graph.")]
        )
    outputs = report.outputs if report else []
    links = [Link(["Values of ", each.tensor.name], "values", each.tensor) for each in outputs]
    return [*lines, *link_section("Go to", [*links, Link("Its node", "graph", attempt.fetch)])]


def _report_lines(attempt: Attempt, report: RunReport, width: int) -> Iterator[Line]:
    feeds: list[Line] = [[f"{name}  ", dim(text)] for name, text in attempt.typed.items()]
    feeds += [dim("random  " + random_input_text(item)) for item in report.random_inputs]
    return sections(
        error_lines(report.failure) if report.failure else (),
        non_finite_lines(report.non_finite) if report.non_finite else (),
        *(
            sections(
                [bold(each.tensor.name), *tensor_facts(each.tensor, width), *filter(None, [each.note])],
                distribution_lines(each.stats, few_values(each.tensor), width),
            )
            for each in report.outputs
        ),
        titled("Feeds", feeds),
        [*map(dim, report.notes), dim(f"Ran {plural(report.node_count, 'node')} on {report.device}.")],
    )
