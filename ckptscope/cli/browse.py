"""`ckptscope browse`."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import typer

from ckptscope.cli.opening import open_chosen
from ckptscope.cli.options import AdapterOption, FollowLinksFlag, GraphOption, ModelArgument, ModelOption
from ckptscope.cli.output import ExitCode, is_terminal
from ckptscope.errors import UsageError
from ckptscope.escaping import command_line
from ckptscope.model import Model
from ckptscope.readers import AmbiguousModelError

if TYPE_CHECKING:
    from ckptscope.tui.workspace import Comparison, Workspace

EXAMPLES = ("ckptscope browse model-330000", "ckptscope model.onnx", "ckptscope")
_THREAD_TURN_SECONDS = 0.001


def browse(
    model: ModelArgument = None,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """Explore a model on the screen: its tensors, values, graph and history."""
    browse_chosen(model, model_option, graph, follow_links, adapter)


def browse_chosen(
    model: str | None,
    model_option: str | None,
    graph: str | None,
    follow_links: bool,
    adapter: str | None,
    match: Sequence[str] = (),
    order: str = "name",
) -> None:
    opener = partial(open_chosen, graph=graph, follow_links=follow_links, adapter=adapter)
    if not _has_terminal():
        with opener(model, model_option) as opened:  # A wrong path is the more useful thing to hear of.
            raise _no_terminal(command_line("inspect", opened.path))

    def workspace(open_model: Callable[[], Model]) -> Workspace:
        from ckptscope.tui.workspace import Workspace

        return Workspace(open_model(), graph, follow_links, adapter=adapter, match=match, order=order)

    try:
        _run_browser(partial(workspace, partial(opener, model, model_option)))
    except AmbiguousModelError as error:
        from ckptscope.tui.chooser import Chooser

        if (chosen := Chooser(error.candidates).run()) is not None:
            _run_browser(partial(workspace, partial(opener, chosen)))


def browse_diff(
    a: Model,
    comparison: Comparison,
    *,
    graph: str | None = None,
    follow_links: bool,
    adapter: str | None = None,
) -> None:
    """`diff A B -i`. The other views show A."""
    if not _has_terminal():
        raise _no_terminal(command_line("diff", a.path, comparison.other.path))
    from ckptscope.tui.workspace import Workspace

    _run_browser(
        lambda: Workspace(a, graph, follow_links, comparison=comparison, adapter=adapter),
        "graph" if comparison.runs else "diff",
    )


def _has_terminal() -> bool:
    """Textual reads stdin and draws on stderr, and a redirected stdout means that a report was expected."""
    streams = sys.stdin, sys.stdout, sys.stderr
    return (
        all(stream is not None and is_terminal(stream) for stream in streams) and os.getenv("TERM") != "dumb"
    )


def _no_terminal(instead: str) -> UsageError:
    return UsageError("the browser needs a terminal", hint=f"To print a report instead, run: {instead}")


def _collect_only_what_is_new() -> None:
    """Searching a large model for garbage would stall the screen."""
    gc.freeze()
    gc.enable()


def _run_browser(open_workspace: Callable[[], Workspace], first_view: str = "variables") -> None:
    sys.setswitchinterval(_THREAD_TURN_SECONDS)  # The screen waits no longer than this for a worker.
    gc.disable()  # Until the first view is on the screen, nearly all that is made is there to stay.
    from ckptscope.tui.app import Browser
    from ckptscope.tui.background import started

    browser = Browser(started(open_workspace), first_view, _collect_only_what_is_new)
    if (error := browser.run()) is not None:
        raise error
    if browser.return_code:
        raise typer.Exit(ExitCode.FAILED)
