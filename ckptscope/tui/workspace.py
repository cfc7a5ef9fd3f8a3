"""What the views share: the open model, and the selected tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from ckptscope.analysis.inspect.entries import entries_of, matching
from ckptscope.analysis.inspect.readings import Readings
from ckptscope.errors import NotFoundError
from ckptscope.escaping import command_line
from ckptscope.model import Model, Tensor
from ckptscope.progress import OnProgress
from ckptscope.readers import open_model
from ckptscope.tui.background import Task

if TYPE_CHECKING:
    from ckptscope.analysis.diff.run.compare import Options
    from ckptscope.analysis.diff.run.report import RunDiff
    from ckptscope.analysis.diff.tree import DiffTree
    from ckptscope.analysis.diff.weights import PairBy
    from ckptscope.analysis.graph.layers.flow import Flow
    from ckptscope.analysis.run.outputs import Output
    from ckptscope.analysis.run.request import Inputs
    from ckptscope.analysis.stats.describe import Stats
    from ckptscope.tui.feeds import Feeds

_T = TypeVar("_T")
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
    outputs: Sequence[Output] = ()
    """The results of the run that its values are from."""
    origin: str = ""
    """What its values are, if they are neither stored nor a run's."""


@dataclass(frozen=True)
class FetchRequest:
    fetch: str
    first_nan: bool = False
    opens_values: bool = False


@dataclass(frozen=True)
class RunOptions:
    """Those of `diff --run -i`."""

    inputs: Inputs
    options: Options
    more: Mapping[str, Any] = field(default_factory=dict)
    """The other keywords of `diff_run`."""


@dataclass(frozen=True)
class Comparison:
    """The second model of `diff A B -i`, and how to compare with it."""

    other: Model
    match: Sequence[str] | None = None
    pairing: PairBy = "name"
    rtol: float = 0
    atol: float = 0
    runs: RunOptions | None = None
    faithful: bool = False

    def run(self, model: Model, inputs: Inputs | None, on_progress: OnProgress) -> RunDiff:
        """Layer by layer, on these inputs or else on those of the command line."""
        from ckptscope.analysis.diff.run.compare import Options, diff_run
        from ckptscope.analysis.run.request import Inputs
        from ckptscope.runtime.memory import within_free_memory

        asked = self.runs or RunOptions(Inputs(random=True), Options())
        options = replace(asked.options, layers=True, data=None if inputs else asked.options.data)
        other = None if options.simulate else self.other
        with within_free_memory(asked.more.get("device", "cpu")):
            return diff_run(
                model, other, inputs or asked.inputs, options=options, on_progress=on_progress, **asked.more
            )

    @property
    def options(self) -> list[str]:
        """Those that bear on each pair, for a command line."""
        given = {"--pair": self.pairing != "name" and self.pairing, "--rtol": self.rtol, "--atol": self.atol}
        words = [word for flag, value in given.items() if value for word in (flag, str(value))]
        return words + ["--faithful"] * self.faithful


