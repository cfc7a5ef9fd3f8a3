"""The training run that the checkpoint is part of: its logged scalars, and each tensor across the steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.analysis.inspect.entries import entries_of
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.inspect.search import name_test
from ckptscope.analysis.timeline import Series, Timeline, timeline_of
from ckptscope.errors import CkptscopeError, NotFoundError
from ckptscope.escaping import command_line
from ckptscope.model import Model, Role, Tensor
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.training_run import TrainingRun
from ckptscope.render.inspect.summary import problem_lines
from ckptscope.render.layout.lines import Line, bold, line_width, sections
from ckptscope.render.layout.rows import spread, tensor_label
from ckptscope.render.timeline.report import (
    conclusion,
    extent,
    figure,
    main_tags_first,
    scalar_plot,
    tensor_notes,
)
from ckptscope.render.timeline.track import track_lines
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.views.base import OpenCheckpoint, View
from ckptscope.tui.widgets.report import GoTo, Page, Report
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import Selected, Workspace

_MAX_PLOTS = 6
_MAX_PLOT_HEIGHT = 30
_OVERVIEW, _SCALARS, _TENSORS = "overview", "logged scalars/", "tensors/"


class TimelineRow(NamedTuple):
    """A row: the overview, a heading with its children, a scalar or a tensor."""

    name: str
    children: Sequence[TimelineRow] = ()
    series: Series | None = None
    tensor: Tensor | None = None


_Run = tuple[list[Claim], Mapping[str, Series], list[TimelineRow]]


class TimelineView(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "full_stop",
            "cursor(1)",
            "Cursor",
            key_display=", .",
            tooltip="Move the cursor along the checkpoints",
        ),
        Binding("comma", "cursor(-1)", show=False),
        Binding("o", "open", "Open that step", tooltip="Open the checkpoint under the cursor"),
        Binding("right_square_bracket", "app.step(1)", "Earlier, later", key_display="[ ]"),
        Binding("slash", "filter", "Filter", tooltip="Filter the names as you type", priority=True),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pane: TreePane[TimelineRow] = TreePane(self, "Timeline", "part of a name")
        self.details = Report("Across the steps")
        self.whole: Timeline | None = None
        """Every tensor's history, once the overview has read it."""
        self._notes: Mapping[str, Line] = {}
        self._scalars: Mapping[str, Series] = {}
        self._rows: list[TimelineRow] = []
        self._paths: list[str] = []
        self._steps: list[int | None] = []
        self.cursor = 0
        """Among the checkpoints."""
        self._open_path: str | None = None

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.details, self.note)

    def load(self) -> None:
        model = self.workspace.model
        is_reopened, self._open_path = model.path == self._open_path, model.path

        def read_run(task: Task) -> _Run:
            run = TrainingRun(model.path)
            paths, scalars = run.checkpoints(), run.logs.scalars()
            if len(paths) < 2 and not scalars:
                raise NotFoundError("There is no other checkpoint beside it, and no logged scalar.")
            return paths, scalars, _rows(model, scalars)

        def show(found: _Run) -> None:
            is_first, paths = not self._rows, [each.path for each in found[0]]
            if is_reopened or paths != self._paths or _lengths(found[1]) != _lengths(self._scalars):
                self.whole, self._notes = None, {}
            self._paths, self._steps, self._scalars, self._rows = (
                paths,
                [e.step for e in found[0]],
                *found[1:],
            )
            self.cursor = paths.index(model.path) if model.path in paths else len(paths) - 1
            self.show_note()
            self.pane.load(self._roots)
            if is_first:
                self.enter()

        def fail(error: CkptscopeError) -> None:
            self.show_note("This model is not part of a training run.", error.summary)

        in_background(self, "run", read_run, show, fail)

    def enter(self) -> None:
        """Follow the tensor that was selected elsewhere."""
        rows = (row for heading in self._rows for row in heading.children)
        tensor = self.workspace.tensor
        if tensor is not None and (row := next((each for each in rows if each.tensor is tensor), None)):
            self.pane.reveal(row.name)

    def _roots(self, query: str) -> list[TimelineRow]:
        if not query:
            return self._rows
        fits = name_test(query)
        kept = (
            TimelineRow(row.name, [each for each in row.children if fits(each.name.removeprefix(row.name))])
            for row in self._rows
        )
        return [row for row in kept if row.children]

    def selected(self) -> Selected | None:
        if (row := self.pane.list.item) is None:
            return None
        match = () if row.tensor is None else ("--match", row.tensor.name)
        command = command_line("timeline", self.workspace.model.path, *match)
        return Selected(row.name.partition("/")[2] or row.name, command, row.tensor)

    def children_of(self, item: TimelineRow) -> Sequence[TimelineRow]:
        return item.children

    def count_of(self, item: TimelineRow) -> int:
        return len(item.children) or 1

    def is_group(self, item: TimelineRow) -> bool:
        return bool(item.children)

    def draw(self, item: TimelineRow, label: str, width: int) -> Line:
        if item.series is None and item.tensor is None:
            return bold(label.rstrip("/"))
        note = self._notes.get(item.tensor.name, "") if item.tensor is not None else ""
        cell = figure(item.series[-1][1]) if item.series else note
        return spread(tensor_label(label, width - line_width(cell) - 1), cell, width)

    @property
    def step(self) -> int | None:
        """That of the cursor."""
        return self._steps[self.cursor] if self._steps else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = action not in ("cursor", "open") or (len(self._paths) > 1 and not self.note.display)
        return applies and super().check_action(action, parameters)

    def action_cursor(self, by: int) -> None:
        self.cursor = max(min(self.cursor + by, len(self._paths) - 1), 0)
        self.on_row_list_moved()

    def action_open(self) -> None:
        self.post_message(OpenCheckpoint(self._paths[self.cursor]))

    def on_row_list_moved(self) -> None:
        row, step = self.pane.list.item, self.step
        is_open = step == self.workspace.model.step
        self.details.border_title = (
            f"Across the steps · {'open' if is_open else 'cursor'} at {step}"
            if step is not None
            else "Across the steps"
        )
        if row is None:
            self.details.show(lambda width: ())
        elif (series := row.series) is not None:
            tag, height = row.name.removeprefix(_SCALARS), max(self.details.size.height - 3, 4)
            page = partial(scalar_plot, tag, series, height=min(height, _MAX_PLOT_HEIGHT), mark=step)
            self.details.load(lambda _: page, lambda _: [bold(tag)])
        elif (tensor := row.tensor) is not None:
            self.details.load(partial(self._tensor_page, tensor), lambda _: [bold(tensor.name)])
        else:
            self.details.load(self._overview_page, lambda _: ["Reading every checkpoint."])

    def on_row_list_chosen(self) -> None:
        if (row := self.pane.list.item) is not None and row.tensor is not None:
            self.post_message(GoTo("variables", row.tensor))
        elif self._paths[1:]:
            self.action_open()

    def _tensor_page(self, tensor: Tensor, task: Task) -> Page:
        model = self.workspace.model
        timeline = self.whole or timeline_of(model.path, match=[tensor.name], scanner=task.scanner)
        if (track := timeline.tensors.get(tensor.name)) is None:
            raise NotFoundError("it has no numbers that can be read at any step")
        return lambda width: track_lines(track, width, _plot_height(width), self.step)

    def _overview_page(self, task: Task) -> Page:
        model = self.workspace.model
        timeline = self.whole = self.whole or timeline_of(model.path, scanner=task.scanner)
        self._notes = tensor_notes(timeline)
        self.call_later(self.pane.list.refresh)
        return partial(_overview_lines, timeline, self.step, self.step != model.step)


