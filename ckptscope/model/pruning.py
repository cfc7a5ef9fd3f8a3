"""The part of a graph that some values need. The planner and `extract` both cut by it."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from ckptscope.model.graph import Graph, Node


@dataclass(frozen=True)
class Cut:
    nodes: tuple[Node, ...]
    """In the graph's order."""
    sources: tuple[str, ...]
    """The values that are read but not made: fed ones, inputs, initializers and captures."""


def prune(
    graph: Graph,
    values: Iterable[str],
    *,
    targets: Iterable[str] = (),
    fed: Container[str] = frozenset(),
    is_opaque: Callable[[Node], bool] | None = None,
) -> Cut:
    """What `values` and the nodes named `targets` need, going no further back than the `fed` values.

    A node for which `is_opaque` holds is kept, but what it reads is not.
    """
    kept: set[str] = set()
    sources: dict[str, None] = {}
    pending = [graph.by_name[name] for name in targets]

    def need(value: str) -> None:
        if value in fed or value not in graph.producers:
            sources[value] = None
        else:
            pending.append(graph.producers[value])

    for value in values:
        need(value)
    while pending:
        node = pending.pop()
        if node.name in kept:
            continue
        kept.add(node.name)
        if is_opaque is not None and is_opaque(node):
            continue
        for value in graph.reads(node):
            need(value)
        for name in node.control_inputs:
            earlier = graph.by_name.get(name)
            # Waiting for a node whose results are all fed is waiting for nothing.
            if earlier is not None and not (earlier.outputs and all(v in fed for v in earlier.outputs)):
                pending.append(earlier)
    return Cut(tuple(node for node in graph.nodes if node.name in kept), tuple(sources))
