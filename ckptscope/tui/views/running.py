"""What the views that run the model share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ckptscope.analysis.run.ranking import with_labels
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import needed_feeds
from ckptscope.errors import CkptscopeError
from ckptscope.runtime.plan import MissingFeed
from ckptscope.tui.background import in_background
from ckptscope.tui.dialogs.feeds import FeedsForm
from ckptscope.tui.feeds import Feeds
from ckptscope.tui.views.base import View


def ask_for_feeds(
    view: View,
    fetches: Sequence[str],
    start: Callable[[Feeds], object],
    on_error: Callable[[CkptscopeError], object],
    *,
    reuses: bool = False,
) -> None:
    """The form starts with the last answers. With `reuses`, it is not shown once there are some."""
    workspace, model = view.workspace, view.workspace.model

    def remember(feeds: Feeds | None) -> None:
        if feeds is not None and workspace.model is model:
            workspace.feeds, workspace.has_good_feeds = feeds, True
            start(feeds)

    def ask(needed: list[MissingFeed]) -> None:
        if not needed:
            start(Feeds())
        elif reuses and workspace.has_good_feeds and workspace.feeds is not None:
            start(workspace.feeds)
        elif view.screen.is_current:
            view.app.push_screen(FeedsForm(model, fetches, needed, workspace.feeds or Feeds()), remember)

    in_background(view, "plan", lambda _: needed_feeds(model, fetches), ask, on_error)


def labelled(report: RunReport, feeds: Feeds) -> RunReport:
    labels = feeds.labels()
    return replace(report, outputs=[with_labels(each, labels) for each in report.outputs])
