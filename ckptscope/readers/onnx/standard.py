"""The functions by which the ONNX standard defines some of its ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, __version__, defs, helper

from ckptscope.errors import UnsupportedError
from ckptscope.model import DType, Function, Node
from ckptscope.model.graph import Attributes
from ckptscope.readers.onnx import function_from_proto
from ckptscope.readers.onnx.types import ELEMENT_TYPES

_RIGHT_SINCE: dict[str, tuple[int, ...]] = {"Attention": (1, 22)}
"""Earlier releases of onnx define these ops otherwise than onnxruntime computes them."""
_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}


def standard_function(
    node: Node, attributes: Attributes, opset: int, inputs: Sequence[tuple[DType, int] | None]
) -> Function:
    """The definition of `node`'s op for inputs of these types and ranks, None for an omitted one.

    Raises ValueError if the standard has none for them or for the attributes.
    """
    release = tuple(map(int, __version__.split(".")[:2]))
    if (not node.domain and opset > defs.onnx_opset_version()) or release < _RIGHT_SINCE.get(node.op, ()):
        raise UnsupportedError(
            f"its definition at opset {opset} needs a newer onnx than {__version__}",
            where=f"node {node.name!r} ({node.op})",
            hint="Run: pip install -U onnx",
        )
    schema: Any = defs.get_schema(node.op, opset, node.domain)  # The stubs lack its function methods.
    for name in attributes.keys() - schema.attributes.keys():
        raise ValueError(f"the attribute {name!r} does not exist at opset {opset}")
    if len(inputs) > schema.max_input or len(node.outputs) > schema.max_output:
        raise ValueError(f"it has more inputs or outputs than opset {opset} allows")
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    if schema.has_function:
        stored = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    else:
        stored = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            _node_proto(node, attributes, inputs, schema).SerializeToString(),
            [_type_proto(given).SerializeToString() for given in inputs],
        )
    proto = FunctionProto.FromString(stored)
    if not proto.node:
        raise ValueError("the standard does not define it for these inputs and attributes")
    proto.attribute_proto.extend(defaults.values())
    function = function_from_proto(proto)
    # A body lists every output of the op, but need not make those that the node omits.
    made = tuple(name if function.body.defines(name) else "" for name in function.body.outputs)
    return replace(function, body=replace(function.body, outputs=made))


def _node_proto(node: Node, attributes: Attributes, inputs: Sequence[object], schema: Any) -> NodeProto:
    names = [f"input{at}" if given else "" for at, given in enumerate(inputs)]
    proto = helper.make_node(node.op, names, node.outputs, domain=node.domain)
    for name, value in attributes.items():
        kind = schema.attributes[name].type.value
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return proto


def _type_proto(given: tuple[DType, int] | None) -> TypeProto:
    if given is None:
        return TypeProto()
    dtype, rank = given
    return helper.make_tensor_type_proto(_CODES[dtype], [None] * rank)
