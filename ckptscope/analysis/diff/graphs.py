"""The nodes and attributes that differ between two graphs of one dialect."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

from ckptscope.analysis.graph.attributes import attribute_json
from ckptscope.analysis.pairing.side import is_serial
from ckptscope.analysis.report import NotChecked
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.distance import DistanceReducer
from ckptscope.errors import CkptscopeError
from ckptscope.model import FunctionRef, Graph, Model, Node, NodeRole, Tensor, ValueType
from ckptscope.model.nesting import inner_graphs

_MAX_READERS = 64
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
    """Whether it reads other values, or waits for other nodes."""
    role: NodeRole = NodeRole.MODEL


@dataclass(slots=True)
class GraphDiff:
    changed: list[NodeChange] = field(default_factory=list)
    only_a: list[Node] = field(default_factory=list)
    only_b: list[Node] = field(default_factory=list)
    declarations: list[AttributeChange] = field(default_factory=list)
    """What is no node: a graph's outputs, the types of its inputs, and the weights of its subgraphs."""
    opsets: list[AttributeChange] = field(default_factory=list)
    """By domain. They are listed, but do not make the graphs differ."""
    not_checked: list[NotChecked] = field(default_factory=list)
    """Constants that cannot be read."""

    @property
    def equal(self) -> bool:
        return not (self.changed or self.only_a or self.only_b or self.declarations)

    def json(self) -> dict[str, Any]:
        return {
            "changed": [
                {
                    "a": change.a.name,
                    "b": change.b.name,
                    "ops": [change.a.op, change.b.op],
                    "part": change.role,
                    "inputs": [all_inputs(change.a), all_inputs(change.b)] if change.is_rewired else None,
                    "attributes": _changes_json(change.attributes),
                }
                for change in self.changed
            ],
            "only_a": [node.name for node in self.only_a],
            "only_b": [node.name for node in self.only_b],
            "declarations": _changes_json(self.declarations),
            "opsets": _changes_json(self.opsets),
        }


def _changes_json(changes: Sequence[AttributeChange]) -> dict[str, Any]:
    return {name: [attribute_json(ours), attribute_json(theirs)] for name, ours, theirs in changes}


def all_inputs(node: Node) -> list[str]:
    return [*node.inputs, *(f"^{name}" for name in node.control_inputs)]


