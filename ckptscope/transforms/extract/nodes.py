"""Making and ordering nodes."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from ckptscope.errors import CorruptFileError
from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model import Family, Function, FunctionKey, Graph, Node, Tensor
from ckptscope.model.nesting import inner_graphs
from ckptscope.model.walk import EdgeIndex, in_order


def tf_node(name: str, op: str, inputs: Sequence[str] = (), count: int = 1, **attributes: Any) -> Node:
    """A TensorFlow node with `count` outputs."""
    return Node(name, op, tuple(inputs), tuple(f"{name}:{at}" for at in range(count)), attributes)


def tf_constant(name: str, tensor: Tensor) -> Node:
    return tf_node(name, "Const", dtype=tensor.dtype, value=tensor)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def sorted_nodes(graph: Graph) -> Sequence[Node]:
    """Each node after those whose values it reads, but for the back edges of TensorFlow 1 loops."""
    back = {at for at, node in enumerate(graph.nodes) if graph.family(node) is Family.NEXT_ITERATION}
    order = in_order([[at for at in makers if at not in back] for makers in EdgeIndex(graph).reads])
    for stuck in sorted({*range(len(graph.nodes))} - {*order}):
        name = graph.nodes[stuck].name
        raise CorruptFileError(
            f"the node {name!r} depends on itself or on a cycle", hint="The graph is damaged."
        )
    return [graph.nodes[at] for at in order]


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
