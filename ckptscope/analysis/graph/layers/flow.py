"""The layers as plain data."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from ckptscope.analysis.graph.layers.grouping import Group, grouped_steps
from ckptscope.analysis.graph.layers.measuring import Measures, measure
from ckptscope.analysis.graph.layers.repeats import Repeat, find_repeats
from ckptscope.analysis.graph.layers.tracing import Step, StepTracer
from ckptscope.analysis.inspect.entries import entries_of, inner_constants
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.side import is_serial
from ckptscope.analysis.run.request import default_fetches
from ckptscope.errors import CkptscopeError
from ckptscope.model import Family, Model, Role
from ckptscope.model.graph import Dim
from ckptscope.model.nesting import scopes
from ckptscope.model.walk import in_order

_NUMBERED = re.compile(r"node_.*|.*[0-9]")


@dataclass(frozen=True, slots=True)
class Layer:
    name: str
    """That of its main node."""
    title: str
    """What its author would call it, where the node has only a number."""
    op: str
    sources: tuple[int, ...]
    """The earlier layers that it reads."""
    output: str
    """The tensor to fetch."""
    shape: tuple[Dim, ...] | None
    parameters: int
    """One that several layers share counts for the first."""
    macs: int | None
    nbytes: int
    is_output: bool
    steps: Sequence[Step]
    weights: Sequence[str] = ()
    """The names of its parameters."""


@dataclass(frozen=True)
class Flow:
    layers: Sequence[Layer]
    repeats: Sequence[Repeat]
    notes: Sequence[str]
    is_complete: bool
    """False where a node could not be run for its shape, so that the totals are not known."""

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def macs(self) -> int | None:
        return sum(layer.macs or 0 for layer in self.layers) if self.is_complete else None

    @property
    def peak_bytes(self) -> int | None:
        """Of the activations that are held at once, when each is freed after its last reader."""
        ends = [len(self.layers) if each.is_output else at for at, each in enumerate(self.layers)]
        for at, layer in enumerate(self.layers):
            for source in layer.sources:
                ends[source] = max(ends[source], at)
        changes = [*(layer.nbytes for layer in self.layers), 0, 0]
        for layer, end in zip(self.layers, ends, strict=True):
            changes[end + 1] -= layer.nbytes
        return max(accumulate(changes)) if self.is_complete else None

    @cached_property
    def _places(self) -> dict[str, int]:
        steps = ((step, at) for at, layer in enumerate(self.layers) for step in layer.steps)
        return {
            name: at
            for step, at in steps
            for name in (step.name, step.output, f"{step.name}/" * (step.family is Family.LOOP))
        }

    def place_of(self, name: str) -> int | None:
        """The layer that a node or a value is part of. A cast or a reshape is part of none."""
        loops = (name[: found.end()] for found in re.finditer("/", name))
        names = (name, name.rpartition(":")[0] or name, *loops)
        return next((self._places[each] for each in names if each and each in self._places), None)

    def json(self) -> dict[str, Any]:
        layers = [
            {"name": each.name, "op": each.op, "inputs": [self.layers[at].name for at in each.sources]}
            | {"output": each.output, "shape": each.shape, "parameters": each.parameters, "macs": each.macs}
            for each in self.layers
        ]
        return {"layers": layers, "macs": self.macs, "peak_bytes": self.peak_bytes}


def flow_of(model: Model, dims: Mapping[str, int] | None = None, signature: str | None = None) -> Flow:
    """To the outputs that a run gives by default. `dims` sizes the inputs, as it does random ones."""
    graph, chosen = model.require_graph(), model.signature(signature)
    outputs = [model.address(name, chosen).name for name in default_fetches(model, chosen)]
    measures, weights = measure(model, outputs, dims or {}), _parameters(model)
    tracer = StepTracer(graph, measures, weights)
    ends = tracer.trace(outputs)
    groups = _in_order(grouped_steps(tracer.steps, ends, joins=not graph.dialect.nodes_are_layers))
    places, counted = {group: at for at, group in enumerate(groups)}, set[str]()
    layers, keys = [], []
    for group in groups:
        own = dict(weights[name] for step in group.steps for name in sorted(step.weights))
        count = sum(size for key, size in own.items() if key not in counted)
        counted.update(own)
        sources = tuple(sorted(places[each] for each in group.sources))
        layer = _layer(model, group, _title(model, group, own), sources, count, measures)
        layers.append(replace(layer, weights=[*own]))
        keys.append((layer.op, layer.shape, sum(own.values()), layer.macs))
    repeats = list(find_repeats(keys, [each.sources for each in layers], [each.title for each in layers]))
    notes = list(_notes(measures, dims or {}))
    if tracer.has_branches and measures.failure is None:
        notes.append("the graph has branches; these are the layers that run when its flags are false")
    return Flow(layers, repeats, notes, measures.failure is None)


def flow_on(model: Model, flow: Flow, shapes: Mapping[str, Sequence[int]]) -> Flow:
    """`flow` as it is for inputs of these shapes."""
    dims = {
        dim or f"{layer.output}[{axis}]": size
        for layer in flow.layers
        if layer.output in shapes and (shape := shapes[layer.output]) != layer.shape
        for declared in [model.address(layer.output).type.shape or [None] * len(shape)]
        for axis, (dim, size) in enumerate(zip(declared, shape, strict=False))
        if not isinstance(dim, int)
    }
    try:
        return flow_of(model, dims) if dims else flow
    except CkptscopeError:
        return flow


def _parameters(model: Model) -> dict[str, tuple[str, int]]:
    """By the name of a value, the parameter that it holds and its size."""
    entries = (
        each for each in entries_of(model, real=True) if each.role is Role.PARAMETER and each.tensor.ndim
    )
    by_key = {(each.stored or [each.tensor])[0].name: each for each in entries}
    values = [(value, key) for key, names in model.graph_values.items() for value in names]
    for scope in scopes(model.require_graph()):
        values += ((scope.prefix + name, tensor.name) for name, tensor in scope.graph.initializers.items())
    named = {each.tensor.name: each.name for each in by_key.values()}
    found = {
        value: (named.get(entry.tied_to or "", entry.name), entry.tensor.size)
        for value, key in values
        if (entry := by_key.get(key))
    }
    for variable in (each for each in model.variables if each.role is Role.PARAMETER):
        shape = variable.tensor.shape if variable.tensor else variable.shape
        found[variable.name] = variable.name, math.prod(size or 0 for size in shape or ())
    return found or {name: (name, tensor.size) for name, tensor in inner_constants(model)}


def _title(model: Model, group: Group, weights: Mapping[str, int]) -> str:
    name = group.main.name
    if "/" in name or group.main.family is Family.INPUT or not _NUMBERED.fullmatch(name):
        return name
    if not model.require_graph().dialect.names_nodes:
        return group.main.output.partition(";")[0]
    largest = parse_name(max(weights, key=weights.__getitem__, default="")).layer.rstrip("./")
    largest = re.sub(r"\.?(val|onnx::\w+)_[0-9]+$", "", largest)
    is_named = largest and not is_serial(largest)
    if is_named and not model.require_graph().dialect.keeps_layers:
        return re.sub(r"\.(?![0-9])", "/", largest)
    return name.removeprefix("node_")


def _in_order(groups: Sequence[Group]) -> list[Group]:
    """As in the graph, but an input, or a step on a mask, that one layer reads comes just before it."""
    places = {group: float(at) for at, group in enumerate(groups)}
    for group in groups:
        is_shared = group.is_unary_arithmetic and len(next(iter(group.sources)).readers) > 2
        if (group.main.family is Family.INPUT or is_shared) and len(group.readers) == 1:
            places[group] = places[next(iter(group.readers))] - 0.5
    listed = sorted(groups, key=places.__getitem__)
    numbers = {group: at for at, group in enumerate(listed)}
    return [listed[at] for at in in_order([[numbers[each] for each in group.sources] for group in listed])]


def _layer(
    model: Model, group: Group, title: str, sources: tuple[int, ...], count: int, measures: Measures
) -> Layer:
    output = group.steps[-1].output
    sizes = [measures.sizes[step.output] for step in group.steps if step.output in measures.sizes]
    shape: tuple[Dim, ...] | None = measures.sizes[output].shape if output in measures.sizes else None
    if shape is None and measures.failure and output:
        shape = model.address(output).type.shape
    has_run = measures.failure is None or output in measures.sizes
    macs = sum(step.macs for step in group.steps) if has_run else None
    nbytes = max((size.nbytes for size in sizes), default=0)
    return Layer(
        group.main.name,
        title,
        " + ".join(group.ops),
        sources,
        output,
        shape,
        count,
        macs,
        nbytes,
        group.is_output,
        group.steps,
    )


def _notes(measures: Measures, dims: Mapping[str, int]) -> Iterator[str]:
    if measures.failure is not None:
        yield f"some shapes and the totals are not known: {measures.failure.summary}"
    guessed = {}
    for feed in (each for each in measures.inputs if each.name in measures.sizes):
        shape = measures.sizes[feed.name].shape
        for axis, (dim, size) in enumerate(zip(feed.type.shape or (), shape, strict=False)):
            names = (dim, f"{feed.name}[{axis}]", f"{feed.name.removesuffix(':0')}[{axis}]")
            is_keyed = any(key.endswith(f"[{axis}]") and dims[key] == size for key in dims)
            if axis and not isinstance(dim, int) and dims.keys().isdisjoint(names) and not is_keyed:
                guessed[dim or names[1]] = size
    if guessed:
        sizes = ", ".join(f"{name} is {size}" for name, size in list(guessed.items())[:4])
        yield f"the model leaves sizes open; here {sizes}, which `dim=` changes"
