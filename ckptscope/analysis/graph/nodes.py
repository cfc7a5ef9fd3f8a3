"""Single nodes: finding them, and what is around them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ckptscope.analysis.graph.attributes import attribute_json
from ckptscope.analysis.graph.ports import Port
from ckptscope.analysis.graph.summary import Body, body_of
from ckptscope.errors import unknown_name
from ckptscope.model import Graph, Node
from ckptscope.model.names import resolve
from ckptscope.model.nesting import Scope, inner_graphs, scopes


@dataclass(frozen=True, slots=True)
class Placed:
    """A node at any depth of nesting."""

    scope: Scope
    node: Node

    @property
    def name(self) -> str:
        return self.scope.prefix + self.node.name

    @property
    def outputs(self) -> list[str]:
        """The names to fetch them by."""
        return [self.scope.prefix + value for value in self.node.outputs if value]

    def json(self) -> dict[str, Any]:
        node = self.node
        return {"name": self.name, "op": node.op, "inputs": node.inputs, "outputs": self.outputs}


@dataclass(frozen=True, slots=True)
class Neighbour:
    name: str
    op: str
    distance: int


@dataclass(frozen=True, slots=True)
class NodeDetail:
    placed: Placed
    inputs: list[Port]
    """An omitted input has no name. The note is the op that makes the value."""
    outputs: list[Port]
    before: list[Neighbour]
    """The nearest first, by data and control edges alike."""
    after: list[Neighbour]
    bodies: list[tuple[Body, list[Placed]]]

    def json(self) -> dict[str, Any]:
        node = self.placed.node
        return {
            "name": self.placed.name,
            "op": node.op,
            "domain": node.domain,
            "device": node.device,
            "inputs": [port.json() for port in self.inputs],
            "control_inputs": node.control_inputs,
            "outputs": [port.json() for port in self.outputs],
            "attributes": {key: attribute_json(value) for key, value in node.attributes.items()},
            "before": self.before,
            "after": self.after,
            "bodies": {body.prefix: [placed.json() for placed in inner] for body, inner in self.bodies},
        }


def find_node(graph: Graph, name: str) -> Placed:
    """The node named `name`, or the one that makes that value. An input or initializer counts as a node."""
    address = resolve(graph, name, node=True)
    scope, local = address.scope, address.local_name
    return Placed(scope, scope.graph.by_name[local]) if address.is_node else as_node(scope, local)


def nodes_of_op(graph: Graph, op: str) -> list[Placed]:
    """In every body too. Case matters only if some op is spelt exactly as `op`."""
    found, known = [], {}
    for scope in scopes(graph):
        for node in scope.graph.nodes:
            known[node.op] = True
            if op.lower() in (node.op.lower(), node.qualified_op.lower()):
                found.append(Placed(scope, node))
    if not found:
        raise unknown_name("op", op, known)
    return [placed for placed in found if op in (placed.node.op, placed.node.qualified_op)] or found


def describe_node(graph: Graph, placed: Placed, depth: int = 1) -> NodeDetail:
    scope, node = placed.scope, placed.node
    owner = scope.graph
    bodies = [scope.enter(node, inner) for inner in inner_graphs(node, graph.functions)]
    return NodeDetail(
        placed,
        [_port(scope, value, _origin(owner, value)) for value in node.inputs],
        [_port(scope, value) for value in node.outputs],
        _neighbours(placed, owner.predecessors, depth),
        _neighbours(placed, owner.successors, depth),
        [(body_of(body.graph, body.prefix), contents(body)) for body in bodies],
    )


def contents(scope: Scope) -> list[Placed]:
    given = dict.fromkeys((*scope.graph.inputs, *scope.graph.initializers))
    return [*(as_node(scope, value) for value in given), *(Placed(scope, n) for n in scope.graph.nodes)]


def as_node(scope: Scope, value: str) -> Placed:
    return Placed(scope, Node(value, _origin(scope.graph, value), outputs=(value,)))


def _port(scope: Scope, value: str, note: str = "") -> Port:
    prefix = scope.prefix if value and scope.graph.defines(value) else ""
    return Port(prefix + value, scope.graph.type_of(value), note)


def _origin(graph: Graph, value: str) -> str:
    if not value:
        return "omitted"
    if value in graph.producers:
        return graph.producers[value].qualified_op
    if value in graph.initializers:
        return "initializer"
    return "input" if graph.defines(value) else "from outside"


def _neighbours(start: Placed, step: Callable[[Node], Iterable[Node]], depth: int) -> list[Neighbour]:
    queue, seen = [(start.node, 0)], {start.node.name}
    for node, distance in queue:
        for other in step(node) if distance < depth else ():
            if other.name not in seen:
                seen.add(other.name)
                queue.append((other, distance + 1))
    return [Neighbour(start.scope.prefix + node.name, node.qualified_op, far) for node, far in queue[1:]]
