"""How a stored tensor and the graph refer to each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from ckptscope.analysis.graph.parts import NodeRole, node_roles
from ckptscope.model import Graph, Model, Node, Tensor, Variable

_READ_OPS = frozenset({"Identity", "ReadVariableOp"})


@dataclass(frozen=True, slots=True)
class References:
    collections: list[str]
    users: list[tuple[Node, NodeRole]]
    """The model's own first. A node that only reads the variable gives way to those that it serves."""


@lru_cache(maxsize=4)
def roles_of(graph: Graph) -> Mapping[str, NodeRole]:
    return node_roles(graph)


def references_to(model: Model, tensor: Tensor) -> References:
    graph = model.graph
    if graph is None:
        return References([], [])
    values = graph_values(model, tensor)
    keys = [
        key
        for key, items in model.collections.items()
        if any(isinstance(item, Variable) and item.name in values for item in items)
    ]
    users: dict[str, Node] = {}
    for reader in (node for value in values for node in graph.consumers.get(value, ())):
        served = [node for value in reader.outputs for node in graph.consumers.get(value, ())]
        users.update(
            (node.name, node) for node in (served if reader.op in _READ_OPS and served else [reader])
        )
    parts, order = roles_of(graph), list(NodeRole)
    found = [(node, parts[node.name]) for node in users.values()]
    return References(keys, sorted(found, key=lambda user: order.index(user[1])))


def graph_values(model: Model, tensor: Tensor) -> list[str]:
    """The values that stand for a stored tensor in the graph: its variables, initializer or constant."""
    graph = model.graph
    names = [variable.name for variable in model.variables if variable.key == tensor.name]
    if graph is None or names:
        return names
    return [name for name in (tensor.name, f"{tensor.name}:0") if graph.defines(name)][:1]


def stored_tensor(model: Model, name: str) -> Tensor | None:
    """The stored tensor that a top-level node or value stands for."""
    for variable in model.variables:
        if name in (variable.name, variable.node):
            key = variable.key
            return model.tensors[key] if key is not None and key in model.tensors else None
    if name not in model.tensors:  # Unlike `get`, this goes by the exact name.
        return None
    return model.tensors[name]
