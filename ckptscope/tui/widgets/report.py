"""A pane of lines, some of which lead to other places."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeAlias

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.timer import Timer

from ckptscope.errors import CkptscopeError, FileChangedError
from ckptscope.render.layout.lines import Line, accent, bold, dim, line_width
from ckptscope.render.layout.rows import cut, error_lines, fitted_lines, part_of
from ckptscope.render.plots.bars import bar
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.widgets.rows import MOVES
from ckptscope.tui.widgets.strips import LineView

_MIN_WIDTH, _SHORT_HEIGHT, _MAX_PAN = 20, 10, 1 << 30
_PROGRESS_DELAY_SECONDS = 0.12
"""Seconds for which the old lines stay, so that quick work makes no flicker."""


class GoTo(Message):
    """Show a view, and in it the thing that `target` names."""

    def __init__(self, view: str, target: Any = None, *, is_step: bool = True) -> None:
        """Escape comes back from a step."""
        super().__init__()
        self.view, self.target, self.is_step = view, target, is_step


class Link(NamedTuple):
    line: Line
    view: str
    target: Any


Page: TypeAlias = Callable[[int], Iterable[Line | Link]]
"""The lines for a width."""


def link_section(title: str, lines: Sequence[Line | Link]) -> list[Line | Link]:
    return ["", bold(title), *lines] if lines else []


def failure_lines(error: CkptscopeError) -> list[Line]:
    if isinstance(error, FileChangedError):
        return [*error_lines(CkptscopeError(error.summary)), "", accent("Press R to open it again.")]
    return error_lines(error)


class Report(LineView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        *MOVES,
        Binding("enter", "follow", "Go there"),
        Binding("right,l", "pan(1)", "Scroll", key_display="←→"),
        Binding("left,h", "pan(-1)", show=False),
    ]

    def __init__(self, title: str = "", *, id: str | None = None) -> None:
        super().__init__(id=id, classes="pane" if title else None)
        self.border_title = title
        self.lines: list[Line | Link] = []
        self._page: Page = lambda width: ()
        self._width, self._pan, self._overflow = _MIN_WIDTH, 0, 0
        self.is_short = False
        """With only a few rows it leaves out blank lines, and a page may be brief."""
        self._cursor: int | None = None
        self._waiting: tuple[Page, Task] | None = None
        self._shows_progress = False
        self._timer: Timer | None = None

    def show(self, page: Page) -> None:
        self.workers.cancel_group(self, "page")
        if self._timer is not None:
            self._timer.stop()
        self._timer, self._waiting, self._shows_progress = None, None, False
        self._set_page(page)

    def load(self, work: Callable[[Task], Page], heading: Page, *, delay: float = 0) -> None:
        """Show the page that `work` makes on a thread. `heading` stands over its progress, or its error."""

        def fail(error: CkptscopeError) -> None:
            self.show(lambda width: [*heading(width), "", *failure_lines(error)])

        def prepare(task: Task) -> Page:
            """The lines for the present width are made here too, as a plot or a summary may take long."""
            page = work(task)
            lines = cache(lambda width, is_short: list(page(width)))
            lines(self._width, self.is_short)
            return lambda width: lines(width, self.is_short)

        self.wait_for(in_background(self, "page", prepare, self.show, fail, delay=delay), heading)

    def wait_for(self, task: Task, heading: Page) -> None:
        """Show a task's progress, if it takes long, until the next page."""
        self._waiting = heading, task
        if self._shows_progress:
            self._show_progress()
        self._timer = self._timer or self.set_interval(_PROGRESS_DELAY_SECONDS, self._show_progress)

    def _show_progress(self) -> None:
        if self._waiting is not None:
            heading, task = self._waiting
            done = task.fraction
            progress: Line = dim("…") if done is None else [dim(f"{done:4.0%} "), accent(bar(done, 20))]
            self._shows_progress = True
            self._set_page(lambda width: [*heading(width), "", progress])

    def _set_page(self, page: Page) -> None:
        self._page, self._cursor, self._pan = page, None, 0
        self._lay_out()
        if self.has_focus:
            self.refresh_bindings()
        self.scroll_to(y=0, animate=False, immediate=True)

    def _lay_out(self) -> None:
        width = self._width
        self.lines = [part for line in self._page(width) for part in self._fitted(line, width)]
        self.lines = [line for line in self.lines if line or not self.is_short]
        widest = max((line_width(line) for line in self.lines if not isinstance(line, Link)), default=0)
        self._overflow = max(widest - width, 0)
        self._pan = min(self._pan, self._overflow)
        if self.border_title:
            is_cut = self.is_short and len(self.lines) > self.size.height
            self.border_subtitle = "tab shows more" if is_cut else ""
        self.virtual_size = Size(0, len(self.lines))
        self.refresh()

    def _fitted(self, line: Line | Link, width: int) -> Iterator[Line | Link]:
        if isinstance(line, Link) or line_width(line) <= width:
            yield line
        else:
            yield from fitted_lines(line, width)

    def on_resize(self) -> None:
        self._width = max(self.size.width - 2, _MIN_WIDTH)  # Less the cursor's mark and the scrollbar.
        self.is_short, self._cursor = self.size.height < _SHORT_HEIGHT and bool(self.border_title), None
        self._lay_out()
        self._cursor = self._next_link(1) if self.has_focus else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "pan":
            return self._overflow > 0
        return action != "follow" or any(isinstance(line, Link) for line in self.lines)

    def on_focus(self) -> None:
        if self._cursor is None:
            self._cursor = self._next_link(1)

    def line_at(self, at: int, width: int) -> tuple[Line, bool]:
        line = self.lines[at] if at < len(self.lines) else ""
        if not isinstance(line, Link):
            return cut(part_of(line, self._pan, _MAX_PAN), width) if self._overflow else line, False
        return [dim("→ "), *cut(line.line, width - 2)], at == self._cursor and self.has_focus

    def _next_link(self, step: int) -> int | None:
        """The next one that is in sight or just beyond."""
        top = self.scroll_offset.y
        near = range(max(top - 1, 0), min(top + self.size.height + 1, len(self.lines)))[::step]
        ahead = (at for at in near if self._cursor is None or (at - self._cursor) * step > 0)
        return next((at for at in ahead if isinstance(self.lines[at], Link)), None)

    def action_move(self, rows: int) -> None:
        link = self._next_link(rows) if abs(rows) == 1 else None
        if link is None:
            self.scroll_to(y=self.scroll_offset.y + rows, animate=False, immediate=True)
        else:
            self._select(link)

    def action_pan(self, direction: int) -> None:
        self._pan = max(min(self._pan + direction * self._width // 2, self._overflow), 0)
        self.refresh()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 2))

    def action_follow(self) -> None:
        """With no link selected in sight, select the first."""
        top = self.scroll_offset.y
        if self._cursor is not None and top <= self._cursor < top + self.size.height:
            self._follow(self._cursor)
        else:
            self._select(next((at for at, line in enumerate(self.lines) if isinstance(line, Link)), None))

    def _select(self, link: int | None) -> None:
        self._cursor = link
        if link is not None:
            self.scroll_to_region(Region(0, link, 1, 1), animate=False, immediate=True)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None:
            self._follow(self.scroll_offset.y + offset.y)

    def _follow(self, at: int) -> None:
        if at < len(self.lines) and isinstance(link := self.lines[at], Link):
            self.post_message(GoTo(link.view, link.target))
