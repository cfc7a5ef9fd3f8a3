"""What is kept of a run: each activation's sketch, and which others it was computed from."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ckptscope.analysis.diff.run.count_sketch import CountSketch, blank_sketch, count_sketch
from ckptscope.analysis.diff.run.output_values import as_array
from ckptscope.model import Family, Graph, Node, OpFacts, ValueType
from ckptscope.model.facts import Trait
from ckptscope.model.nesting import inner_graphs, scopes
from ckptscope.model.walk import EdgeIndex, breadth_first, reach, reverse
from ckptscope.runtime.arrays import DEAD, is_array, is_float
from ckptscope.runtime.observer import NodeEvent

_MAX_SHOWN = 8
FLOAT32_EPSILON = 2.0**-23
_FLOAT64_EPSILON = 2.0**-52


@dataclass(frozen=True, slots=True, eq=False)
class Activation:
    """A value that depends on the inputs; in a loop, as it is in the first iteration."""

    name: str
    number: int
    """Its place in the run."""
    sketch: CountSketch
    epsilon: float
    """Of the narrowest float type that went into it."""
    node: Node | None = None
    """Under its full name. None for a feed."""
    parents: tuple[Activation, ...] = field(default=(), repr=False)
    weights: int = 0
    """How many float arrays the node reads that do not depend on the inputs."""
    constants: Mapping[int, Any] = field(default_factory=dict)
    """Such inputs as have only a few values, by position."""
    facts: OpFacts = field(default_factory=OpFacts)
    is_looped: bool = False
    is_quantized: bool = False
    is_constant: bool = False
    """For an output that no input goes into."""
    trait: Trait | None = None
    stage: str = ""
    """For a value inside a node. Its name is that of the node's first output."""

    @property
    def op(self) -> str:
        return self.node.op if self.node else ""

    @property
    def settings(self) -> dict[str, Any]:
        """A node's attributes, and its small constant inputs."""
        attributes = self.node.attributes if self.node else {}
        constants = {f"input {at}": _as_attribute(value) for at, value in self.constants.items()}
        return {name: value for name, value in attributes.items() if not name.startswith("_")} | constants


def _as_attribute(value: Any) -> Any:
    return tuple(map(_as_attribute, value)) if isinstance(value, list) else value


class Recording:
    """An observer."""

    def __init__(
        self,
        graph: Graph,
        feeds: Mapping[str, Any],
        outputs: Container[str],
        epsilon: float,
        *,
        sketches: bool,
    ) -> None:
        """`epsilon` is that of a simulated type. Without `sketches`, only shapes and wiring are kept."""
        self.activations: list[Activation] = []
        self._outputs, self._epsilon, self._sketch = (
            outputs,
            epsilon,
            count_sketch if sketches else blank_sketch,
        )
        self._looped = _looped(graph)
        self._dialect, self._links = graph.dialect, _links(graph)
        self._live: dict[str, tuple[Activation, ...]] = {}
        self._narrow: dict[str, float] = {}
        """The epsilon of constants that have been through a type narrower than float32."""
        for name, value in feeds.items():
            self.include(name, value)

    def include(self, name: str, value: Any, *, is_constant: bool = False) -> None:
        """Add a feed, or an output that does not depend on the feeds."""
        if is_array(value) and (value.size or is_constant) and not self.behind([name]):
            activation = Activation(
                name,
                len(self.activations),
                self._sketch(value),
                _epsilon(value.dtype),
                is_constant=is_constant,
            )
            self._live[name] = (self._add(activation),)

    def behind(self, names: Iterable[str]) -> tuple[Activation, ...]:
        """The activations with these names or, for a list or a body's argument, those that went into it."""
        reached = breadth_first(names, lambda name: () if name in self._live else self._links.get(name, ()))
        return tuple(dict.fromkeys(each for name in reached for each in self._live.get(name, ())))

    def __call__(self, event: NodeEvent) -> None:
        node = event.node
        facts = self._dialect.facts(node)
        if facts.family is Family.SHAPE:
            return
        if facts.family is Family.OTHER and (plain := self._dialect.unquantized(node)) is not node:
            facts = facts._replace(family=self._dialect.op_facts(plain.op, plain.domain).family)
        names = [event.prefix + name for name in node.inputs]
        stated = {
            at: value
            for at, (name, value) in enumerate(zip(names, event.inputs, strict=False))
            if is_array(value) and not self.behind([name])
        }
        epsilons = [self._narrow.get(names[at]) or _epsilon(value.dtype) for at, value in stated.items()]
        for local, value in zip(node.outputs, event.outputs, strict=False):
            name = event.prefix + local
            if not local or value is DEAD or (name in self._live and facts.family is not Family.MERGE):
                continue
            if name in self._outputs and isinstance(value, list | dict):
                value = as_array(event.backend.to_host(value))
            parents = self.behind(self._links.get(name) or names)
            if name in self._live:  # A loop's variable, whose last value comes from the body too.
                self._live[name] = tuple(dict.fromkeys((*self._live[name], *parents)))
            elif not parents:
                if max(epsilons, default=0) > FLOAT32_EPSILON:
                    self._narrow[name] = max(epsilons)
            elif is_array(value) and (value.size or name in self._outputs):
                epsilon = max(
                    _epsilon(value.dtype), self._epsilon, *epsilons, *(parent.epsilon for parent in parents)
                )
                activation = Activation(
                    name,
                    len(self.activations),
                    self._sketch(event.real(local, value)),
                    epsilon,
                    node._replace(name=event.name),
                    parents,
                    sum(is_float(each.dtype) for each in stated.values()),
                    {at: each.tolist() for at, each in stated.items() if each.size <= _MAX_SHOWN},
                    facts,
                    event.name in self._looped,
                    (event.types.get(local) or ValueType()).is_quantized,
                    trait=self._dialect.trait(node),
                )
                if event.stages and local == node.outputs[0] and self._sketch is count_sketch:
                    activation = self._after_stages(activation, event)
                self._live[name] = (self._add(activation),)
            else:
                self._live[name] = parents

    def _after_stages(self, whole: Activation, event: NodeEvent) -> Activation:
        """A node that has products inside ends in one too."""
        made: dict[str, Activation] = {}
        for label, family, value, after in event.stages:
            own = replace(
                whole, number=len(self.activations), sketch=count_sketch(event.backend.to_host(value))
            )
            parents = tuple(made[each] for each in after) or whole.parents
            made[label] = self._add(replace(own, parents=parents, facts=OpFacts(family), stage=label))
        is_product = whole.facts.family is Family.OTHER and any(
            e.family is Family.MATMUL for e in event.stages
        )
        facts = OpFacts(Family.MATMUL) if is_product else whole.facts
        parents = (self.activations[-1], *(each for each in whole.parents if not whole.weights))
        return replace(whole, number=len(self.activations), parents=parents, facts=facts)

    def _add(self, activation: Activation) -> Activation:
        self.activations.append(activation)
        return activation


