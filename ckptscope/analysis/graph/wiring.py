"""A graph's edges by node position, for walks that take linear time."""

from collections.abc import Callable, Iterable, Sequence

from ckptscope.model import Graph, Node

Edges = Sequence[Sequence[int]]


class EdgeIndex:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.position = {node.name: at for at, node in enumerate(graph.nodes)}
        self.maker = {value: at for at, node in enumerate(graph.nodes) for value in node.outputs}
        maker, position = self.maker, self.position
        self.reads = [[maker[v] for v in graph.reads(node) if v in maker] for node in graph.nodes]
        self.control_inputs = [
            [position[n] for n in node.control_inputs if n in position] for node in graph.nodes
        ]
        self.readers = reverse(self.reads)
        self.control_consumers = reverse(self.control_inputs)

    def where(self, test: Callable[[Node], object]) -> list[int]:
        return [at for at, node in enumerate(self.nodes) if test(node)]


def reverse(edges: Edges) -> list[list[int]]:
    turned: list[list[int]] = [[] for _ in edges]
    for at, others in enumerate(edges):
        for other in others:
            turned[other].append(at)
    return turned


def reach(seeds: Iterable[int], edges: Edges, may_enter: Callable[[int], object] | None = None) -> set[int]:
    """The seeds, and all that `edges` lead to from them."""
    reached = set(seeds)
    pending = list(reached)
    while pending:
        for other in edges[pending.pop()]:
            if other not in reached and (may_enter is None or may_enter(other)):
                reached.add(other)
                pending.append(other)
    return reached


def in_order(earlier: Edges) -> list[int]:
    """Each node after those that `earlier` lists for it. Nodes in or after a cycle are left out."""
    later = reverse(earlier)
    waiting = [len(others) for others in earlier]
    order = [at for at, count in enumerate(waiting) if not count]
    for at in order:
        for other in later[at]:
            waiting[other] -= 1
            if not waiting[other]:
                order.append(other)
    return order
