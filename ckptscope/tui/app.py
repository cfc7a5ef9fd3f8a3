"""The browser: it moves between views, and has the keys that work in all of them."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.dom import DOMNode

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model
from ckptscope.readers import open_model
from ckptscope.render.layout.text import shorten
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.keys import KeyQueue
from ckptscope.tui.themes import install_themes, toggle_theme
from ckptscope.tui.views.base import OpenCheckpoint, View
from ckptscope.tui.widgets.bars import KeyBar, TabBar, TitleBar
from ckptscope.tui.widgets.report import GoTo
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import Comparison, FetchRequest, Workspace

if TYPE_CHECKING:
    from ckptscope.analysis.timeline.neighbours import Follower

TABS = ("variables", "values", "collections", "graph", "run", "timeline", "diff", "metadata")
"""Each has a view of its name: `graph` is `GraphView` in `views/graph.py`."""
_SECOND_VIEWS = {"map": "variables", "nodes": "graph"}
_FOLLOW_SECONDS, _HISTORY_DELAY = 2.0, 0.2
_FIRST_ROWS_SECONDS = 0.5
_MAX_QUOTED = 200
_T = TypeVar("_T")


class Browser(App[BaseException]):
    """It ends with the error that kept the model from opening, if there is one."""

    TITLE = "ckptscope"
    CSS_PATH = "browser.tcss"
    AUTO_FOCUS = "Dialog Input, Dialog Report"
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"tab('{name}')", show=False) for number, name in enumerate(TABS, 1)),
        Binding("colon,ctrl+p", "find", "Find", tooltip="Find a command, a tensor or a node"),
        Binding("O", "open", "Open", tooltip="Open another model"),
        Binding("C", "compare", "Compare", tooltip="Compare with another model"),
        Binding("F", "follow", "Follow", tooltip="Follow a live run, opening each new checkpoint"),
        Binding("tab", "next_pane", "Pane", priority=True),
        Binding("z", "zoom", "Zoom", tooltip="Give this pane all the room, or share it again"),
        Binding("w", "save", "Save", tooltip="Save the selected tensor to a file"),
        Binding("y", "copy_name", "Copy", tooltip="Copy the selected name"),
        Binding("t", "toggle_theme", "Theme", tooltip="Switch between light and dark"),
        Binding("r", "run", "Run", tooltip="Compute the selected tensor"),
        Binding("Y", "copy_command", "Command", tooltip="Copy the command that prints the same"),
        Binding("left_square_bracket", "step(-1)", tooltip="Open the previous checkpoint", show=False),
        Binding("right_square_bracket", "step(1)", tooltip="Open the next checkpoint", show=False),
        Binding("R", "reopen", tooltip="Open the files again", show=False),
        Binding("escape", "back", tooltip="Clear the filter, or go back a view", show=False),
        Binding("question_mark", "help", "Help", tooltip="Show the keys"),
        Binding("q,ctrl+c", "quit", "Quit", tooltip="Quit"),
    ]

    def __init__(
        self,
        opening: Future[Workspace],
        first_view: str = "variables",
        on_listed: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_listed` is called once the first view has its rows, or has kept the user waiting."""
        super().__init__()
        install_themes(self)
        self.animation_level = "none"
        self._opening, self._after_listing = opening, on_listed
        self.views: dict[str, View] = {}
        self._view_history = [first_view]
        """The views that links led through, the present one last."""
        self._shown, self._last_shown = first_view, dict[str, str]()
        self._title_bar, self._tabs = TitleBar(), TabBar(TABS)
        self._container = Container(id="views")
        self._steps_asked = 0
        self._follower: Follower | None = None
        self.keys = KeyQueue(self)

    @property
    def workspace(self) -> Workspace:
        return self._opening.result()

    @property
    def view(self) -> View:
        return self.views[self._shown]

    def compose(self) -> ComposeResult:
        yield from (self._title_bar, self._tabs, self._container, KeyBar())

    async def on_event(self, event: events.Event) -> None:
        if not self.keys.holds(event):
            await super().on_event(event)

    async def on_mount(self) -> None:
        self._typing = asyncio.create_task(self.keys.run())
        if self._opening.done():
            await self._begin()
        else:
            self._opening.add_done_callback(lambda _: self.call_later(self._begin))

    def on_unmount(self) -> None:
        self._typing.cancel()

    async def _begin(self) -> None:
        if (error := self._opening.exception()) is not None:
            self.exit(error)
            return
        self._title_bar.show(self.workspace.model)
        self._tabs.has_contents = self.workspace.has
        self._container.display = False  # Drawing empty panes would only delay the full ones.
        await self._show(self._shown)
        for pane in self.view.query(TreePane):
            with suppress(TimeoutError):
                await asyncio.wait_for(pane.is_listed.wait(), _FIRST_ROWS_SECONDS)
        self._container.display = True
        self.view.focus_first()
        self.call_after_refresh(self._after_listing)
        self.call_after_refresh(self._look_for_history)

    def _look_for_history(self) -> None:
        path = self.workspace.model.path

        def look(task: Task) -> bool:
            from ckptscope.analysis.timeline.neighbours import has_history

            return has_history(path)

        def show(found: bool) -> None:
            self.workspace.has_history = found
            self._tabs.refresh()
            self.refresh_bindings()

        in_background(self, "history", look, show, lambda error: show(False), delay=_HISTORY_DELAY)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if not self.views or len(self.screen_stack) > 1:
            return action in ("quit", "focus_next", "focus_previous")
        if action in ("next_pane", "zoom"):
            return len(self.view.panes) > 1
        return action != "follow" or self.workspace.has_history or self._follower is not None

    async def _show(self, name: str) -> None:
        if self.views and self._shown != "values":
            self.workspace.select(self.view.selected())
        if is_new := name not in self.views:
            module = await asyncio.to_thread(import_module, f"ckptscope.tui.views.{name}")
            self.views[name] = getattr(module, f"{name.title()}View")(self.workspace)
        self._shown, self._tabs.active = name, _SECOND_VIEWS.get(name, name)
        self._last_shown[self._tabs.active] = name
        self._tabs.refresh()
        for view in self.views.values():
            view.display = view is self.view
        if is_new:
            await self._container.mount(self.view)
            self.view.load()
        self.view.enter()
        self.view.focus_first()

    async def action_tab(self, tab: str) -> None:
        """It shows the view that it last showed, and when it is chosen again, its first."""
        name = tab if tab == self._tabs.active else self._last_shown.get(tab, tab)
        self.clear_notifications()
        self._view_history = list(dict.fromkeys([self._shown, name]))
        await self._show(name)

    async def on_go_to(self, link: GoTo) -> None:
        if link.view != self._shown:
            self._view_history[len(self._view_history) - (not link.is_step) :] = [link.view]
            await self._show(link.view)
        if link.target is not None:
            self.view.reveal(link.target)

    async def action_back(self) -> None:
        if not self.view.cancel() and len(self._view_history) > 1:
            self._view_history.pop()
            await self._show(self._view_history[-1])

    def action_next_pane(self) -> None:
        was_zoomed = self.view.is_zoomed
        self.view.zoom(False)
        self.screen.focus_next()
        self.view.zoom(was_zoomed)

    def action_zoom(self) -> None:
        self.view.zoom(not self.view.is_zoomed)

    def action_run(self, first_nan: bool = False) -> None:
        """With nothing of the graph selected, the Run view offers the likely outputs."""
        fetch = selected.fetch if (selected := self.view.selected()) else None
        self.post_message(GoTo("run", None if fetch is None else FetchRequest(fetch, first_nan)))

    def action_copy_name(self) -> None:
        self._copy(selected.name if (selected := self.view.selected()) else None)

    def action_copy_command(self) -> None:
        self._copy(selected.command if (selected := self.view.selected()) else None)

    def _copy(self, text: str | None) -> None:
        if text is not None:
            self.copy_to_clipboard(text.encode(errors="backslashreplace").decode())
        self.view.show_message(
            "Nothing is selected." if text is None else f"Copied {shorten(text, _MAX_QUOTED)}"
        )

    def action_save(self) -> None:
        from ckptscope.tui.dialogs.save import save_prompt

        selected = self.view.selected()
        if selected is None or selected.tensor is None:
            self.view.show_message("Select a stored tensor, or a run's result, to save it.")
        else:
            prompt = save_prompt(self.workspace.model, selected.tensor)
            self.push_screen(prompt, self.view.show_message)

    def action_step(self, by: int) -> None:
        """Keys that come while a checkpoint is being opened add up."""
        from ckptscope.analysis.timeline.neighbours import neighbour

        self._steps_asked += by
        path, steps = self.workspace.model.path, self._steps_asked
        self._replace_model(lambda _: self.workspace.open(neighbour(path, steps)))

    def action_reopen(self) -> None:
        self._replace_model(lambda _: self.workspace.reopen())

    def on_open_checkpoint(self, event: OpenCheckpoint) -> None:
        self._replace_model(lambda _: self.workspace.open(event.path))

    def _replace_model(self, opener: Callable[[Task], Model]) -> None:
        def fail(error: CkptscopeError) -> None:
            self._steps_asked = 0
            self.view.show_error(error)

        in_background(self, "open", opener, self._show_model, fail)

    def _show_model(self, model: Model) -> None:
        self._steps_asked = 0
        self.workspace.replace_model(model)
        self._title_bar.show(model)
        self._tabs.refresh()
        for view in self.views.values():
            view.load()

    def _ask_for_model(self, title: str, use: Callable[[Model], object]) -> None:
        from ckptscope.tui.dialogs.prompt import Prompt

        def opened(typed: str, task: Task) -> Model:
            return open_model(os.path.expanduser(typed.strip()), follow_links=self.workspace.follow_links)

        prompt = Prompt(title, "A file, a folder or a URL.", opened, takes_path=True)
        self.push_screen(prompt, partial(self._then, use))

    def _then(self, use: Callable[[_T], object], result: _T | None) -> None:
        """Once the dialog is gone, and unless it was cancelled."""
        if result is not None:
            self.call_later(use, result)

    def action_open(self) -> None:
        async def start_over(model: Model) -> None:
            """What the views remember is of no use for another model."""
            self.workers.cancel_all()
            self._follow(None)
            self.screen.set_focus(None)
            old, self.views, self._last_shown, self._view_history = self.views, {}, {}, [TABS[0]]
            await self._container.remove_children(old.values())
            self.workspace.start_over(model)
            self._title_bar.show(model)
            await self._show(TABS[0])
            self._look_for_history()

        self._ask_for_model("Open another model", start_over)

    def action_compare(self) -> None:
        def compare(other: Model) -> None:
            model = self.workspace.model
            self.workspace.comparison = Comparison(
                other, pairing="name" if model.shares_format(other) else "auto"
            )
            self._show_model(model)
            self.post_message(GoTo("diff"))

        self._ask_for_model("Compare this model, as A, with B", compare)

    def action_follow(self) -> None:
        from ckptscope.analysis.timeline.neighbours import Follower

        self._follow(None if self._follower else Follower())

    def _follow(self, follower: Follower | None) -> None:
        """A checkpoint that cannot be opened is still being written, and is tried again."""
        self._follower, self._title_bar.is_following = follower, follower is not None
        self._title_bar.refresh()
        if follower is None:
            self.workers.cancel_group(self, "follow")
            return

        def show(news: Model | bool | CkptscopeError) -> None:
            if isinstance(news, Model):
                self._show_model(news)
            elif news is True and "timeline" in self.views:
                self.views["timeline"].load()
            self.set_timer(_FOLLOW_SECONDS, again)

        def again() -> None:
            if self._follower is follower:
                self._follow(follower)

        in_background(
            self, "follow", lambda _: follower.look(self.workspace.model, self.workspace.open), show, show
        )

    def action_toggle_theme(self) -> None:
        toggle_theme(self)

    def action_help(self) -> None:
        from ckptscope.tui.dialogs.help import Help

        groups = {self._tabs.active.title(): _with_tooltips(self.view), "Everywhere": _with_tooltips(self)}
        self.push_screen(Help(groups))

    def action_find(self) -> None:
        from ckptscope.tui.dialogs.palette import Palette, PaletteItem

        commands = [
            PaletteItem(
                each.tooltip, self.get_key_display(each), partial(self.run_action, each.action, owner)
            )
            for owner in (self.view, self)
            for each in _with_tooltips(owner)
        ]
        commands += (
            PaletteItem(f"Show {name.title()}", str(number), partial(self.action_tab, name))
            for number, name in enumerate(TABS, 1)
        )
        self.push_screen(Palette(self.workspace, commands), partial(self._then, lambda item: item.act()))


def _with_tooltips(owner: DOMNode) -> list[Binding]:
    """The first key of each action that has a tooltip."""
    found: dict[str, Binding] = {}
    for binding in Binding.make_bindings(owner.BINDINGS):
        if binding.tooltip:
            found.setdefault(binding.action, binding)
    return list(found.values())
