"""The browser: it moves between views, and has the keys that work in all of them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.dom import DOMNode
from textual.screen import Screen

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model
from ckptscope.tui.background import Task, in_background
from ckptscope.tui.themes import DARK, LIGHT, install_themes
from ckptscope.tui.views.base import View
from ckptscope.tui.widgets.bars import KeyBar, TabBar, TitleBar
from ckptscope.tui.widgets.report import GoTo
from ckptscope.tui.widgets.search import TreePane
from ckptscope.tui.workspace import FetchRequest, Workspace

VIEWS = ("variables", "values", "collections", "graph", "run", "timeline", "diff")
"""`graph` is `GraphView` in `views/graph.py`."""
_FIRST_ROWS_SECONDS = 0.5


class Browser(App[BaseException]):
    """It ends with the error that kept the model from opening, if there is one."""

    TITLE = "ckptscope"
    CSS_PATH = "browser.tcss"
    AUTO_FOCUS = "Dialog Input, Dialog Report, CommandInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"view('{name}')", show=False) for number, name in enumerate(VIEWS, 1)),
        Binding("r", "run", "Run", tooltip="Compute the selected tensor"),
        Binding("y", "copy_name", "Copy", tooltip="Copy the selected name"),
        Binding("Y", "copy_command", "Command", tooltip="Copy the command that prints the same"),
        Binding("w", "save", "Save", tooltip="Save the selected tensor to a file"),
        Binding("left_square_bracket", "step(-1)", tooltip="Open the previous checkpoint", show=False),
        Binding("right_square_bracket", "step(1)", tooltip="Open the next checkpoint", show=False),
        Binding("R", "reopen", tooltip="Open the files again", show=False),
        Binding("t", "toggle_theme", "Theme", tooltip="Switch between light and dark"),
        Binding("ctrl+p,colon", "command_palette", "Commands", tooltip="Search the commands"),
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
        self._title_bar, self._tabs = TitleBar(), TabBar(VIEWS)
        self._container = Container(id="views")
        self._steps_asked = 0

    @property
    def workspace(self) -> Workspace:
        return self._opening.result()

    @property
    def view(self) -> View:
        return self.views[self._tabs.active]

    def compose(self) -> ComposeResult:
        yield from (self._title_bar, self._tabs, self._container, KeyBar())

    async def on_mount(self) -> None:
        if self._opening.done():
            await self._begin()
        else:
            self._opening.add_done_callback(lambda _: self.call_later(self._begin))

    async def _begin(self) -> None:
        if (error := self._opening.exception()) is not None:
            self.exit(error)
            return
        self._title_bar.show(self.workspace.model)
        self._container.display = False  # Drawing empty panes would only delay the full ones.
        await self._show(self._view_history[-1])
        with suppress(TimeoutError):
            await asyncio.wait_for(self.view.query_one(TreePane).is_listed.wait(), _FIRST_ROWS_SECONDS)
        self._container.display = True
        self.view.focus_first()
        self.call_after_refresh(self._after_listing)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.views) or action == "quit"

    async def _show(self, name: str) -> None:
        if self.views and self._tabs.active != "values":
            self.workspace.take(self.view.selected())
        if is_new := name not in self.views:
            module = await asyncio.to_thread(import_module, f"ckptscope.tui.views.{name}")
            self.views[name] = getattr(module, f"{name.title()}View")(self.workspace)
        self._tabs.active = name
        self._tabs.refresh()
        for view in self.views.values():
            view.display = view is self.view
        if is_new:
            await self._container.mount(self.view)
            self.view.load()
        self.view.enter()
        self.view.focus_first()

    async def action_view(self, name: str) -> None:
        self._view_history = list(dict.fromkeys([self._tabs.active, name]))
        await self._show(name)

    async def on_go_to(self, link: GoTo) -> None:
        if link.view != self._tabs.active:
            self._view_history.append(link.view)
            await self._show(link.view)
        if link.target is not None:
            self.view.reveal(link.target)

    async def action_back(self) -> None:
        if not self.view.cancel() and len(self._view_history) > 1:
            self._view_history.pop()
            await self._show(self._view_history[-1])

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
        self.view.show_message("Nothing is selected." if text is None else f"Copied {text}")

    def action_save(self) -> None:
        from ckptscope.tui.dialogs.save import save_prompt

        selected = self.view.selected()
        if selected is None or selected.tensor is None:
            self.view.show_message("Select a stored tensor, or a run's result, to save it.")
        else:
            prompt = save_prompt(self.workspace.model, selected.tensor)
            self.push_screen(prompt, lambda saved: self.view.show_message(saved) if saved else None)

    def action_step(self, by: int) -> None:
        """Keys that come while a checkpoint is being opened add up."""
        from ckptscope.analysis.timeline.neighbours import neighbour

        self._steps_asked += by
        path, steps = self.workspace.model.path, self._steps_asked
        self._replace_model(lambda _: self.workspace.open(neighbour(path, steps)))

    def action_reopen(self) -> None:
        self._replace_model(lambda _: self.workspace.reopen())

    def _replace_model(self, opener: Callable[[Task], Model]) -> None:
        def show(model: Model) -> None:
            self._steps_asked = 0
            self.workspace.replace_model(model)
            self._title_bar.show(model)
            for view in self.views.values():
                view.load()

        def fail(error: CkptscopeError) -> None:
            self._steps_asked = 0
            self.view.show_error(error)

        in_background(self, "open", opener, show, fail)

    def action_toggle_theme(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def action_help(self) -> None:
        from ckptscope.tui.dialogs.help import Help

        groups = {self._tabs.active.title(): _described(self.view), "Everywhere": _described(self)}
        self.push_screen(Help(groups))

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        for number, name in enumerate(VIEWS, 1):
            yield SystemCommand(f"Show {name.title()}", f"Key: {number}", partial(self.action_view, name))
        for owner in (self.view, self):
            for binding in _described(owner):
                act = partial(self.run_action, binding.action, owner)
                yield SystemCommand(binding.tooltip, f"Key: {self.get_key_display(binding)}", act)


def _described(owner: DOMNode) -> list[Binding]:
    """The first key of each action that has a tooltip."""
    found: dict[str, Binding] = {}
    for binding in Binding.make_bindings(owner.BINDINGS):
        if binding.tooltip:
            found.setdefault(binding.action, binding)
    return list(found.values())
