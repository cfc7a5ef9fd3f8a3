"""The types of the tensors at which a graph is cut."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ckptscope.analysis.graph.ports import Port
from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.errors import CkptscopeError, UsageError, unknown_name
from ckptscope.model import Model, ValueType
from ckptscope.model.dtypes import DTYPES, from_numpy
from ckptscope.model.graph import Dim
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import Session, prepare

_TYPE = re.compile(r"\s*(\w+)\s*\[((?:\s*(?:\w{1,64}|\?|-1)\s*(?:,|(?=\])))*)\s*\]\s*", re.ASCII)
_MAX_DIM_DIGITS = 18
_TRIAL_SIZE = 2
"""For sizes that vary. An axis of size 1 could be squeezed away, which would give a wrong rank."""


def parse_type(text: str) -> ValueType:
    """`float32[batch, 3, ?]`."""
    found = _TYPE.fullmatch(text)
    if found is None:
        raise UsageError(f"{text!r} is not a type", hint="Write it like float32[batch,3,?], or int64[].")
    if found[1] not in DTYPES:
        raise unknown_name("element type", found[1], DTYPES)
    return ValueType(DTYPES[found[1]], tuple(map(_dim, found[2].replace(",", " ").split())))


def _dim(word: str) -> Dim:
    if word in ("?", "-1", "None"):
        return None
    return int(word) if word.isdigit() and len(word) <= _MAX_DIM_DIGITS else word


def find_ports(
    model: Model,
    inputs: Sequence[str],
    outputs: Sequence[str],
    given: Mapping[str, ValueType],
    *,
    try_running: Sequence[str],
) -> dict[str, Port]:
    """Each type as given, else from the file, by inference or, for `try_running`, by a trial run.

    The port's note says which: `given`, `file`, `inference` or `trial`.
    """
    graph = model.require_graph()
    ports = {name: Port(name, _stated(model, name), "file") for name in (*inputs, *outputs)}
    for name, declared in given.items():
        if (stated := ports[name].type.dtype) and declared.dtype and stated.name != declared.dtype.name:
            message = f"{name!r} is {stated}, not {declared.dtype}"
            raise UsageError(
                message, where=model.path, hint="`type=` describes a tensor; it does not cast it."
            )
        ports[name] = Port(name, declared, "given")
    if graph.infer_types and not all(port.type.is_known for port in ports.values()):
        inferred = graph.infer_types()
        for name, port in ports.items():
            if not port.type.is_known and name in inferred:
                ports[name] = Port(name, inferred[name], "inference")
    # First from the model's own inputs; then, in case something before the cut cannot run, from the cut's.
    for fed in ([name for name in inputs if name in graph.inputs], inputs):
        for name in [name for name in try_running if not ports[name].type.is_known and name not in fed]:
            feeds = [MissingFeed(each, ports[each].type) for each in fed if ports[each].type.is_known]
            if (found := _by_trial(model, name, feeds)) is not None:
                ports[name] = Port(name, found, "trial")
    return ports


def _stated(model: Model, name: str) -> ValueType:
    graph = model.require_graph()
    for variable in model.variables:
        if variable.name == name:  # It is fed and fetched as its values, whatever the type of its handle.
            return ValueType(variable.dtype, variable.shape)
    stated = [graph.types.get(name), *(signature.types.get(name) for signature in model.signatures.values())]
    if tensor := graph.initializers.get(name):
        stated.append(ValueType(tensor.dtype, tensor.shape))
    return min(filter(None, stated), key=lambda each: not each.is_known, default=ValueType())


def _by_trial(model: Model, name: str, feeds: list[MissingFeed]) -> ValueType | None:
    session = Session(model, keep_weights=False)

    def attempt(inputs: list[RandomInput]) -> Any:
        return session.run(name, {each.name: each.value for each in inputs})

    with suppress(CkptscopeError, MemoryError):
        feeds = [*feeds, *prepare(session, [name], [feed.name for feed in feeds]).findings.missing_feeds]
        if not all(feed.type.is_known for feed in feeds):
            return None  # A rank that follows from a guessed one would be a guess too.
        with suppress(CkptscopeError):
            sized = list(map(_sized, feeds))
            return _type_of(with_random_inputs(model, sized, attempt, given={}, dims={}, seed=0))
        return _type_of(with_random_inputs(model, feeds, attempt, given={}, dims={}, seed=0))
    return None


def _sized(feed: MissingFeed) -> MissingFeed:
    shape = feed.type.shape and tuple(dim if isinstance(dim, int) else _TRIAL_SIZE for dim in feed.type.shape)
    return replace(feed, type=replace(feed.type, shape=shape))


def _type_of(value: Any) -> ValueType | None:
    """One run shows the rank, but not which sizes vary."""
    if isinstance(value, np.ndarray):
        return ValueType(from_numpy(value.dtype), (None,) * value.ndim)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return ValueType(container="sequence", element=ValueType(from_numpy(value[0].dtype)))
    return None
