"""A tensor on the screen, with a cursor on one of its values."""

from __future__ import annotations

from typing import ClassVar, Literal

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from ckptscope.analysis.stats.describe import Position
from ckptscope.analysis.values.plane import Plane, default_axes
from ckptscope.analysis.values.tiles import Tiling
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.render.layout.lines import Line, dim
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.themes import display_of
from ckptscope.tui.widgets.renderers import Heatmap, Numbers, Renderer, Viewport
from ckptscope.tui.widgets.rows import MOVES, TO_END
from ckptscope.tui.widgets.strips import to_strip
from ckptscope.tui.widgets.tiles import Tiles

Mode = Literal["numbers", "heatmap", "tiles"]
_WHEEL_ROWS = 3
_PROGRESS_DELAY_SECONDS = 0.15


class Canvas(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        *MOVES,
        Binding("left,h", "move(0, -1)", show=False),
        Binding("right,l", "move(0, 1)", show=False),
        Binding("0,circumflex_accent", f"move(0, -{TO_END})", show=False),
        Binding("dollar_sign", f"move(0, {TO_END})", show=False),
    ]

    class Changed(Message):
        """The cursor, the axes or the mode did."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, Canvas.Changed)

    class Failed(Message):
        def __init__(self, error: CkptscopeError) -> None:
            super().__init__()
            self.error = error

    def __init__(self) -> None:
        super().__init__()
        self.tensor: Tensor | None = None
        self.tiling: Tiling | None = None
        self.axes: tuple[int, ...] = ()
        self.position: Position = ()
        self.mode: Mode = "numbers"
        self.lines: list[Line] = []
        self._renderer: Renderer | None = None
        self._drawn: object = None
        """What the renderer was made for."""
        self._is_current = False
        """False while the renderer of another plane is still on the screen."""
        self._reading: Task | None = None

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())

    def show(self, tensor: Tensor | None, tiling: Tiling | None = None, *, in_place: bool = False) -> None:
        """A tensor with at least one value, or nothing. `in_place` keeps the axes and the cursor."""
        self.tensor, self.tiling = tensor, tiling
        if not in_place:
            self.axes = () if tensor is None else default_axes(tensor.shape)
            self.axes = (tiling.height, tiling.width) if tiling and tiling.kind != "filters" else self.axes
            self.position = () if tensor is None else (0,) * tensor.ndim
            self._renderer = self._drawn = None
            self.lines = []
        if tiling is not None and tiling.kind != "filters" and not in_place:
            self.mode = "tiles"
        elif self.mode == "tiles" and tiling is None and tensor is not None:
            self.mode = "numbers"
        self.redraw()

    def go_to(self, position: Position) -> None:
        self.position = position
        self.redraw()

    def redraw(self) -> None:
        """Draw at once what has been read, and read what is missing."""
        self.post_message(self.Changed())
        self.workers.cancel_group(self, "renderer")
        self._reading = None
        self.refresh()
        if self.tensor is None or not self.size:
            return
        viewport = Viewport(*self.size, display_of(self.app))
        plane = Plane.through(self.tensor, self.axes, self.position)
        wanted = self.mode, viewport, self.tensor if self.mode == "tiles" else plane
        self._is_current = self._drawn == wanted
        if self._renderer is not None and self._is_current:
            self.lines = self._renderer.lines(self.position)
            if self._renderer.covers(self.position):
                return
        self._read(plane, viewport, wanted)

    def _read(self, plane: Plane, viewport: Viewport, wanted: object) -> None:
        mode, position, tiling, previous = self.mode, self.position, self.tiling, self._renderer

        def make(task: Task) -> Renderer:
            if mode == "tiles" and tiling is not None:
                return Tiles(plane.tensor, tiling, position, viewport)
            if mode == "heatmap":
                return Heatmap(
                    plane,
                    viewport,
                    task.advance,
                    is_picture=bool(tiling and {*plane.axes} == {tiling.height, tiling.width}),
                )
            return Numbers(plane, position, viewport, previous)

        def show(renderer: Renderer) -> None:
            self._renderer, self._drawn, self._reading = renderer, wanted, None
            self._is_current = True
            self.lines = renderer.lines(position)
            self.refresh()

        def wait() -> None:
            """Another plane's values must not linger under this one's heading."""
            if self._reading is task:
                self.lines = [dim(" reading…" + (f" {task.fraction:.0%}" if task.fraction else ""))]
                self.refresh()
                self.set_timer(_PROGRESS_DELAY_SECONDS, wait)

        task = self._reading = in_background(self, "renderer", make, show, self._fail)
        if not self._is_current:
            self.set_timer(_PROGRESS_DELAY_SECONDS, wait)

    def _fail(self, error: CkptscopeError) -> None:
        self._reading = None
        self.post_message(self.Failed(error))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._style = self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        return to_strip(self.lines[y] if y < len(self.lines) else "", self.size.width, self._style)

    def on_resize(self) -> None:
        self.redraw()

    def action_move(self, rows: int, columns: int = 0) -> None:
        if self._renderer is not None and self._is_current:
            self.go_to(self._renderer.moved(self.position, rows, columns))

    def action_page(self, pages: int) -> None:
        self.action_move(
            pages * ((self._renderer and self._renderer.page_rows) or max(self.size.height - 2, 1))
        )

    def on_click(self, event: events.Click) -> None:
        if self._renderer is not None and self._is_current:
            self.go_to(self._renderer.position_at(event.x, event.y, self.position))

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_ROWS)
