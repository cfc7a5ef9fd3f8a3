"""Where values enter a model and where they leave it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ckptscope.analysis.graph.parts import NodeRole, NodeRoles, yields_batches
from ckptscope.analysis.graph.ranking import rank_outputs
from ckptscope.model import Dialect, Graph, Model, ValueType
from ckptscope.model.model import DEFAULT_SIGNATURE

MAX_LIKELY_OUTPUTS = 10


@dataclass(frozen=True, slots=True)
class Port:
    name: str
    type: ValueType
    note: str = ""
    """For an input, what is special about it; for an output, why it is listed."""
    is_declared: bool = True
    """False for an output that is a guess."""


def model_inputs(graph: Graph, roles: NodeRoles | None = None) -> list[Port]:
    """Declared inputs and placeholders, and the outputs of queues and iterators that the model reads."""
    if graph.dialect is not Dialect.TENSORFLOW:
        return [Port(name, graph.type_of(name)) for name in graph.inputs if name not in graph.initializers]
    roles = roles or NodeRoles(graph)
    own, others = list(_batches(graph, roles)), []
    for name in graph.inputs:
        at = roles.wiring.maker[name]
        part, node = roles.parts[at], graph.nodes[at]
        if part is NodeRole.MODEL:
            own.append(Port(name, graph.type_of(name), "has a default" if node.inputs else ""))
        elif part not in (NodeRole.SAVER, NodeRole.INITIALIZER):
            others.append(Port(name, graph.type_of(name), f"only for the {part}"))
    return own + others


def _batches(graph: Graph, roles: NodeRoles) -> Iterator[Port]:
    edges = roles.wiring
    for at in edges.where(yields_batches):
        node = graph.nodes[at]
        readers = {other for other in edges.readers[at] if roles.parts[other] is NodeRole.MODEL}
        read = {value for other in readers for value in graph.nodes[other].inputs}
        yield from (Port(v, graph.type_of(v), f"from {node.op}") for v in node.outputs if v in read)


def likely_outputs(model: Model, roles: NodeRoles | None = None) -> list[Port]:
    """The outputs that the graph or its signatures declare; failing those, guesses, the likeliest first."""
    graph = model.require_graph()
    if graph.outputs:
        return [Port(name, graph.type_of(name)) for name in graph.outputs]
    declared: dict[str, Port] = {}
    for title, signature in sorted(model.signatures.items(), key=lambda item: item[0] != DEFAULT_SIGNATURE):
        for key, name in signature.outputs.items():
            if graph.defines(name):
                stated = signature.types.get(name) or graph.type_of(name)
                declared.setdefault(name, Port(name, stated, f"{key} of {title}"))
    if declared:
        return list(declared.values())
    ranked = rank_outputs(graph, roles or NodeRoles(graph))[:MAX_LIKELY_OUTPUTS]
    return [Port(name, graph.type_of(name), reason, is_declared=False) for name, reason in ranked]
