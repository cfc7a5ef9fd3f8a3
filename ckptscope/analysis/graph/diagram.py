"""A graph as boxes and arrows, with name scopes folded until it can be read."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ckptscope.model import Graph, Node, NodeRole
from ckptscope.model.walk import EdgeIndex

MAX_BOXES = 100
_MAX_LEVELS = 16


@dataclass(frozen=True, slots=True)
class Box:
    name: str
    op: str
    """Empty for a folded scope."""
    nodes: int
    """0 for an input or output that is no node."""
    role: NodeRole = NodeRole.MODEL


@dataclass(frozen=True, slots=True)
class Diagram:
    boxes: list[Box]
    arrows: dict[tuple[int, int], bool]
    """Between positions in `boxes`; True where the arrow stands for control edges only."""
    depth: int | None
    """The level at which scopes are folded, if any is."""


def diagram(graph: Graph, *, depth: int | None = None, only: Collection[str] | None = None) -> Diagram:
    """All nodes, or those named in `only`. Without a `depth`, a large graph is folded as far as it needs."""
    index = EdgeIndex(graph)
    drawn = index.where(lambda node: only is None or node.name in only)
    nodes = [graph.nodes[at] for at in drawn]
    if depth is None and only is None and len(nodes) > MAX_BOXES:
        depth = _readable_depth(nodes)
    groups: dict[str, list[int]] = {}
    for at, node in zip(drawn, nodes, strict=True):
        groups.setdefault(_scope(node.name, depth), []).append(at)
    boxes = [_box(name, members, graph) for name, members in groups.items()]
    box_of = {at: number for number, members in enumerate(groups.values()) for at in members}
    arrows: dict[tuple[int, int], bool] = {}
    for is_control, edges in ((False, index.reads), (True, index.control_inputs)):
        for at in drawn:
            for other in edges[at]:
                if box_of.get(other, box_of[at]) != box_of[at]:
                    arrows.setdefault((box_of[other], box_of[at]), is_control)
    result = Diagram(boxes, arrows, depth if len(boxes) < len(nodes) else None)
    _add_ports(result, graph, {graph.nodes[at].name: number for at, number in box_of.items()})
    return result


def _add_ports(result: Diagram, graph: Graph, box_of: dict[str, int]) -> None:
    for value in graph.inputs:
        if value not in graph.producers:
            readers = [box_of[node.name] for node in graph.consumers.get(value, ()) if node.name in box_of]
            if readers:
                result.arrows.update({(len(result.boxes), reader): False for reader in readers})
                result.boxes.append(Box(value, "input", 0))
    for value in graph.outputs:
        if (producer := graph.producers.get(value)) and producer.name in box_of:
            result.arrows[box_of[producer.name], len(result.boxes)] = False
            result.boxes.append(Box(value, "output", 0))


def _box(name: str, members: list[int], graph: Graph) -> Box:
    roles = Counter(graph.roles[graph.nodes[at].name] for at in members)
    if len(members) == 1:
        node = graph.nodes[members[0]]
        return Box(node.name, node.qualified_op, 1, graph.roles[node.name])
    return Box(
        name, "", len(members), NodeRole.MODEL if roles[NodeRole.MODEL] else roles.most_common(1)[0][0]
    )


def _scope(name: str, depth: int | None) -> str:
    if depth is None:
        return name
    levels = depth + name.startswith("/")  # PyTorch's exporter starts names with a slash.
    return "/".join(name.split("/", levels)[:levels])


def _readable_depth(nodes: Sequence[Node]) -> int:
    depth = 1
    while depth < _MAX_LEVELS and len({_scope(node.name, depth + 1) for node in nodes}) <= MAX_BOXES:
        depth += 1
    return depth
