"""Making and ordering nodes."""

from collections.abc import Container, Sequence
from typing import Any

from ckptscope.errors import CorruptFileError
from ckptscope.model import Family, Graph, Node, Tensor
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
    order = in_order([[at for at in producers if at not in back] for producers in EdgeIndex(graph).reads])
    for in_cycle in sorted({*range(len(graph.nodes))} - {*order}):
        name = graph.nodes[in_cycle].name
        raise CorruptFileError(
            f"the node {name!r} depends on itself or on a cycle", hint="The graph is damaged."
        )
    return [graph.nodes[at] for at in order]
