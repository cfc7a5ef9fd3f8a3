"""What a person asks of a run, and what its names mean in a model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from ckptscope.analysis.graph.ports import Port, likely_outputs
from ckptscope.analysis.run.expectation import DEFAULT_ATOL, DEFAULT_RTOL
from ckptscope.analysis.run.feed_values import file_kind
from ckptscope.analysis.values.selection import find_indexed, parse_index
from ckptscope.errors import UsageError
from ckptscope.model import Model, Signature, Tensor
from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import DEFAULT_MAX_ITERATIONS, Session, prepare


@dataclass(frozen=True)
class Inputs:
    """Where a run's feeds come from. Names are tensors' names or the signature's keys."""

    values: Mapping[str, Any] = field(default_factory=dict)
    typed: Mapping[str, str] = field(default_factory=dict)
    """Feeds as text, which win over `values`."""
    random: bool = False
    """Whether to make up whatever else is needed."""
    seed: int = 0
    dims: Mapping[str, int] = field(default_factory=dict)
    signature: str | None = None
    files: Sequence[str] = ()
    """For whichever inputs are needed."""
    preprocess: str | None = None
    texts: Sequence[str] = ()
    tokenizer: str | None = None

    def check_options(self) -> None:
        """Refuse those that would have no effect."""
        if self.preprocess and "picture" not in map(file_kind, (*self.files, *self.typed.values())):
            raise UsageError("`preprocess=` is for pictures only", hint="Feed a picture, or leave it out.")
        if self.tokenizer and not self.texts:
            raise UsageError("`tokenizer=` is for `text=` only", hint="Add a text, or leave it out.")

    def __post_init__(self) -> None:
        if self.dims and not self.random:
            raise UsageError(
                "`dim=` sizes random inputs only", hint="Add `random_inputs=True`, or leave it out."
            )


@dataclass(frozen=True)
class RunRequest:
    fetches: Sequence[str] = ()
    """By default the expected arrays, else the signature's or the graph's outputs."""
    inputs: Inputs = field(default_factory=Inputs)
    targets: Sequence[str] = ()
    steps: int = 1
    trace: bool = False
    first_nan: bool = False
    expected: Mapping[str, HostArray] | None = None
    rtol: float = DEFAULT_RTOL
    atol: float = DEFAULT_ATOL
    init: bool = False
    device: str = "cpu"
    device_memory: int | None = None
    max_iterations: int = DEFAULT_MAX_ITERATIONS
    top: int | None = None
    labels: Sequence[str] | None = None
    activations: Callable[[], AbstractContextManager[Callable[[Tensor], None]]] | None = None
    """Opens a place for every activation, anew for each attempt at the run."""
    keeps_variables: bool = False
    described: Collection[str] = ()
    """The full names of values whose statistics are wanted."""

    @property
    def asks_for_top(self) -> bool:
        return bool(self.top or self.labels)


@dataclass(frozen=True)
class Fetch:
    label: str
    """As it was asked for."""
    name: str
    """As a session knows it."""
    tensor: str
    """In full."""
    indices: tuple[tuple[Any, ...], ...] = ()


def resolve_fetch(model: Model, signature: Signature | None, text: str) -> Fetch:
    """A tensor, an operation or an output's key, with any numpy indices."""
    address, name, indices = find_indexed(text, lambda name: model.address(name, signature))
    is_key = signature is not None and (name in signature.outputs or name in signature.inputs)
    return Fetch(text, address.name if is_key else name, address.name, tuple(map(parse_index, indices)))


def default_fetches(model: Model, signature: Signature | None) -> list[str]:
    """The signature's outputs, the graph's, or else the likeliest one."""
    if signature is not None:
        return list(signature.outputs)
    ports = default_outputs(model)
    return [port.name for port in ports[: None if ports[0].is_declared else 1]]


def default_outputs(model: Model) -> list[Port]:
    """The likely outputs, of which a run without fetches needs one."""
    if ports := likely_outputs(model):
        return ports
    raise UsageError("has no likely output", where=model.path, hint="Name a tensor with `fetch=`.")


def needed_feeds(model: Model, fetches: Sequence[str]) -> list[MissingFeed]:
    """What must be fed before these tensors, or else the outputs, can be computed."""
    signature = model.signature(None)
    names = [
        resolve_fetch(model, signature, each).name for each in fetches or default_fetches(model, signature)
    ]
    return in_input_order(model, prepare(Session(model), names).findings.missing_feeds)


def in_input_order(model: Model, feeds: Iterable[MissingFeed]) -> list[MissingFeed]:
    """The graph's own inputs in its order, and then the others."""
    places = {name: at for at, name in enumerate(model.require_graph().inputs)}
    return sorted(feeds, key=lambda feed: places.get(feed.name, len(places)))
