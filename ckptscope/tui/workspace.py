"""What the views share: the open model, and the tensor in hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ckptscope.escaping import command_line
from ckptscope.model import Model, Tensor
from ckptscope.readers import open_model
from ckptscope.tui.background import Task

if TYPE_CHECKING:
    from ckptscope.analysis.diff.weights import PairBy
    from ckptscope.analysis.stats.describe import Stats

_MAX_CACHED_STATS = 1000


@dataclass(frozen=True)
class Selected:
    """What the cursor is on, for the keys that work in every view."""

    name: str
    command: str
    """The command line that prints the same."""
    tensor: Tensor | None = None
    """Its values, if it has any."""
    fetch: str | None = None
    """What a run would compute for it."""


@dataclass(frozen=True)
class FetchRequest:
    fetch: str
    first_nan: bool = False


@dataclass(frozen=True)
class Comparison:
    """The second model of `diff A B -i`, and how to compare with it."""

    other: Model
    match: Sequence[str] | None = None
    pairing: PairBy = "name"
    rtol: float = 0
    atol: float = 0

    @property
    def options(self) -> list[str]:
        """Those that bear on each pair, for a command line."""
        given = {"--pair": self.pairing != "name" and self.pairing, "--rtol": self.rtol, "--atol": self.atol}
        return [word for flag, value in given.items() if value for word in (flag, str(value))]


@dataclass
class Workspace:
    model: Model
    graph_file: str | None = None
    follow_links: bool = False
    comparison: Comparison | None = None
    adapter: str | None = None
    tensor: Tensor | None = None
    """The last one selected, whether stored or computed."""
    run_command: str = ""
    """What computes `tensor`, if it is not stored."""
    other: Model | None = None
    """What the model was last compared with."""
    _stats: dict[Tensor, Stats] = field(default_factory=dict)

    def stats(self, tensor: Tensor, task: Task) -> Stats:
        """Read once, and then remembered."""
        from ckptscope.analysis.stats.describe import stats

        if (known := self._stats.get(tensor)) is None:
            if len(self._stats) >= _MAX_CACHED_STATS:
                self._stats.clear()
            known = self._stats[tensor] = stats(tensor, scanner=task.scanner)
        return known

    def take(self, selected: Selected | None) -> None:
        if selected is not None and selected.tensor is not None:
            self.tensor, self.run_command = selected.tensor, selected.command

    def is_stored(self, tensor: Tensor) -> bool:
        return _holds(self.model, tensor)

    def origin_of(self, tensor: Tensor) -> str:
        """Where values are from, if not from the open model, which the title bar names."""
        if self.is_stored(tensor):
            return ""
        return f"in {self.other.path}" if self.other and _holds(self.other, tensor) else "computed"

    def command(self, name: str, *words: str) -> str:
        """A command line for this model, opened as it is here."""
        graph = ("--graph", self.graph_file) if self.graph_file else ()
        links = ("--follow-links",) if self.follow_links else ()
        adapter = ("--adapter", self.adapter) if self.adapter else ()
        return command_line(name, self.model.path, *words, *graph, *links, *adapter)

    def open(self, path: str) -> Model:
        return open_model(path, graph=self.graph_file, follow_links=self.follow_links, adapter=self.adapter)

    def reopen(self) -> Model:
        """The model as its files are now. The second model of a comparison is opened again too."""
        if (asked := self.comparison) is not None:
            other = open_model(asked.other.path, follow_links=self.follow_links)
            self.comparison = replace(asked, other=other)
        return self.open(self.model.path)

    def replace_model(self, model: Model) -> None:
        """Move to another checkpoint, and to its tensor of the same name."""
        name = self.tensor.name if self.tensor is not None and self.is_stored(self.tensor) else None
        self.tensor = model.weights.get(name) if name is not None else None
        self.other = None
        self.model = model  # A worker may still be reading the old one, whose files close once it is let go.
        self._stats.clear()


def _holds(model: Model, tensor: Tensor) -> bool:
    return any(tensor.name in each and each[tensor.name] is tensor for each in (model.tensors, model.weights))
