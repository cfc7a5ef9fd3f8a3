"""A graph at a glance."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ckptscope.analysis.graph.ports import Port, likely_outputs, model_inputs
from ckptscope.model import Dialect, Graph, Model, NodeRole, Signature
from ckptscope.model.nesting import scopes
from ckptscope.runtime.support import Unsupported, unsupported_ops

_MAX_BODIES = 1000


@dataclass(frozen=True, slots=True)
class SignaturePorts:
    """By the signature's own keys."""

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]


@dataclass(frozen=True, slots=True)
class Body:
    """A branch, loop body or function, as one node runs it."""

    prefix: str
    """What goes before a name in it, to fetch that value."""
    nodes: int
    outputs: tuple[str, ...]
    """With the prefix."""


@dataclass(frozen=True)
class Overview:
    dialect: Dialect
    opsets: Mapping[str, int]
    nodes: int
    ops: Mapping[str, int]
    """The commonest first, as are `devices`."""
    devices: Mapping[str, int]
    roles: Mapping[NodeRole, int]
    inputs: list[Port]
    outputs: list[Port]
    signatures: Mapping[str, SignaturePorts]
    functions: list[str]
    bodies: list[Body]
    """Outermost first, and at most a thousand."""
    unsupported: list[Unsupported]

    def json(self) -> dict[str, Any]:
        outputs = [port.json() | {"declared": port.is_declared} for port in self.outputs]
        fields = vars(self) | {
            "outputs": outputs,
            "unsupported": [each._asdict() for each in self.unsupported],
        }
        return {"parts" if key == "roles" else key: value for key, value in fields.items()}


def overview(model: Model) -> Overview:
    graph = model.require_graph()
    roles = Counter(graph.roles.values())
    return Overview(
        graph.dialect,
        graph.opsets,
        len(graph.nodes),
        _counts(node.op for node in graph.nodes),
        _counts(node.device for node in graph.nodes if node.device),
        {role: roles[role] for role in NodeRole if roles[role]},
        model_inputs(graph),
        likely_outputs(model),
        {name: _signature_ports(graph, signature) for name, signature in model.signatures.items()},
        [_function_name(*key) for key in graph.functions],
        [body_of(scope.graph, scope.prefix) for scope in islice(scopes(graph), 1, _MAX_BODIES + 1)],
        unsupported_ops(graph),
    )


def body_of(graph: Graph, prefix: str) -> Body:
    return Body(prefix, len(graph.nodes), tuple(prefix + v for v in graph.outputs if graph.defines(v)))


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])))


def _function_name(domain: str, name: str, overload: str) -> str:
    return (f"{domain}." if domain else "") + name + (f":{overload}" if overload else "")


def _signature_ports(graph: Graph, signature: Signature) -> SignaturePorts:
    def ports(names: Mapping[str, str]) -> dict[str, Port]:
        return {
            key: Port(name, signature.types.get(name) or graph.type_of(name)) for key, name in names.items()
        }

    return SignaturePorts(ports(signature.inputs), ports(signature.outputs))