@dataclass
class Workspace:
    model: Model
    graph_file: str | None = None
    follow_links: bool = False
    comparison: Comparison | None = None
    adapter: str | None = None
    tensor: Tensor | None = None
    """The last one selected, whether stored or computed."""
    selection: Selected | None = None
    """The row that `tensor` was selected from."""
    match: Sequence[str] = ()
    order: str = "name"
    feeds: Feeds | None = None
    """The last ones that were typed."""
    has_good_feeds: bool = False
    """Whether those may be used without asking, as no run has failed on them."""
    has_history: bool = False
    """Whether it is known to be part of a training run."""
    other: Model | None = None
    """What the model was last compared with."""
    _stats: dict[Tensor, Stats] = field(default_factory=dict)
    _cache: dict[str, Any] = field(default_factory=dict)

    def _cached(self, key: str, make: Callable[[Model], _T]) -> _T:
        """For a worker. What it makes of a model that has been replaced meanwhile is not kept."""
        known, model = self._cache, self.model
        found: _T = known[key] if key in known else known.setdefault(key, make(model))
        return found

    def readings(self) -> Readings:
        return self._cached(
            "readings", lambda model: Readings(matching(entries_of(model, real=True), self.match))
        )

    def flow(self) -> Flow:
        from ckptscope.analysis.graph.layers.flow import flow_of

        return self._cached("flow", flow_of)

    def compared(self, task: Task) -> DiffTree:
        """With the second model, or else with the checkpoint before."""
        from ckptscope.analysis.diff.tree import DiffTree
        from ckptscope.analysis.diff.weights import diff_weights
        from ckptscope.analysis.timeline.neighbours import neighbour

        def compare(model: Model) -> DiffTree:
            if self.is_simulating:
                raise NotFoundError("A simulation has no weights of its own. Graph shows what it changes.")
            if (asked := self.comparison) is None:
                return DiffTree.of(
                    diff_weights(self.open(neighbour(model.path, -1)), model, scanner=task.scanner)
                )
            options: dict[str, Any] = {
                key: getattr(asked, key) for key in ("match", "pairing", "rtol", "atol", "faithful")
            }
            return DiffTree.of(diff_weights(model, asked.other, scanner=task.scanner, **options))

        return self._cached("compared", compare)

    @property
    def can_compare(self) -> bool:
        return (self.comparison is not None or self.has_history) and not self.is_simulating

    @property
    def is_simulating(self) -> bool:
        return bool(self.comparison and self.comparison.runs and self.comparison.runs.options.simulate)

    def has(self, view: str) -> bool:
        """Whether a view has anything to show."""
        model = self.model
        contents: dict[str, object] = {
            "values": self.tensor,
            "collections": model.collections or None,
            "graph": model.graph,
            "run": model.graph,
            "timeline": self.has_history or None,
            "diff": self.can_compare or None,
            "metadata": model.metadata or model.config or model.signatures or None,
        }
        return contents.get(view, model.tensors or None) is not None

    def drop_match(self) -> bool:
        if had_match := bool(self.match):
            self.match, self._cache = (), {}
        return had_match

    def stats(self, tensor: Tensor, task: Task) -> Stats:
        """Read once, and then remembered."""
        from ckptscope.analysis.stats.describe import stats

        if (known := self._stats.get(tensor)) is None:
            if len(self._stats) >= _MAX_CACHED_STATS:
                self._stats.clear()
            known = self._stats[tensor] = stats(tensor, scanner=task.scanner)
        return known

    def select(self, selected: Selected | None) -> None:
        if selected is not None and selected.tensor is not None:
            self.tensor, self.selection = selected.tensor, selected

    def is_stored(self, tensor: Tensor) -> bool:
        return _holds(self.model, tensor)

    def origin_of(self, tensor: Tensor) -> str:
        """Where values are from, if not from the open model, which the title bar names."""
        if self.is_stored(tensor):
            return ""
        if self.selection is not None and self.selection.origin and self.selection.tensor is tensor:
            return self.selection.origin
        return f"in {self.other.path}" if self.other and _holds(self.other, tensor) else "computed"

    def owner_of(self, tensor: Tensor) -> Model:
        """A difference has the shape that its tensor has in B."""
        is_theirs = self.other and (
            _holds(self.other, tensor) or (self.comparison and self.selection and self.selection.origin)
        )
        return self.other if self.other and is_theirs and not self.is_stored(tensor) else self.model

    def output_of(self, tensor: Tensor) -> Output | None:
        outputs = self.selection.outputs if self.selection else ()
        return next((each for each in outputs if tensor in (each.tensor, (each.real or each).tensor)), None)

    def stored_form(self, tensor: Tensor) -> Tensor | None:
        """A quantized tensor's stored integers, for its real values."""
        if (output := self.output_of(tensor)) is not None:
            return output.tensor if output.real else None
        model = self.owner_of(tensor)
        if (weight := model.quantized.get(tensor.name)) is None or not _holds(model, tensor):
            return None
        stored = model.tensors[weight.stored[0]]
        return stored.packed_rows() or stored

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
        self._stats, self._cache = {}, {}

    def start_over(self, model: Model) -> None:
        """With a model that has nothing to do with the last."""
        self.graph_file = self.adapter = self.comparison = self.feeds = self.tensor = None
        self.match, self.has_history, self.has_good_feeds = (), False, False
        self.replace_model(model)


def _holds(model: Model, tensor: Tensor) -> bool:
    return any(tensor.name in each and each[tensor.name] is tensor for each in (model.tensors, model.weights))
