"""What a person asks of a run, and what its names mean in a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ckptscope.analysis.run.expectation import DEFAULT_ATOL, DEFAULT_RTOL
from ckptscope.analysis.run.feed_values import parse_feed
from ckptscope.analysis.values.selection import parse_index, split_index
from ckptscope.errors import UnknownNameError, UsageError
from ckptscope.model import Model, Signature
from ckptscope.model.model import DEFAULT_SIGNATURE
from ckptscope.model.nesting import resolve
from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.session import DEFAULT_MAX_ITERATIONS, find_signature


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


def chosen_signature(model: Model, name: str | None) -> Signature | None:
    if name is not None:
        return find_signature(model, name)
    if len(model.signatures) == 1:
        return next(iter(model.signatures.values()))
    return model.signatures.get(DEFAULT_SIGNATURE)


def resolve_fetch(model: Model, signature: Signature | None, text: str) -> Fetch:
    """A tensor, an operation or an output's key, with an optional numpy index."""
    keys = signature.outputs if signature else {}
    name, index = keys.get(text, text), None
    try:
        tensor = resolve(model.require_graph(), name).name
    except UnknownNameError as error:
        error.where = model.path
        name, index = split_index(text)
        if index is None:
            raise
        name = keys.get(name, name)
        tensor = resolve(model.require_graph(), name).name
    return Fetch(text, name, tensor, None if index is None else parse_index(index))


def resolve_feeds(model: Model, inputs: Inputs) -> dict[str, Any]:
    """The given feeds by their tensors' full names."""
    signature = chosen_signature(model, inputs.signature)
    keys = signature.inputs if signature else {}
    feeds = {}
    for given, is_text in ((inputs.values, False), (inputs.typed, True)):
        named: dict[str, str] = {}
        for name, value in given.items():
            address = resolve(model.require_graph(), keys.get(name, name))
            if (other := named.setdefault(address.name, name)) != name:
                raise UsageError(f"{other!r} and {name!r} are the same tensor", hint="Feed it once.")
            if is_text:
                value = parse_feed(name, value, address.scope.graph.type_of(address.local_name))
            feeds[address.name] = value
    return feeds
