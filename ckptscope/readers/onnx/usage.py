"""What each initializer is for, judged by the ops that read it."""

from collections.abc import Mapping

from ckptscope.model import Family, Graph, Kind, OpFacts, QuantizedWeight, Role, Tensor, Usage
from ckptscope.model.nesting import Scope, scopes

_ROLES = {
    **dict.fromkeys(("mean", "variance"), Role.STATISTIC),
    **dict.fromkeys(("setting", "scale", "zero_point", "depth", "rate"), Role.OTHER),
}


def usage_of(graph: Graph, schemes: Mapping[str, QuantizedWeight]) -> dict[str, Usage]:
    """The initializers that are not parameters. One that is shared is a parameter if any reader says so."""
    roles: dict[str, set[Role]] = {name: set() for name in graph.initializers}
    for scope in scopes(graph) if schemes else [Scope(graph)]:
        for node in scope.graph.nodes:
            for position, value in enumerate(node.inputs):
                if value in roles and (scope.graph is graph or not scope.graph.defines(value)):
                    roles[value].add(_role(graph.initializers[value], graph.dialect.facts(node), position))
    usage = {}
    for name, found in roles.items():
        found = found or {_role_by_type(graph.initializers[name])}
        if Role.PARAMETER not in found:
            usage[name] = Usage(Role.STATISTIC if Role.STATISTIC in found else Role.OTHER)
    return usage


def _role(tensor: Tensor, facts: OpFacts, position: int) -> Role:
    if facts.family is Family.SHAPE:  # Converters leave whole copies of weights that are only measured.
        return Role.OTHER
    is_quantized = "zero_point" in facts.operands  # Then a wide integer is a bias.
    return _ROLES.get(facts.operand(position)) or (Role.PARAMETER if is_quantized else _role_by_type(tensor))


def _role_by_type(tensor: Tensor) -> Role:
    """Wide integers are shapes and indices; narrow ones are quantized weights."""
    kind = tensor.dtype.kind
    is_index = kind in (Kind.INT, Kind.UINT) and tensor.dtype.bits >= 32
    return Role.OTHER if is_index or kind in (Kind.BOOL, Kind.STRING) else Role.PARAMETER
