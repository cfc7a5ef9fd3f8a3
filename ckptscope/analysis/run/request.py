"""What a person asks of a run, and what its names mean in a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ckptscope.analysis.graph.ports import Port, likely_outputs
from ckptscope.analysis.run.expectation import DEFAULT_ATOL, DEFAULT_RTOL
from ckptscope.analysis.run.feed_values import parse_feed
from ckptscope.analysis.values.selection import find_indexed, parse_index
from ckptscope.errors import UsageError
from ckptscope.model import Model, Signature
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


@dataclass(frozen=True)
class Fetch:
    label: str
    """As it was asked for."""
    name: str
    """As a session knows it."""
    tensor: str
    """In full."""
    index: tuple[Any, ...] | None = None


def resolve_fetch(model: Model, signature: Signature | None, text: str) -> Fetch:
    """A tensor, an operation or an output's key, with an optional numpy index."""
    address, name, index = find_indexed(text, lambda name: model.address(name, signature))
    is_key = signature is not None and (name in signature.outputs or name in signature.inputs)
    return Fetch(
        text, address.name if is_key else name, address.name, None if index is None else parse_index(index)
    )


def resolve_feeds(model: Model, inputs: Inputs) -> dict[str, Any]:
    """The given feeds by their tensors' full names."""
    signature = model.signature(inputs.signature)
    feeds = {}
    for given, is_text in ((inputs.values, False), (inputs.typed, True)):
        named: dict[str, str] = {}
        for name, value in given.items():
            address = model.address(name, signature, is_fed=True)
            if (other := named.setdefault(address.name, name)) != name:
                raise UsageError(f"{other!r} and {name!r} are the same tensor", hint="Feed it once.")
            if is_text:
                value = parse_feed(name, value, address.type)
            feeds[address.name] = value
    return feeds


def default_outputs(model: Model) -> list[Port]:
    """The likely outputs, of which a run without fetches needs one."""
    if ports := likely_outputs(model):
        return ports
    raise UsageError("has no likely output", where=model.path, hint="Name a tensor with `fetch=`.")


def needed_feeds(model: Model, fetch: str) -> list[MissingFeed]:
    """What must be fed before a tensor can be computed."""
    name = resolve_fetch(model, model.signature(None), fetch).name
    return in_input_order(model, prepare(Session(model), [name]).findings.missing_feeds)


def in_input_order(model: Model, feeds: Iterable[MissingFeed]) -> list[MissingFeed]:
    """The graph's own inputs in its order, and then the others."""
    places = {name: at for at, name in enumerate(model.require_graph().inputs)}
    return sorted(feeds, key=lambda feed: places.get(feed.name, len(places)))
