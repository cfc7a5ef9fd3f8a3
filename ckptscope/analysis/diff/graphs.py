"""The nodes and attributes that differ between two graphs of one dialect."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.analysis.diff.uses import graph_values
from ckptscope.analysis.distance import DistanceReducer
from ckptscope.analysis.graph.parts import Anatomy, Part
from ckptscope.analysis.scan import Scanner
from ckptscope.model import Dialect, FunctionRef, Graph, Model, Node, Tensor
from ckptscope.model.nesting import inner_graphs

_MOST_READERS = 64
"""A value with more readers says little about which of them a node is."""


class AttributeChange(NamedTuple):
    name: str
    a: Any
    """None where the node lacks the attribute."""
    b: Any


@dataclass(frozen=True, slots=True)
class NodeChange:
    """The nodes have their full names."""

    a: Node
    b: Node
    attributes: list[AttributeChange]
    is_rewired: bool
    """Whether it reads other values."""


@dataclass(slots=True)
class GraphDiff:
    changed: list[NodeChange] = field(default_factory=list)
    only_a: list[Node] = field(default_factory=list)
    only_b: list[Node] = field(default_factory=list)
    opsets: list[AttributeChange] = field(default_factory=list)
    """By domain. They are listed, but do not make the graphs differ."""

    @property
    def equal(self) -> bool:
        return not (self.changed or self.only_a or self.only_b)


def diff_graphs(a: Model, b: Model, tensors: Mapping[str, str], *, by_name: bool) -> GraphDiff | None:
    """None unless both have graphs of one dialect. `tensors` gives the stored name in `a` of those of `b`.

    Between formats, such as a checkpoint and its frozen graph, only the nodes that both have are compared.
    """
    if a.graph is None or b.graph is None or a.graph.dialect is not b.graph.dialect:
        return None
    values_a, values_b = graph_values(a), graph_values(b)
    known = {values_b[y]: values_a[x] for y, x in tensors.items() if x in values_a and y in values_b}
    differ = _Differ(a.graph, b.graph, by_name, stored=set(values_a.values()))
    result = differ.run(known)
    if a.format != b.format:
        return GraphDiff([c for c in result.changed if c.a.op == c.b.op and c.attributes])
    if a.graph.dialect is Dialect.ONNX:
        ours, theirs = a.graph.opsets, b.graph.opsets
        versions = (
            AttributeChange(key or "ai.onnx", ours.get(key), theirs.get(key)) for key in {**ours, **theirs}
        )
        result.opsets = [change for change in versions if change.a != change.b]
    return result


class _Bodies(NamedTuple):
    a: Graph
    b: Graph
    values: dict[str, str]
    """The name in `a` of values of `b`."""
    prefix_a: str = ""
    prefix_b: str = ""


class _Differ:
    def __init__(self, a: Graph, b: Graph, by_name: bool, stored: Container[str]) -> None:
        self._a, self._b, self._by_name, self._stored = a, b, by_name, stored
        self._result = GraphDiff()

    def run(self, known: dict[str, str]) -> GraphDiff:
        queue, seen = [_Bodies(self._a, self._b, known)], set()
        for bodies in queue:
            if (bodies.a, bodies.b) not in seen:
                seen.add((bodies.a, bodies.b))
                queue.extend(self._compare(bodies))
        return self._result

    def _compare(self, bodies: _Bodies) -> Iterator[_Bodies]:
        """Note the differences, and give the bodies of the nodes that correspond."""
        a, b, values, prefix_a, prefix_b = bodies
        left_a, left_b = _own_nodes(a, is_top=a is self._a), _own_nodes(b, is_top=b is self._b)
        for x, y in _correspondence(a, b, left_a, left_b, values, self._by_name):
            attributes = list(self._attribute_changes(x, y))
            is_rewired = x.inputs != tuple(values.get(name, name) for name in y.inputs)
            if attributes or is_rewired or _op(x, self._a) != _op(y, self._b):
                change = NodeChange(_in_full(x, prefix_a), _in_full(y, prefix_b), attributes, is_rewired)
                self._result.changed.append(change)
            inner_b = {inner.label: inner for inner in inner_graphs(y, self._b.functions)}
            for inner in inner_graphs(x, self._a.functions):
                if other := inner_b.get(inner.label):
                    outer = {name: values[name] for name in other.graph.captures if name in values}
                    yield _Bodies(
                        inner.graph, other.graph, outer, prefix_a + inner.prefix, prefix_b + other.prefix
                    )
        self._result.only_a += [_in_full(node, prefix_a) for node in left_a.values()]
        self._result.only_b += [_in_full(node, prefix_b) for node in left_b.values()]

    def _attribute_changes(self, x: Node, y: Node) -> Iterator[AttributeChange]:
        holds_weight = bool(x.outputs) and x.outputs[0] in self._stored
        for name in {**x.attributes, **y.attributes}:
            ours, theirs = x.attributes.get(name), y.attributes.get(name)
            is_skipped = name.startswith("_") or (holds_weight and name == "value")
            if not is_skipped and not _same(ours, theirs):
                yield AttributeChange(name, ours, theirs)


def _op(node: Node, top: Graph) -> str:
    """Functions are compared by their bodies, as their names hold serial numbers."""
    return "" if node.function_key in top.functions else node.qualified_op


def _in_full(node: Node, prefix: str) -> Node:
    return node._replace(name=prefix + node.name)


def _own_nodes(graph: Graph, *, is_top: bool) -> dict[str, Node]:
    """Without TensorFlow's savers, which repeat the variables and hold random file names."""
    if graph.dialect is not Dialect.TENSORFLOW or not is_top:
        return dict(graph.by_name)
    parts = Anatomy(graph).parts
    return {node.name: node for node, part in zip(graph.nodes, parts, strict=True) if part is not Part.SAVER}