def _epsilon(dtype: np.dtype[Any]) -> float:
    if dtype.itemsize < 4 and is_float(dtype):
        one = np.ones(1, dtype)
        return float((one.view(f"u{dtype.itemsize}") + 1).view(dtype)[0]) - 1
    return FLOAT32_EPSILON if dtype in (np.float32, np.complex64) else _FLOAT64_EPSILON


def _looped(top: Graph) -> set[str]:
    """The full names of the nodes that run once an iteration."""
    found: set[str] = set()
    for scope in scopes(top):
        graph, nodes = scope.graph, scope.graph.nodes
        outer, call, _ = scope.caller or (scope, None, None)
        if call and (outer.graph.family(call) is Family.LOOP or outer.prefix + call.name in found):
            found.update(scope.prefix + node.name for node in nodes)
        elif entries := [at for at, node in enumerate(nodes) if graph.family(node) is Family.ENTER]:
            exits = {at for at, node in enumerate(nodes) if graph.family(node) is Family.EXIT}
            inside = reach(entries, reverse(EdgeIndex(graph).reads), lambda at, ends=exits: at not in ends)  # type: ignore[misc]
            found.update(scope.prefix + nodes[at].name for at in inside)
    return found


def _links(graph: Graph) -> dict[str, list[str]]:
    """For the values that cross into or out of a body, the full names of those on the other side."""
    links: dict[str, list[str]] = {}
    for scope in scopes(graph):
        for node in scope.graph.nodes:
            for name, source in _crossings(node, scope.prefix, graph):
                links.setdefault(name, []).append(source)
    return links


def _crossings(node: Node, outside: str, top: Graph) -> Iterator[tuple[str, str]]:
    for inner in inner_graphs(node, top.functions):
        inside, body, is_call = outside + inner.prefix, inner.graph, inner.is_call
        step = 1 if is_call else -1  # Branches and loops take their conditions first.
        for argument, given in zip(body.inputs[::step], node.inputs[::step], strict=False):
            yield inside + argument, outside + given
        yield from ((inside + name, outside + name) for name in body.captures)
        for at, output in enumerate(node.outputs):
            results = body.outputs[at : at + 1] if is_call else body.outputs
            yield from ((outside + output, inside + result) for result in results)
            yield from ((outside + output, outside + given) for given in node.inputs if not is_call)