def diff_graphs(a: Model, b: Model, tensors: Mapping[str, str], *, by_name: bool) -> GraphDiff | None:
    """None unless both have graphs of one dialect. `tensors` gives the stored name in `a` of those of `b`.

    Between formats, such as a checkpoint and its frozen graph, only the nodes that both have are compared.
    """
    if a.graph is None or b.graph is None or a.graph.dialect is not b.graph.dialect:
        return None
    values_a, values_b = ({key: names[-1] for key, names in m.graph_values.items()} for m in (a, b))
    known = {values_b[y]: values_a[x] for y, x in tensors.items() if x in values_a and y in values_b}
    dialect = a.graph.dialect
    # A framework numbers its layers anew each time that a model is built.
    by_name = by_name and not dialect.keeps_layers
    differ = _Differ(
        dialect.as_compared(a.graph), dialect.as_compared(b.graph), by_name, {*values_a.values()}
    )
    result = differ.run(known)
    if not a.shares_format(b):
        changed = [c for c in result.changed if c.a.op == c.b.op and c.attributes]
        return GraphDiff(changed, not_checked=result.not_checked)
    if default := dialect.default_domain:
        ours, theirs = a.graph.opsets, b.graph.opsets
        versions = (
            AttributeChange(key or default, ours.get(key), theirs.get(key)) for key in {**ours, **theirs}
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
        left_a, left_b = self._own_nodes(a), self._own_nodes(b)
        nodes = _Correspondence(bodies, left_a, left_b)
        nodes.by_name(trusts_numbers=self._by_name or a.dialect.has_stable_names or _share_names(a, b))
        nodes.by_inputs()
        self._result.declarations += _declaration_changes(
            bodies, self._result.not_checked, is_top=a is self._a
        )
        names = {y.name: x.name for x, y in nodes.pairs}
        for x, y in nodes.pairs:
            attributes = list(self._attribute_changes(x, y))
            is_rewired = x.inputs != tuple(values.get(name, name) for name in y.inputs)
            is_rewired |= set(x.control_inputs) != {names.get(name, name) for name in y.control_inputs}
            if attributes or is_rewired or _op(x, self._a) != _op(y, self._b):
                self._result.changed.append(
                    NodeChange(
                        _in_full(x, prefix_a), _in_full(y, prefix_b), attributes, is_rewired, self._role(a, x)
                    )
                )
            inner_b = {inner.label: inner for inner in inner_graphs(y, self._b.functions)}
            for inner in inner_graphs(x, self._a.functions):
                if other := inner_b.get(inner.label):
                    outer = {name: values[name] for name in other.graph.captures if name in values}
                    yield _Bodies(
                        inner.graph, other.graph, outer, prefix_a + inner.prefix, prefix_b + other.prefix
                    )
        self._result.only_a += [_in_full(node, prefix_a) for node in left_a.values()]
        self._result.only_b += [_in_full(node, prefix_b) for node in left_b.values()]

    def _role(self, graph: Graph, node: Node) -> NodeRole:
        return graph.roles[node.name] if graph in (self._a, self._b) else NodeRole.MODEL

    def _own_nodes(self, graph: Graph) -> dict[str, Node]:
        """Without TensorFlow's savers, which repeat the variables and hold random file names."""
        return {node.name: node for node in graph.nodes if self._role(graph, node) is not NodeRole.SAVER}

    def _attribute_changes(self, x: Node, y: Node) -> Iterator[AttributeChange]:
        holds_weight = bool(x.outputs) and x.outputs[0] in self._stored
        for name in {**x.attributes, **y.attributes}:
            ours, theirs = x.attributes.get(name), y.attributes.get(name)
            is_skipped = name.startswith("_") or (holds_weight and name == "value")
            if not is_skipped and not _same(ours, theirs, self._result.not_checked):
                yield AttributeChange(name, ours, theirs)


def _share_names(a: Graph, b: Graph) -> bool:
    """Whether most values of one name are made in the same way, so that even numbers mean the same."""
    alike = sum(
        (x := a.producers.get(name)) is not None and x.inputs == y.inputs for name, y in b.producers.items()
    )
    return 2 * alike > len(b.producers)


def _op(node: Node, top: Graph) -> str:
    """Functions are compared by their bodies, as their names hold serial numbers."""
    return "" if node.function_key in top.functions else node.qualified_op


def _in_full(node: Node, prefix: str) -> Node:
    return node._replace(name=prefix + node.name)


def _declaration_changes(
    bodies: _Bodies, unread: list[NotChecked], *, is_top: bool
) -> Iterator[AttributeChange]:
    """The top-level graph's initializers are left out, as they are the stored tensors."""
    a, b, values, prefix, _ = bodies
    if a.outputs != tuple(values.get(name, name) for name in b.outputs):
        yield AttributeChange(f"outputs of {prefix}" if prefix else "outputs", a.outputs, b.outputs)
    if not is_top:
        for name, theirs in b.initializers.items():
            ours = a.initializers.get(own := values.get(name, name))
            if not _same(ours, theirs, unread):
                yield AttributeChange(prefix + own, ours, theirs)
    else:
        for name in (name for name in b.inputs if name not in b.producers):  # Others are compared as nodes.
            stated = a.types.get(own := values.get(name, name)), b.types.get(name)
            if stated[0] and stated[1] and _without_dim_names(stated[0]) != _without_dim_names(stated[1]):
                yield AttributeChange(f"input {own}", *stated)


def _without_dim_names(stated: ValueType) -> ValueType:
    shape = stated.shape and tuple(dim if isinstance(dim, int) else None for dim in stated.shape)
    return replace(stated, shape=shape)


class _Correspondence:
    """Which nodes of two bodies are each other's: by name where that is safe, else by what they read."""

    def __init__(self, bodies: _Bodies, left_a: dict[str, Node], left_b: dict[str, Node]) -> None:
        self._a, self._b, self._values = bodies.a, bodies.b, bodies.values
        self.left_a, self.left_b = left_a, left_b
        self.pairs: list[tuple[Node, Node]] = []
        self._bypassed: dict[str, str] = {}
        """For the output of a node that only `b` has, the name in `a` of its input."""
        ours, theirs = bodies.a.inputs, bodies.b.inputs
        if len(ours) == len(theirs) and set(ours) != set(theirs):
            self._values.update(zip(theirs, ours, strict=True))

    def by_name(self, *, trusts_numbers: bool) -> None:
        """By that of the first output, as ONNX nodes need none of their own."""
        for y in list(self.left_b.values()):
            x = self._a.producers.get(y.outputs[0]) if y.outputs else self._a.by_name.get(y.name)
            if (
                x
                and x.name in self.left_a
                and (trusts_numbers or not is_serial(y.outputs[0] if y.outputs else y.name))
            ):
                self._add(x, y)

    def by_inputs(self) -> None:
        for named_a, named_b in list(self.pairs):
            self._add_sources(named_a, named_b)
        for y in list(self.left_b.values()):
            reads = [self._values.get(name) or self._bypassed.get(name) for name in y.inputs]
            if y.name not in self.left_b:
                continue
            if x := self._reader_of(reads, y):
                self._add(x, y)
                self._add_sources(x, y)
            elif reads and reads[0] and y.outputs:
                self._bypassed[y.outputs[0]] = reads[0]

    def _add(self, x: Node, y: Node) -> None:
        self.pairs.append((self.left_a.pop(x.name), self.left_b.pop(y.name)))
        self._values.update(zip(y.outputs, x.outputs, strict=False))

    def _add_sources(self, reader_a: Node, reader_b: Node) -> None:
        """Constants and NoOps read nothing, so they are known by what reads them or waits for them."""
        queue = _sources(reader_a, reader_b)
        for ours, theirs in queue:
            x, y = _producer(self._a, ours), _producer(self._b, theirs)
            if x and y and x.name in self.left_a and y.name in self.left_b and x.op == y.op:
                self._add(x, y)
                queue += _sources(x, y)
            elif ours in self._a.initializers and theirs in self._b.initializers:
                self._values.setdefault(theirs, ours)

    def _reader_of(self, reads: list[str | None], y: Node) -> Node | None:
        """The node that is most like `y` among those that read what it reads."""
        readers = [self._a.consumers.get(name, ()) for name in reads if name]
        few = [nodes for nodes in readers if len(nodes) <= _MAX_READERS]

        def similarity(x: Node) -> tuple[bool, int, bool]:
            shared = sum(ours == theirs for ours, theirs in zip(x.inputs, reads, strict=False))
            same = (_same(value, y.attributes.get(name), []) for name, value in x.attributes.items())
            return x.op == y.op, shared, all(same)

        best = max((x for nodes in few for x in nodes if x.name in self.left_a), key=similarity, default=None)
        return best if best and (best.op == y.op or list(best.inputs) == reads) else None


def _sources(x: Node, y: Node) -> list[tuple[str, str]]:
    sources = list(zip(x.inputs, y.inputs, strict=False))
    if len(x.control_inputs) == len(y.control_inputs):  # Their places mean nothing in lists that differ.
        sources += ((f"^{a}", f"^{b}") for a, b in zip(x.control_inputs, y.control_inputs, strict=True))
    return sources


def _producer(graph: Graph, source: str) -> Node | None:
    return graph.producers.get(source) or (graph.by_name.get(source[1:]) if source[:1] == "^" else None)


def _same(ours: Any, theirs: Any, unread: list[NotChecked]) -> bool:
    """A constant that cannot be read is no difference, and is added to `unread`."""
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs, repeat(unread)))
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        try:
            return is_alike and not Scanner().reduce(DistanceReducer(), ours, theirs).changed
        except CkptscopeError as error:
            unread.append(NotChecked(ours.name, error.summary))
            return True
    if isinstance(ours, Graph | FunctionRef):
        return type(ours) is type(theirs)  # Their nodes are compared in turn.
    return bool(ours == theirs or (ours != ours and theirs != theirs))
