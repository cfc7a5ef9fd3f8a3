"""The choice among a folder's models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from ckptscope.render.layout.rows import tail
from ckptscope.tui.themes import install_themes
from ckptscope.tui.widgets.bars import KeyBar
from ckptscope.tui.widgets.rows import RowList


class Chooser(App[str]):
    """It ends with the chosen path, or with none."""

    CSS_PATH = "browser.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,escape,ctrl+c", "quit", "Quit")]

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__()
        install_themes(self)
        self._paths = paths
        self._list: RowList[str] = RowList(tail, id="models")

    def compose(self) -> ComposeResult:
        self._list.add_class("pane").border_title = f"Which of these {len(self._paths):,} models?"
        yield self._list
        yield KeyBar()

    def on_mount(self) -> None:
        self._list.show(self._paths)

    def on_row_list_chosen(self) -> None:
        self.exit(self._list.current)
