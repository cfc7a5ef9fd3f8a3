"""The form that asks for a run's feeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Input, Static

from ckptscope.analysis.graph.attributes import type_name
from ckptscope.analysis.run.feed_values import file_kind, load_tensor, parse_feed
from ckptscope.render.layout.lines import bold, dim, to_rich
from ckptscope.render.layout.numbers import format_shape
from ckptscope.runtime.plan import MissingFeed
from ckptscope.tui.background import Task
from ckptscope.tui.dialogs.prompt import Form

_HINT = "Type a number, a list such as [[1, 2]], or the path of a .npy file."


class FeedsForm(Form[dict[str, str]]):
    """It closes with the feeds that were typed. Those left empty are to be random."""

    def __init__(self, fetch: str, feeds: Sequence[MissingFeed], earlier: Mapping[str, str]) -> None:
        super().__init__(_HINT)
        self._fetch = fetch
        self._boxes = [(feed, Input(earlier.get(feed.name, ""), "random", compact=True)) for feed in feeds]

    def compose(self) -> ComposeResult:
        with self.frame(f"Feeds for {self._fetch}", "Enter runs · Tab next · Esc cancels"):
            with VerticalScroll(id="feeds", can_focus=False):
                for feed, box in self._boxes:
                    about = f"  {type_name(feed.type) or '?'} {format_shape(feed.type.shape)}"
                    box.cursor_blink = False
                    yield Static(to_rich([[bold(feed.name), dim(about)]]))
                    yield box
            yield self.status

    def on_input_submitted(self) -> None:
        typed = [(feed, box.value) for feed, box in self._boxes if box.value.strip()]

        def read(task: Task) -> dict[str, str]:
            for feed, text in typed:
                if (kind := file_kind(text)) is None:
                    parse_feed(feed.name, text, feed.type)
                elif kind == "array":
                    load_tensor(text)
            return {feed.name: text for feed, text in typed}

        self.submit(read)
