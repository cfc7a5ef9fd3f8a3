"""The type that a fed tensor must have. Whole numbers fed for floats would be divided as integers."""

from __future__ import annotations

from ckptscope.dialects.onnx import ONNX
from ckptscope.model import Family, Graph, ValueType
from ckptscope.model.nesting import Address

_ONE_TYPE = {
    Family.ADD,
    Family.SUBTRACT,
    Family.MULTIPLY,
    Family.DIVIDE,
    Family.CONCAT,
    Family.MATMUL,
    Family.CONV,
}
"""Unless they are quantized, their inputs and result are all of one type."""
_KEEP_TYPE = {
    *(Family.IDENTITY, Family.RESHAPE, Family.TRANSPOSE, Family.SLICE, Family.PAD, Family.REPEAT),
    *(Family.LOOKUP, Family.POOL, Family.NORM, Family.ACTIVATION, Family.SOFTMAX, Family.REDUCE),
    *(Family.SIGN, Family.MATH),
}
"""Their result has the type of their first input."""
_MAX_VALUES = 200


def fed_type(address: Address) -> ValueType:
    """ONNX's inference stops at a custom op and at a function's arguments, so there the readers tell."""
    graph, value = address.scope.graph, address.local_name
    known = graph.type_of(value)
    if known.dtype or known.container or graph.dialect is not ONNX:
        return known
    alike = _of_same_type(graph, value)
    types = [graph.type_of(name) for name in alike]
    top, path = address.scope.top, address.scope.path
    if len(path) == 1 and (call := top.by_name[path[0][0]]).function_key in top.functions:
        pairs = (
            *zip(graph.inputs, call.inputs, strict=False),
            *zip(graph.outputs, call.outputs, strict=False),
        )
        types += (top.type_of(outer) for inner, outer in pairs if inner in alike)
    return ValueType(next((each.dtype for each in types if each.dtype), None), known.shape)


def _of_same_type(graph: Graph, value: str) -> list[str]:
    """The nearest values that must have the type of this one."""
    found = [value]
    for name in found:
        for node in graph.consumers.get(name, ()):
            facts = graph.dialect.facts(node)
            if facts.family in _ONE_TYPE and "zero_point" not in facts.operands:
                others = (*node.inputs, *node.outputs)
            else:
                others = node.outputs[:1] if facts.family in _KEEP_TYPE and node.inputs[:1] == (name,) else ()
            found += [other for other in others[:_MAX_VALUES] if other and other not in found]
            if len(found) > _MAX_VALUES:
                return found
    return found
