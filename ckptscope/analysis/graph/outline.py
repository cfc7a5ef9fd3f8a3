"""A graph's nodes folded by scope, and the ways from one node to others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ckptscope.analysis.graph.nodes import Placed, as_node, contents
from ckptscope.limits import MAX_NESTING
from ckptscope.model import Family, Graph, Node, NodeRole
from ckptscope.model.nesting import Scope, inner_graphs, scopes

_MAX_LEVELS = 24
_INITIALIZERS = "(initializers)/"


@dataclass(slots=True, eq=False)
class Group:
    name: str
    """With its last slash; "" at the root."""
    children: list[Group | Node | Placed] = field(default_factory=list)
    """In the order of the graph. A group with one child gives way to it. A `Placed` is in a body."""
    count: int = 0

    given: int = 0
    """How many of those are inputs and initializers, which the graph does not count as nodes."""

    def nodes(self) -> Iterable[Node]:
        for child in self.children:
            if isinstance(child, Group):
                yield from child.nodes()
            else:
                yield child.node if isinstance(child, Placed) else child


def role_of(graph: Graph, node: Node) -> NodeRole:
    return graph.roles.get(node.name, NodeRole.MODEL)


def is_auxiliary(graph: Graph, node: Node) -> bool:
    """Whether it trains, saves or feeds the model, or is a constant that nothing reads."""
    is_idle = graph.family(node) is Family.CONSTANT and not any(
        v in graph.consumers or v in graph.outputs for v in node.outputs
    )
    return is_idle or role_of(graph, node) is not NodeRole.MODEL


def outline(graph: Graph, *, with_auxiliary: bool, fits: Callable[[str], bool]) -> Group:
    """The nodes whose name and op fit. Inputs and initializers count as nodes."""
    groups = {"": Group("")}
    for placed in contents(Scope(graph)):
        node = placed.node
        is_given = graph.by_name.get(node.name) is not node
        if is_given and node.name in graph.producers:  # A placeholder, which is a node already.
            continue
        if (with_auxiliary or not is_auxiliary(graph, node)) and fits(f"{node.name} {node.op}"):
            groups[""].given += is_given
            is_initializer = is_given and node.name in graph.initializers
            _group_of(_INITIALIZERS if is_initializer else node.name, groups).children.append(node)
    _collapse_and_count(groups[""])
    return groups[""]


def found_within(scope: Scope, *, with_auxiliary: bool, fits: Callable[[str], bool]) -> list[Group]:
    """The nodes that fit in the functions and subgraphs below a scope, a group for each body."""
    groups = []
    for inner in scopes(scope.top):
        if len(inner.path) <= len(scope.path) or not inner.prefix.startswith(scope.prefix):
            continue
        if with_auxiliary or not any(is_auxiliary(each.scope.graph, each.node) for each in enclosing(inner)):
            nodes = [node for node in inner.graph.nodes if fits(f"{node.name} {node.op}")]
            groups.append(Group(inner.prefix, [Placed(inner, node) for node in nodes], len(nodes)))
    return [group for group in groups if group.count]


def _group_of(name: str, groups: dict[str, Group]) -> Group:
    *parts, last = name.split("/", _MAX_LEVELS)
    if (known := groups.get(name[: len(name) - len(last)])) is not None:
        return known
    group, path = groups[""], ""
    for part in parts:
        path += f"{part}/"
        if path != "/" and path not in groups:  # PyTorch starts its nodes' names with a slash.
            groups[path] = Group(path)
            group.children.append(groups[path])
        group = groups.get(path, group)
    return group


def _collapse_and_count(group: Group) -> None:
    for at, child in enumerate(group.children):
        if isinstance(child, Group):
            _collapse_and_count(child)
            if len(child.children) == 1:
                group.children[at] = child.children[0]
        group.count += child.count if isinstance(child, Group) else 1


def bodies_of(top: Graph, placed: Placed) -> list[tuple[str, Scope]]:
    """The functions and subgraphs that a node runs, each with what to call it."""
    if len(placed.scope.path) >= MAX_NESTING:
        return []
    return [
        (inner.function.name if inner.function else inner.label, placed.scope.enter(placed.node, inner))
        for inner in inner_graphs(placed.node, top.functions)
    ]


def enclosing(scope: Scope) -> list[Placed]:
    """The nodes that a body is inside, the outermost first."""
    return [*enclosing(scope.caller[0]), Placed(*scope.caller[:2])] if scope.caller else []


def producers(placed: Placed) -> list[tuple[str, Placed | None]]:
    """Each value that a node reads, or node that it waits for, and where that is; in an outer graph, too."""
    graph, node = placed.scope.graph, placed.node
    scopes = [placed.scope, *(outer.scope for outer in reversed(enclosing(placed.scope)))]
    found: list[tuple[str, Placed | None]] = []
    for value in graph.reads(node):
        scope = next((scope for scope in scopes if scope.graph.defines(value)), None)
        found.append((value, producer_of(scope, value) if scope else None))
    controls = (graph.by_name.get(name) for name in node.control_inputs)
    return found + [(f"^{other.name}", Placed(placed.scope, other)) for other in controls if other]


def producer_of(scope: Scope, value: str) -> Placed:
    node = scope.graph.producers.get(value)
    return Placed(scope, node) if node else as_node(scope, value)


def consumers(placed: Placed) -> list[Placed]:
    """The nodes that read its values or wait for it, the model's own first."""
    graph, node = placed.scope.graph, placed.node
    found = {other.name: other for other in graph.successors(node)}
    ranked = sorted(found.values(), key=lambda other: role_of(graph, other) is not NodeRole.MODEL)
    return [Placed(placed.scope, other) for other in ranked]
