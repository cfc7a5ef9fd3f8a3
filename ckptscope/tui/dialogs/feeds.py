"""The form that asks for a run's feeds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Static

from ckptscope.analysis.graph.attributes import type_name
from ckptscope.analysis.run.feeding import resolve_feeds
from ckptscope.analysis.run.samples.pictures import PREPROCESSING
from ckptscope.model import Kind, Model
from ckptscope.render.layout.lines import bold, dim, to_rich
from ckptscope.render.layout.numbers import format_shape
from ckptscope.runtime.plan import MissingFeed
from ckptscope.tui.background import Task
from ckptscope.tui.dialogs.prompt import Form
from ckptscope.tui.feeds import Feeds, as_typed
from ckptscope.tui.widgets.path_box import PathBox

_HINT = "Type a number, a list, or a picture, .wav, .csv, .json or .npy file."
_OPTIONS = {
    "text": "a sentence to tokenize",
    "tokenizer": "the tokenizer.json near the model",
    "preprocess": ", ".join(PREPROCESSING),
    "file": "an .npz, .csv or .json file for all the inputs",
    "labels": "a file of the classes' names",
}


class FeedsForm(Form[Feeds]):
    def __init__(
        self, model: Model, fetches: Sequence[str], needed: Sequence[MissingFeed], earlier: Feeds
    ) -> None:
        takes_text = "text" in _offered(needed)
        super().__init__(
            "Type a sentence as the text, or else ids or a file for each input." if takes_text else _HINT
        )
        self._model, self._fetches, self._values = model, fetches, earlier.values
        self._boxes = [
            (
                feed,
                PathBox(
                    earlier.typed.get(feed.name, ""), "as in the comparison" if earlier.values else "random"
                ),
            )
            for feed in needed
        ]
        choices: dict[str, Sequence[str]] = {"preprocess": list(PREPROCESSING), "text": ()}
        self._options = {
            key: PathBox(earlier.options.get(key, ""), _OPTIONS[key], choices.get(key))
            for key in _offered(needed)
        }

    def on_mount(self) -> None:
        if "text" in self._options:
            self.set_focus(self._options["text"])

    def compose(self) -> ComposeResult:
        title = f"Feeds for {', '.join(self._fetches) or 'the whole model'}"
        with self.frame(title, "Enter runs · Tab completes · ↑↓ move · Esc cancels"):
            with VerticalScroll(id="feeds", can_focus=False):
                for feed, box in self._boxes:
                    about = f"  {type_name(feed.type) or '?'} {format_shape(feed.type.shape)}"
                    yield Static(to_rich([[bold(feed.name), dim(about)]]))
                    yield box
                yield Static()
                for key, box in self._options.items():
                    yield Horizontal(Static(key), box, classes="option")
            yield self.status

    def on_input_submitted(self) -> None:
        typed = {feed.name: box.value for feed, box in self._boxes if box.value.strip()}
        options = {key: box.value.strip() for key, box in self._options.items() if box.value.strip()}

        def read(task: Task) -> Feeds:
            paths = {key: text if key == "text" else as_typed(text) for key, text in options.items()}
            feeds = Feeds(
                {name: as_typed(text) for name, text in typed.items()},
                paths,
                {} if typed or {"text", "file"} & paths.keys() else self._values,
            )
            signature = self._model.signature(None)
            names = [self._model.address(each, signature).name for each in self._fetches]
            resolve_feeds(self._model, feeds.inputs(), names)
            feeds.labels()
            return feeds

        self.submit(read)


def _offered(needed: Sequence[MissingFeed]) -> Iterator[str]:
    """The options that could apply to such inputs."""
    ranks = [(each.type.dtype and each.type.dtype.kind, len(each.type.shape or ())) for each in needed]
    if any(kind is Kind.INT and rank in (1, 2) for kind, rank in ranks):
        yield from ("text", "tokenizer")
    if any(kind is not Kind.INT or rank > 2 for kind, rank in ranks):
        yield "preprocess"
    yield from ("file", "labels")
