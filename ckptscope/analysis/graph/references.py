"""How a stored tensor and the graph refer to each other."""

from dataclasses import dataclass

from ckptscope.model import Family, Model, Node, NodeRole, Tensor, Variable


@dataclass(frozen=True, slots=True)
class References:
    collections: list[str]
    users: list[tuple[Node, NodeRole]]
    """The model's own first. A node that only reads the variable gives way to those that it serves."""


def references_to(model: Model, tensor: Tensor) -> References:
    graph = model.graph
    if graph is None:
        return References([], [])
    values = model.graph_values.get(tensor.name, ())
    keys = [
        key
        for key, items in model.collections.items()
        if any(isinstance(item, Variable) and item.name in values for item in items)
    ]
    users: dict[str, Node] = {}
    for reader in (node for value in values for node in graph.consumers.get(value, ())):
        served = [node for value in reader.outputs for node in graph.consumers.get(value, ())]
        is_read = graph.family(reader) in (Family.IDENTITY, Family.READ)
        users.update((node.name, node) for node in (served if is_read and served else [reader]))
    roles, order = graph.roles, list(NodeRole)
    found = [(node, roles[node.name]) for node in users.values()]
    return References(keys, sorted(found, key=lambda user: order.index(user[1])))
