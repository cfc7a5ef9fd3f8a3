"""Layers by tensors, coloured by how far each is from the others of its kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Static

from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.layer_map import Cell, Compared, LayerMap
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.render.inspect.layer_map import MapPicture, compared_text
from ckptscope.render.layout.lines import bold, dim, to_rich
from ckptscope.render.layout.rows import abridged
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.themes import display_of
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.report import GoTo
from ckptscope.tui.widgets.rows import Header, RowList
from ckptscope.tui.workspace import Selected, Workspace

_TITLES = {"std": "spread", "max": "largest magnitude", "change": "change from A to B"}


class MapView(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "measure", "Colour by", tooltip="Colour by spread, maximum or change"),
        Binding("n", "next_outlier", "Outlier", tooltip="Go to the largest outlier, and then to the next"),
        Binding("m", "list", "List", tooltip="Show this tensor in the list"),
        Binding("left,h", "move(-1)", show=False),
        Binding("right,l", "move(1)", show=False),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.list: RowList[int] = RowList(
            lambda row, width: self._picture(width).row(row, self.cell), opens="Values"
        )
        self.header = Header(self.list, lambda width: self._picture(width).header())
        self.readout = Static(id="legend")
        self.pane = Vertical(self.header, self.list, self.readout, classes="pane")
        self.grid, self.column, self.measure = LayerMap(()), 0, "std"
        self.figures: dict[Cell, Compared] = {}
        self.outliers: list[Cell] = []
        self._reading: Task | None = None
        self._is_stale = True

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.note)

    def on_mount(self) -> None:
        self.set_interval(0.5, self._show_progress)

    @property
    def cell(self) -> Cell:
        return self.list.cursor, self.column

    def _picture(self, width: int) -> MapPicture:
        return MapPicture(self.grid, self.figures, display_of(self.app), width, self.column)

    def load(self) -> None:
        self._is_stale = True
        self.workers.cancel_node(self)
        self._show(LayerMap(()), {})
        if self.display:
            self.enter()

    def enter(self) -> None:
        if self._is_stale:
            self.reveal(self.measure)

    def reveal(self, target: str) -> None:
        """Colour by this measure."""
        self.measure, self._is_stale, workspace = target, False, self.workspace

        def work(task: Task) -> tuple[LayerMap, dict[Cell, Compared]]:
            if target == "change":
                compared = workspace.compared(task)
                return (grid := LayerMap(compared.root.entries())), grid.compared(compared.change)
            (readings := workspace.readings()).read_stats(task.scanner)
            return (grid := LayerMap(readings.entries)), grid.compared(self._figure(target))

        def show(found: tuple[LayerMap, dict[Cell, Compared]]) -> None:
            self._reading = None
            self._show(*found)
            self.show_note(*[] if found[0].cells else ["This model has no tensors to map."])
            self.action_next_outlier(first=True)

        def fail(error: CkptscopeError) -> None:
            self._reading = None
            self.show_note(
                f"There is no map of the {_TITLES[target]}.", error.summary, "s colours by another measure."
            )

        self.figures, self.outliers = {}, []
        self._reading = in_background(self, "map", work, show, fail)
        self._redraw()

    def _figure(self, measure: str) -> Callable[[Entry], float | None]:
        readings = self.workspace.readings()

        def figure(entry: Entry) -> float | None:
            flaw = readings.flaws.get(entry.name)
            stats = readings.stats.get(entry.tensor)
            is_broken = (flaw and not flaw.is_warning) or (stats and stats.nan and readings.health is None)
            return math.nan if is_broken else readings.figure(entry, measure)

        return figure

    def _show_progress(self) -> None:
        """The cells fill as the tensors are read."""
        if self._reading is None:
            return
        self._redraw()
        if (measure := self.measure) != "change":

            def so_far(task: Task) -> tuple[LayerMap, dict[Cell, Compared]]:
                grid = self.grid if self.grid.cells else LayerMap(self.workspace.readings().entries)
                return grid, grid.compared(self._figure(measure))

            def show(found: tuple[LayerMap, dict[Cell, Compared]]) -> None:
                if self._reading and self.measure == measure:
                    self._show(*found)

            in_background(self, "progress", so_far, show, self.show_error)

    def _show(self, grid: LayerMap, figures: dict[Cell, Compared]) -> None:
        self.grid, self.figures, self.column = grid, figures, min(self.column, max(len(grid.layers) - 1, 0))
        self.outliers = sorted(figures, key=lambda cell: figures[cell].oddness, reverse=True)
        self.list.show(range(len(grid.kinds)), self.list.cursor)

    def _redraw(self) -> None:
        width, entry = max(self.screen.size.width - 5, 1), self.grid.cells.get(self.cell)
        self.pane.border_title = f"Map of the {_TITLES[self.measure]}"
        self.pane.border_subtitle = f"reading: {self._reading.fraction or 0:.0%}" if self._reading else ""
        name = bold(abridged(entry.name, width)) if entry else dim("This layer has no such tensor.")
        figure = compared_text(self.measure, self.figures.get(self.cell)) if entry else ""
        self.readout.update(to_rich([name if self.grid.cells else "", figure, self._picture(width).legend()]))
        self.list.refresh()
        self.header.refresh()

    def on_row_list_moved(self) -> None:
        self._redraw()

    def on_row_list_clicked(self, event: RowList.Clicked) -> None:
        self._move_to(self._picture(self.list.row_width).column_at(event.x))

    def on_row_list_chosen(self) -> None:
        self.post_message(GoTo("values"))

    def _tensor(self) -> Tensor | None:
        entry = self.grid.cells.get(self.cell)
        return self.workspace.model.weights.get(entry.tensor.name) if entry else None

    def selected(self) -> Selected | None:
        if (tensor := self._tensor()) is None:
            return None
        return Selected(tensor.name, self.workspace.command("get-tensor", tensor.name, "--stats"), tensor)

    def action_move(self, by: int) -> None:
        self._move_to(self.column + by)

    def _move_to(self, column: int) -> None:
        self.column = max(min(column, len(self.grid.layers) - 1), 0)
        self._redraw()

    def action_measure(self) -> None:
        measures = list(_TITLES)[: None if self.workspace.can_compare else -1]
        at = measures.index(self.measure) + 1 if self.measure in measures else 0
        self.reveal(measures[at % len(measures)])

    def action_next_outlier(self, first: bool = False) -> None:
        if self.outliers:
            after = self.outliers.index(self.cell) + 1 if self.cell in self.figures and not first else 0
            row, self.column = self.outliers[after % len(self.outliers)]
            self.list.move_to(row)

    def action_list(self) -> None:
        self.post_message(GoTo("variables", self._tensor(), is_step=False))