def _rows(model: Model, scalars: Mapping[str, Series]) -> list[TimelineRow]:
    entries = sorted(
        entries_of(model, real=True),
        key=lambda each: (each.role is not Role.PARAMETER, natural_key(each.name)),
    )
    headings = [
        TimelineRow(
            _SCALARS, [TimelineRow(_SCALARS + tag, series=scalars[tag]) for tag in main_tags_first(scalars)]
        ),
        TimelineRow(_TENSORS, [TimelineRow(_TENSORS + entry.name, tensor=entry.tensor) for entry in entries]),
    ]
    return [TimelineRow(_OVERVIEW), *(heading for heading in headings if heading.children)]


def _lengths(scalars: Mapping[str, Series]) -> dict[str, int]:
    """What tells that a log has grown. Its values cannot, as a NaN differs from itself."""
    return {tag: len(series) for tag, series in scalars.items()}


def _plot_height(width: int) -> int:
    return 6 if width < 60 else 10


def _overview_lines(timeline: Timeline, step: int | None, is_moved: bool, width: int) -> Iterator[Line]:
    """Once the cursor has moved, the first plot leads, so that it is seen."""
    plots = (
        scalar_plot(tag, timeline.scalars[tag], width, _plot_height(width), mark=step)
        for tag in main_tags_first(timeline.scalars)[:_MAX_PLOTS]
    )
    return sections(
        next(plots, ()) if is_moved else (),
        conclusion(timeline, width),
        problem_lines(timeline.problems),
        *plots,
        [extent(timeline)],
    )
