"""Where values enter a model and where they leave it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ckptscope.analysis.graph.attributes import type_name
from ckptscope.model import Family, Graph, Model, NodeRole, ValueType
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

    def json(self) -> dict[str, Any]:
        found = {"name": self.name, "dtype": type_name(self.type), "shape": self.type.shape}
        return found | {"note": self.note} if self.note else found


def model_inputs(graph: Graph) -> list[Port]:
    """Declared inputs and placeholders, and the outputs of queues and iterators that the model reads."""
    own, others = list(_batches(graph)), []
    for name in graph.inputs:
        node = graph.producers.get(name)
        role = graph.roles[node.name] if node else NodeRole.MODEL
        if role is NodeRole.MODEL:
            own.append(Port(name, graph.type_of(name), "has a default" if node and node.inputs else ""))
        elif role not in (NodeRole.SAVER, NodeRole.INITIALIZER):
            others.append(Port(name, graph.type_of(name), f"only for the {role}"))
    return own + others


def _batches(graph: Graph) -> Iterator[Port]:
    for node in (node for node in graph.nodes if graph.family(node) is Family.BATCH):
        for value in node.outputs:
            if any(graph.roles[reader.name] is NodeRole.MODEL for reader in graph.consumers.get(value, ())):
                yield Port(value, graph.type_of(value), f"from {node.op}")


def likely_outputs(model: Model) -> list[Port]:
    """The outputs that the graph or its signatures declare; failing those, guesses, the likeliest first."""
    graph = model.require_graph()
    keyed: dict[str, Port] = {}
    for title, signature in sorted(model.signatures.items(), key=lambda item: item[0] != DEFAULT_SIGNATURE):
        for key, name in signature.outputs.items():
            if graph.defines(name):
                stated = signature.types.get(name) or graph.type_of(name)
                keyed.setdefault(name, Port(name, stated, f"{key} of {title}"))
    if declared := dict.fromkeys((*graph.outputs, *keyed)):
        return [keyed.get(name) or Port(name, graph.type_of(name)) for name in declared]
    ranked = graph.dialect.guess_outputs(graph)[:MAX_LIKELY_OUTPUTS]
    return [Port(name, graph.type_of(name), reason, is_declared=False) for name, reason in ranked]
