"""What each initializer is for, judged by the ops that read it."""

from ckptscope.model import Graph, Kind, Node, Role, Tensor, Usage

_STATISTICS = {"BatchNormalization": (3, 4)}
_SETTINGS = {
    "Clip": (1, 2),
    "DequantizeLinear": (1, 2),
    "Dropout": (1, 2),
    "NonMaxSuppression": (2, 3, 4),
    "OneHot": (1, 2),
    "Pad": (1, 2, 3),
    "Pow": (1,),
    "QLinearConv": (1, 2, 4, 5, 6, 7),
    "QLinearMatMul": (1, 2, 4, 5, 6, 7),
    "QuantizeLinear": (1, 2),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Upsample": (1,),
}
"""The inputs that configure an op and are not learned."""
_READ_INTEGER_BIASES = frozenset({"DequantizeLinear", "QGemm", "QLinearConv"})


def usage_of(graph: Graph) -> dict[str, Usage]:
    """The initializers that are not parameters. One that is shared is a parameter if any reader says so."""
    roles: dict[str, set[Role]] = {name: set() for name in graph.initializers}
    for node in graph.nodes:
        for position, value in enumerate(node.inputs):
            if value in roles:
                roles[value].add(_role(graph.initializers[value], node, position))
    usage = {}
    for name, found in roles.items():
        found = found or {_role_by_type(graph.initializers[name])}
        if Role.PARAMETER not in found:
            usage[name] = Usage(Role.STATISTIC if Role.STATISTIC in found else Role.OTHER)
    return usage


def _role(tensor: Tensor, node: Node, position: int) -> Role:
    if position in _STATISTICS.get(node.op, ()):
        return Role.STATISTIC
    if position in _SETTINGS.get(node.op, ()):
        return Role.OTHER
    return Role.PARAMETER if node.op in _READ_INTEGER_BIASES else _role_by_type(tensor)


def _role_by_type(tensor: Tensor) -> Role:
    """Wide integers are shapes and indices; narrow ones are quantized weights."""
    kind = tensor.dtype.kind
    is_index = kind in (Kind.INT, Kind.UINT) and tensor.dtype.bits >= 32
    return Role.OTHER if is_index or kind in (Kind.BOOL, Kind.STRING) else Role.PARAMETER
