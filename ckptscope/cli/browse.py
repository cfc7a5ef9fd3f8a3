"""`ckptscope browse`."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from ckptscope.cli.opening import open_chosen
from ckptscope.cli.options import FollowLinksFlag, GraphOption, ModelArgument, ModelOption
from ckptscope.cli.output import ExitCode, is_terminal
from ckptscope.errors import UsageError
from ckptscope.model import Model
from ckptscope.readers import AmbiguousModelError
from ckptscope.render.text import command_line

if TYPE_CHECKING:
    from ckptscope.tui.workspace import Workspace

EXAMPLES = ("ckptscope browse model-330000", "ckptscope model.onnx", "ckptscope")


def browse(
    model: ModelArgument = None,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
) -> None:
    """Explore a model on the screen: its tensors, values, collections and graph."""
    with _collector_paused():
        opened = _open_or_choose(model, model_option, graph, follow_links)
        require_terminal(command_line("inspect", opened.path))
        from ckptscope.tui.workspace import Workspace

    run_browser(Workspace(opened, graph, follow_links))


def require_terminal(instead: str) -> None:
    if not _has_terminal():
        raise UsageError("the browser needs a terminal", hint=f"To print a report instead, run: {instead}")


def run_browser(workspace: "Workspace", first_view: str = "variables") -> None:
    with _collector_paused():
        from ckptscope.tui.app import Browser

    browser = Browser(workspace, first_view)
    try:
        browser.run()
    finally:
        workspace.model.close()
    if browser.return_code:
        raise typer.Exit(ExitCode.FAILED)


def _has_terminal() -> bool:
    is_read = sys.stdin is not None and is_terminal(sys.stdin)
    # Textual draws on stderr.
    return is_read and is_terminal() and is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb"


def _open_or_choose(model: str | None, option: str | None, graph: str | None, follow_links: bool) -> Model:
    try:
        return open_chosen(model, option, graph=graph, follow_links=follow_links)
    except AmbiguousModelError as error:
        if not _has_terminal():
            raise
        paths = error.candidates
    from ckptscope.tui.chooser import Chooser

    if (chosen := Chooser(paths).run()) is None:
        raise typer.Exit
    return open_chosen(chosen, graph=graph, follow_links=follow_links)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Modules and a model's metadata live to the end, so a search for garbage only delays the screen."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
