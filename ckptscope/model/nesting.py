"""Graphs inside graphs, and the names by which users reach into them.

A value or node in a subgraph is `NODE/ATTRIBUTE/NAME`, such as `loop/body/sum`.
One in a called function is `NODE/NAME`, such as `StatefulPartitionedCall/dense/Relu:0`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptscope.limits import MAX_CALLED_NODES, MAX_NESTING, check_limit
from ckptscope.model.graph import Function, FunctionKey, FunctionRef, Graph, Node, ValueType
from ckptscope.model.tensor import Tensor

_SCOPE_COST = 30
"""Entering a body takes as long as passing this many of its nodes."""
_CALL_ATTRIBUTE = "f"


class Inner(NamedTuple):
    """A graph that a node runs."""

    label: str
    """The attribute that holds or names it, numbered if that is a list; "" where the op is the function."""
    prefix: str
    """What goes before the names in it."""
    graph: Graph
    function: Function | None = None

    @property
    def is_call(self) -> bool:
        """Whether it runs once, on the node's inputs."""
        return self.label in ("", _CALL_ATTRIBUTE)


def inner_graphs(node: Node, functions: Mapping[FunctionKey, Function]) -> list[Inner]:
    if function := functions.get(node.function_key):
        return [Inner("", f"{node.name}/", function.body, function)]
    found = []
    for key, attribute in node.attributes.items():
        listed = isinstance(attribute, tuple)
        for number, item in enumerate(attribute if listed else (attribute,)):
            if not isinstance(item, Graph | FunctionRef) or key.startswith("_"):
                break
            label = f"{key}{number}" if listed else key
            prefix = f"{node.name}/" if label == _CALL_ATTRIBUTE else f"{node.name}/{label}/"
            if isinstance(item, Graph):
                found.append(Inner(label, prefix, item))
            elif function := functions.get(("", item.name, "")):
                found.append(Inner(label, prefix, function.body, function))
    return found


def check_calls(nodes: Iterable[Node], functions: Mapping[FunctionKey, Function]) -> None:
    """Refuse nodes whose calls would take for ever to follow. Each body is looked at only once."""
    sizes: dict[Graph, int] = {}

    def called(callers: Iterable[Node], depth: int) -> int:
        check_limit("the nesting of calls and subgraphs", depth, MAX_NESTING)
        bodies = [inner.graph for node in callers for inner in inner_graphs(node, functions)]
        for body in bodies:
            if body not in sizes:
                sizes[body] = len(body.nodes) + called(body.nodes, depth + 1)
        return sum(sizes[body] for body in bodies)

    if functions:
        check_limit("the number of nodes that its calls expand to", called(nodes, 0), MAX_CALLED_NODES)


@dataclass(frozen=True)
class Scope:
    """The top-level graph, or a body as one particular node runs it."""

    graph: Graph
    prefix: str = ""
    path: tuple[tuple[str, str], ...] = ()
    """The way in: each enclosing node's name, with the label of its inner graph."""
    caller: tuple[Scope, Node, Inner] | None = field(default=None, compare=False, repr=False)

    @property
    def top(self) -> Graph:
        return self.caller[0].top if self.caller else self.graph

    def enter(self, node: Node, inner: Inner) -> Scope:
        path = (*self.path, (node.name, inner.label))
        return Scope(inner.graph, self.prefix + inner.prefix, path, (self, node, inner))


class Address(NamedTuple):
    """A value or a node, at any depth."""

    scope: Scope
    local_name: str
    is_node: bool = False

    @property
    def name(self) -> str:
        return self.scope.prefix + self.local_name

    @property
    def constant(self) -> Tensor | None:
        return self.scope.graph.constant(self.local_name)

    @property
    def type(self) -> ValueType:
        return self.scope.graph.type_of(self.local_name)


def scopes(graph: Graph) -> Iterator[Scope]:
    """The graph itself, then every body in it, outermost first, as far as the limit on calls allows."""
    queue, room = [Scope(graph)], MAX_CALLED_NODES
    for scope in queue:
        yield scope
        if len(scope.path) < MAX_NESTING and (graph.functions or graph.dialect.captures_values):
            for node in scope.graph.nodes if room > 0 else ():
                for inner in inner_graphs(node, graph.functions):
                    room -= len(inner.graph.nodes) + _SCOPE_COST
                    if room >= 0:
                        queue.append(scope.enter(node, inner))
