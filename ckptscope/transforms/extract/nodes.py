"""Making and ordering nodes."""

from collections.abc import Container, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ckptscope.errors import CorruptFileError
from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model import Function, FunctionKey, Graph, Node, Tensor
from ckptscope.model.nesting import inner_graphs

_BACK_EDGE_OPS = frozenset({"NextIteration", "RefNextIteration"})


def tf_node(name: str, op: str, inputs: Sequence[str] = (), count: int = 1, **attributes: Any) -> Node:
    """A TensorFlow node with `count` outputs."""
    return Node(name, op, tuple(inputs), tuple(f"{name}:{at}" for at in range(count)), attributes)


def tf_constant(name: str, tensor: Tensor) -> Node:
    return tf_node(name, "Const", dtype=tensor.dtype, value=tensor)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def in_order(graph: Graph) -> Sequence[Node]:
    """Each node after those whose values it reads, but for the back edges of TensorFlow 1 loops."""
    places = {node.name: at for at, node in enumerate(graph.nodes)}
    earlier = {}
    for at, node in enumerate(graph.nodes):
        makers = filter(None, map(graph.producers.get, graph.reads(node)))
        earlier[at] = [places[maker.name] for maker in makers if maker.op not in _BACK_EDGE_OPS]
    if all(before < at for at, befores in earlier.items() for before in befores):
        return graph.nodes
    try:
        return [graph.nodes[at] for at in TopologicalSorter(earlier).static_order()]
    except CycleError as error:
        name = graph.nodes[error.args[1][0]].name
        raise CorruptFileError(f"the node {name!r} depends on itself", hint="The graph is damaged.") from None


def graphs_within(graph: Graph, functions: Mapping[FunctionKey, Function]) -> Iterator[Graph]:
    """`graph`, and once each, every subgraph and function body that it may run."""
    depths, queue = {graph: 0}, [graph]
    for each in queue:
        yield each
        check_limit("the nesting of calls", depths[each], MAX_NESTING)
        for inner in (inner for node in each.nodes for inner in inner_graphs(node, functions)):
            if inner.graph not in depths:
                depths[inner.graph] = depths[each] + 1
                queue.append(inner.graph)