def _correspondence(
    a: Graph,
    b: Graph,
    left_a: dict[str, Node],
    left_b: dict[str, Node],
    values: dict[str, str],
    by_name: bool,
) -> list[tuple[Node, Node]]:
    """The nodes that are each other's, which are taken out of those left and entered in `values`."""
    inputs_a, inputs_b = ([name for name in g.inputs if name not in g.initializers] for g in (a, b))
    if len(inputs_a) == len(inputs_b) and set(inputs_a) != set(inputs_b):
        values.update(zip(inputs_b, inputs_a, strict=True))
    pairs = []

    def add(x: Node | None, y: Node) -> None:
        if x is not None:
            pairs.append((left_a.pop(x.name), left_b.pop(y.name)))
            values.update(zip(y.outputs, x.outputs, strict=False))

    namesakes = [(left_a[name], y) for name, y in left_b.items() if name in left_a]
    if by_name or a.dialect is Dialect.TENSORFLOW or all(x.op == y.op for x, y in namesakes):
        for x, y in namesakes:
            add(x, y)
    for y in list(left_b.values()):
        if y.name in left_b and (twin := _reader_of_the_same(a, y, left_a, values)):
            add(twin, y)
            for ours, theirs in zip(twin.inputs, y.inputs, strict=False):
                source_a, source_b = a.producers.get(ours), b.producers.get(theirs)
                if source_a and source_b and source_a.name in left_a and source_b.name in left_b:
                    add(source_a if source_a.op == source_b.op else None, source_b)
                elif ours in a.initializers and theirs in b.initializers:
                    values.setdefault(theirs, ours)
        elif y.name in left_b and y.inputs and y.outputs and y.inputs[0] in values:
            values.setdefault(f"\0{y.outputs[0]}", values[y.inputs[0]])
    return pairs


def _reader_of_the_same(
    a: Graph, y: Node, left: Mapping[str, Node], values: Mapping[str, str]
) -> Node | None:
    """The node that is most like `y` among those that read what it reads."""
    reads = [values.get(name) or values.get(f"\0{name}") for name in y.inputs]
    readers = (a.consumers.get(name, ()) for name in reads if name)
    candidates = [x for nodes in readers if len(nodes) <= _MOST_READERS for x in nodes if x.name in left]

    def likeness(x: Node) -> tuple[bool, int, bool]:
        shared = sum(ours == theirs for ours, theirs in zip(x.inputs, reads, strict=False))
        return x.op == y.op, shared, all(_same(v, y.attributes.get(k)) for k, v in x.attributes.items())

    best = max(candidates, key=likeness, default=None)
    return best if best and (best.op == y.op or list(best.inputs) == reads) else None


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        return is_alike and not Scanner().reduce(DistanceReducer(), ours, theirs).changed
    if isinstance(ours, Graph | FunctionRef):
        return type(ours) is type(theirs)  # Their nodes are compared in turn.
    return bool(ours == theirs or (ours != ours and theirs != theirs))
