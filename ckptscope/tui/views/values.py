"""The values of the selected tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Static

from ckptscope.analysis.stats.describe import Position, Stats
from ckptscope.analysis.values.plane import held, parse_axes
from ckptscope.analysis.values.selection import parse_index, select_part
from ckptscope.analysis.values.tiles import Tiling, activation_tiling, kernel_tiling
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.model.storage.indexing import selected_shape
from ckptscope.render.layout.columns import flowed
from ckptscope.render.layout.lines import Line, Piece, Styled, accent, bold, dim, to_rich
from ckptscope.render.layout.numbers import format_shape
from ckptscope.render.layout.rows import spread, tail
from ckptscope.render.run.results import top_in_brief
from ckptscope.render.tensor.cells import full_value
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.dialogs.prompt import Prompt
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.canvas import Canvas, Mode
from ckptscope.tui.widgets.report import failure_lines
from ckptscope.tui.widgets.strips import literal
from ckptscope.tui.workspace import Selected, Workspace

_ROOM_FOR_ORIGIN = 32
_JUMP_TARGETS: dict[str, Callable[[Stats], Position | None]] = {
    "finite minimum": lambda stats: stats.argmin,
    "finite maximum": lambda stats: stats.argmax,
    "NaN or Inf": lambda stats: stats.first_inf if stats.first_nan is None else stats.first_nan,
}


class ValuesView(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "m", "mode", "Mode", tooltip="Show numbers, a heatmap, or tiles of kernels, channels or heads"
        ),
        Binding("enter", "enlarge", "Enlarge", tooltip="Show the tile under the cursor by itself"),
        Binding("s", "stored", "Stored/real", tooltip="Show the stored integers, or the real values"),
        Binding("slash,i", "index", "Index", tooltip="Type a numpy index: a position, or a part to look at"),
        Binding("a", "axes", "Axes", tooltip="Choose the axes of the rows and the columns"),
        Binding("full_stop", "step(1)", "Step", key_display=". ,", tooltip="Step along another axis"),
        Binding("comma", "step(-1)", show=False),
        Binding("minus", "jump('finite minimum')", "Min", tooltip="Go to the minimum"),
        Binding("plus,equals_sign", "jump('finite maximum')", "Max", tooltip="Go to the maximum"),
        Binding("n", "jump('NaN or Inf')", "NaN", tooltip="Go to the first NaN, or else the first Inf"),
        Binding("o", "other_axis", "Other axis", tooltip="Choose which other axis is stepped along"),
        Binding("T", "transpose", "Transpose", tooltip="Swap the rows and the columns"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.canvas = Canvas()
        self.readout = Static(id="readout")
        self.pane = Vertical(self.readout, self.canvas, classes="pane")
        self.whole: Tensor | None = None
        self.shown: Tensor | None = None
        """The whole, or the part of it that an index selects."""
        self._forms: tuple[Tensor, Tensor] | None = None
        """Its real values and its stored ones, while the latter are shown."""
        self._stepped, self._is_enlarged = 0, False

    def compose(self) -> ComposeResult:
        yield from (self.pane, self.note)

    def load(self) -> None:
        self.enter()

    def enter(self) -> None:
        if (tensor := self.workspace.tensor) is None:
            self.whole = self.shown = None
            self.workers.cancel_node(self)
            self.canvas.show(None)
            self.show_note(
                "No tensor is selected.", "Press Enter on one in Variables, or on a layer in Graph."
            )
        elif tensor is not self.whole:
            before, self.whole = self.whole, tensor
            self.workers.cancel_node(self)
            if self.shown is not None and self.shown is not before and _is_like(before, tensor):
                index = self.shown.name.removeprefix(tensor.name)[1:-1]
                self.pane.border_subtitle = "reading…"
                in_background(self, "part", lambda _: _part(tensor, index), self._show, self._fail)
            else:
                self._show(tensor)

    def reveal(self, target: Tensor | Selected) -> None:
        if isinstance(target, Selected):
            self.workspace.select(target)
            self.canvas.mode = "heatmap" if target.origin else self.canvas.mode
        else:
            self.workspace.tensor = target
        self.enter()

    def _show(self, tensor: Tensor) -> None:
        before, is_whole = self.shown, tensor is self.whole
        in_place = _is_like(before, tensor) and self.canvas.tensor is not None
        self.shown = tensor
        for group in ("tensor", "jump"):
            self.workers.cancel_group(self, group)
        if not in_place:
            self.canvas.show(None)
        if not tensor.size:
            self.show_note(f"{tensor.name} has no values: its shape is {format_shape(tensor.shape)}.")
            return
        self.show_note()
        origin = "stored" if self._is_stored_form else self.workspace.origin_of(self.whole or tensor)
        lead, facts = (
            origin and f"{tail(origin, _ROOM_FOR_ORIGIN)}: ",
            f"  {tensor.dtype} {format_shape(tensor.shape)}",
        )
        self.pane.border_title = literal(
            lead + tail(tensor.name, self.screen.size.width - len(lead + facts) - 8) + facts
        )
        self.pane.border_subtitle = "reading…"
        output, owner = self.workspace.output_of(tensor), self.workspace.owner_of(tensor)

        def read(task: Task) -> tuple[Tensor, Tiling | None]:
            if output is not None and not output.note:
                return tensor, activation_tiling(owner, output.source, tensor.shape)
            return held(tensor), kernel_tiling(owner, tensor) if is_whole else None

        in_background(
            self, "tensor", read, lambda found: self.canvas.show(*found, in_place=in_place), self._fail
        )

    def _fail(self, error: CkptscopeError) -> None:
        self.canvas.show(None)
        self.show_note(*filter(None, failure_lines(error)))

    def on_canvas_failed(self, event: Canvas.Failed) -> None:
        self._fail(event.error)

    def selected(self) -> Selected | None:
        if self.shown is None or self.whole is None:
            return None
        name = self.shown.name
        if self.workspace.is_stored(self.whole):
            real = ["--dequantize"] * (self.whole is not self.workspace.model.tensors.get(self.whole.name))
            return Selected(name, self.workspace.command("get-tensor", name, *real), self.shown)
        fetch = self.whole.name if self.workspace.output_of(self.whole) else None
        return Selected(
            name, self.workspace.selection.command if self.workspace.selection else "", self.shown, fetch
        )

    def cancel(self) -> bool:
        if super().cancel():
            return True
        if self._is_enlarged and self.canvas.mode == "heatmap" and self.canvas.tiling is not None:
            self._is_enlarged, self.canvas.mode = False, "tiles"
            self.canvas.redraw()
            return True
        if self.whole is None or self.shown is self.whole:
            return False
        self._show(self.whole)
        return True

    def _other_axes(self) -> list[int]:
        canvas = self.canvas
        sizes = canvas.tensor.shape if canvas.tensor is not None else ()
        if canvas.mode == "tiles" and canvas.tiling is not None:
            return [axis for axis in [canvas.tiling.other] if axis is not None and sizes and sizes[axis] > 1]
        return [axis for axis, size in enumerate(sizes) if axis not in canvas.axes and size > 1][::-1]

    def _stepped_axis(self) -> int | None:
        others = self._other_axes()
        return others[self._stepped % len(others)] if others else None

    def on_canvas_changed(self) -> None:
        tensor, position = self.canvas.tensor, self.canvas.position
        self.refresh_bindings()
        if tensor is None:
            self.workers.cancel_group(self, "value")
            self.readout.update("")
            return
        is_unverified = tensor.storage.has_checksum and not tensor.slices_are_read_whole
        self.pane.border_subtitle = self.canvas.mode + (" · checksum not verified" if is_unverified else "")
        in_background(
            self,
            "value",
            lambda _: full_value(tensor[position], tensor.dtype.kind),
            self._show_readout,
            self._fail,
        )

    def _show_readout(self, value: str) -> None:
        canvas, stepped = self.canvas, self._stepped_axis()
        index: list[Piece] = []
        for axis, at in enumerate(canvas.position):
            style = "bold underline cyan" if axis == stepped else "none" if axis in canvas.axes else "cyan"
            index += [", " if axis else "", Styled(str(at), style)]
        legend: list[Piece] = []
        if len(canvas.axes) == 2 and canvas.mode != "tiles":
            legend.append(dim(f"rows: axis {canvas.axes[0]}  columns: {canvas.axes[1]}"))
        if stepped is not None:
            legend.append(accent(f"  steps: {stepped}"))
        line: Line = spread(["[", *index, "] = ", bold(value)], legend, self.readout.size.width)
        output = self.shown and self.workspace.output_of(self.shown)
        top = output.top[canvas.position[0] % len(output.top)] if output and output.top else []
        ranks = list(flowed(top_in_brief(top), self.readout.size.width, " "))
        self.readout.styles.height = 2 + len(ranks)
        self.readout.update(to_rich([line, *ranks]), layout=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Only the keys that would do something are offered. A mode can be chosen during the reading."""
        if action == "mode":
            return not self.note.display
        needs = {
            "enlarge": self.canvas.mode == "tiles",
            "stored": self._other_form() is not None,
            "axes": len(self.canvas.axes) == 2 and self.canvas.mode != "tiles",
            "transpose": len(self.canvas.axes) == 2 and self.canvas.mode != "tiles",
            "step": bool(self._other_axes()),
            "other_axis": len(self._other_axes()) > 1,
        }
        return self.canvas.tensor is not None and needs.get(action, True)

    def action_mode(self) -> None:
        modes: list[Mode] = ["numbers", "heatmap"]
        if self.canvas.tiling is not None:
            modes.append("tiles")
        self.canvas.mode = modes[(modes.index(self.canvas.mode) + 1) % len(modes)]
        self.canvas.redraw()

    def action_enlarge(self) -> None:
        if (tiling := self.canvas.tiling) is not None:
            self.canvas.mode, self._is_enlarged = "heatmap", True
            self._set_axes((tiling.height, tiling.width))

    def action_stored(self) -> None:
        if self.whole is not None and (other := self._other_form()) is not None:
            self._forms = None if self._is_stored_form else (self.whole, other)
            self.reveal(other)

    @property
    def _is_stored_form(self) -> bool:
        return self._forms is not None and self._forms[1] is self.whole

    def _other_form(self) -> Tensor | None:
        if self._forms is not None and self._is_stored_form:
            return self._forms[0]
        return None if self.whole is None else self.workspace.stored_form(self.whole)

    def action_step(self, by: int) -> None:
        axis, tensor, position = self._stepped_axis(), self.canvas.tensor, list(self.canvas.position)
        if axis is not None and tensor is not None:
            position[axis] = (position[axis] + by) % tensor.shape[axis]
            self.canvas.go_to(tuple(position))

    def action_other_axis(self) -> None:
        self._stepped += 1
        self.canvas.redraw()

    def action_transpose(self) -> None:
        self._set_axes(self.canvas.axes[::-1])

    def action_axes(self) -> None:
        rank, now = len(self.canvas.position), ", ".join(map(str, self.canvas.axes))
        hint = f"Two axes, from 0 to {rank - 1}, such as 0, 1."
        prompt = Prompt("Axes of the rows and the columns", hint, lambda text, _: parse_axes(text, rank), now)
        self.app.push_screen(prompt, self._set_axes)

    def _set_axes(self, axes: tuple[int, ...] | None) -> None:
        if axes is not None:
            self.canvas.axes = axes
            self.canvas.redraw()

    def action_index(self) -> None:
        if (whole := self.whole) is None:
            return

        def go(found: Tensor | Position | None) -> None:
            if isinstance(found, Tensor):
                self._show(found)
            elif found is not None:
                self.canvas.go_to(found)

        hint = f"Of {format_shape(whole.shape)}. One value, or a part such as 0, :5 or ..., -1."
        may_move = self.shown is whole
        self.app.push_screen(Prompt(f"Index into {whole.name}", hint, partial(_indexed, whole, may_move)), go)

    def action_jump(self, target: str) -> None:
        if (tensor := self.shown) is None:
            return

        def go(stats: Stats) -> None:
            if (position := _JUMP_TARGETS[target](stats)) is None:
                self.show_message(f"{tensor.name} has no {target}.")
            if self.shown is tensor:
                self.canvas.go_to(self.canvas.position if position is None else position)

        self.pane.border_subtitle = f"looking for the {target}…"
        in_background(self, "jump", partial(self.workspace.stats, tensor), go, self._fail)


def _indexed(tensor: Tensor, may_move: bool, text: str, task: Task) -> Tensor | Position:
    """The position that an index names, or else the part that it selects."""
    text = text.strip()
    text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    index = parse_index(text)
    if (
        may_move
        and selected_shape(tensor.name, tensor.shape, index) == ()
        and all(type(part) is int for part in index)
    ):
        return tuple(at % size for at, size in zip(index, tensor.shape, strict=True))
    return _part(tensor, text)


def _part(tensor: Tensor, index: str) -> Tensor:
    return select_part(tensor, parse_index(index), f"{tensor.name}[{index}]").tensor


def _is_like(earlier: Tensor | None, tensor: Tensor) -> bool:
    """Whether it is the same tensor of another checkpoint or run, so that the user's place can be kept."""
    return earlier is not None and (earlier.name, earlier.shape) == (tensor.name, tensor.shape)
