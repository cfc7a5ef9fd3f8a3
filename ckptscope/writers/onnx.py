"""`Graph` to ModelProto."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from onnx import AttributeProto, ModelProto, TensorProto

from ckptscope.model import AttributeRef, DType, Function, Graph, Kind, Node, Tensor, ValueType
from ckptscope.readers.onnx.types import ELEMENT_TYPES
from ckptscope.writers.messages import Encoded, Fields, encode
from ckptscope.writers.payload import BlocksOf, payload

_CODES = {dtype.name: code for code, dtype in ELEMENT_TYPES.items()}
_FIRST_IR_WITH_OPSETS = 3
_OWN_FIELDS = ("domain", "model_version", "doc_string")
_MIN_EXTERNAL_NBYTES = 1024
"""Smaller tensors may be shapes or axes, which shape inference reads only from the model's own file."""
_ALIGNMENT = 4096
_ATTRIBUTE_FIELDS: dict[type, tuple[str, int, str, int]] = {
    float: ("f", AttributeProto.FLOAT, "floats", AttributeProto.FLOATS),
    int: ("i", AttributeProto.INT, "ints", AttributeProto.INTS),
    str: ("s", AttributeProto.STRING, "strings", AttributeProto.STRINGS),
    Tensor: ("t", AttributeProto.TENSOR, "tensors", AttributeProto.TENSORS),
    Graph: ("g", AttributeProto.GRAPH, "graphs", AttributeProto.GRAPHS),
    ValueType: ("tp", AttributeProto.TYPE_PROTO, "type_protos", AttributeProto.TYPE_PROTOS),
}
"""The field and the type code for one value, and for a list."""


class OnnxEncoder:
    """With a `data_name`, larger tensors go to the file of that name, beside the model."""

    def __init__(self, data_name: str | None = None) -> None:
        self.external: dict[Tensor, int] = {}
        """Each with its offset."""
        self._data_name = data_name
        self._data_nbytes = 0

    def model(self, graph: Graph, metadata: Mapping[str, Any]) -> Encoded:
        properties = [
            {"key": key, "value": value} for key, value in metadata.items() if key not in _OWN_FIELDS
        ]
        fields = {
            "ir_version": max(graph.details["ir_version"], _FIRST_IR_WITH_OPSETS),
            "producer_name": "ckptscope",
            "graph": self._graph(graph),
            "opset_import": _opsets(graph),
            "metadata_props": properties,
            "functions": list(map(self._function, graph.functions.values())),
        }
        return encode(ModelProto.DESCRIPTOR, fields)

    def write_external(self, file: BinaryIO, blocks_of: BlocksOf) -> None:
        for tensor, offset in self.external.items():
            file.write(bytes(offset - file.tell()))
            file.writelines(payload(blocks_of(tensor), tensor.dtype))

    def _graph(self, graph: Graph) -> Fields:
        ports = {*graph.declared_inputs, *graph.outputs}
        return {
            "node": [self._node(node, graph) for node in graph.nodes],
            "name": graph.name or "graph",
            "initializer": [self._tensor(tensor, name) for name, tensor in graph.initializers.items()],
            "input": [_value_info(name, graph) for name in graph.declared_inputs],
            "output": [_value_info(name, graph) for name in graph.outputs],
            "value_info": [_value_info(name, graph) for name in graph.types if name not in ports],
        }

    def _function(self, function: Function) -> Fields:
        body, attributes = function.body, function.attributes
        defaults = {name: value for name, value in attributes.items() if value is not None}
        return {
            "name": function.name,
            "input": body.inputs,
            "output": body.outputs,
            "attribute": [name for name in attributes if name not in defaults],
            "attribute_proto": [self._attribute(name, value, "", body) for name, value in defaults.items()],
            "node": [self._node(node, body) for node in body.nodes],
            "opset_import": _opsets(body),
            "domain": function.domain,
            "overload": function.overload or None,
            "value_info": [_value_info(name, body) for name in body.types],
        }

    def _node(self, node: Node, graph: Graph) -> Fields:
        attributes = dict(node.attributes)
        if node.op == "Constant" and isinstance(attributes.get("sparse_value"), Tensor):
            attributes = {"value": attributes["sparse_value"]}  # It was read as dense.
        return {
            "input": node.inputs,
            "output": node.outputs,
            "name": node.name,
            "op_type": node.op,
            "attribute": [
                self._attribute(name, value, node.name, graph) for name, value in attributes.items()
            ],
            "domain": node.domain or None,
            "overload": node.overload or None,
        }

    def _attribute(self, name: str, value: Any, node: str, graph: Graph) -> Fields:
        if isinstance(value, AttributeRef):
            return {"name": name, "type": value.kind, "ref_attr_name": value.name}
        if not isinstance(value, tuple):
            field, kind, _, _ = _ATTRIBUTE_FIELDS[type(value)]
            return {"name": name, field: self._item(value), "type": kind}
        if not value:
            return {"name": name, "type": graph.details["empty_lists"][node, name]}
        _, _, field, kind = _ATTRIBUTE_FIELDS[type(value[0])]
        return {"name": name, field: list(map(self._item, value)), "type": kind}

    def _item(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._tensor(value, None)
        if isinstance(value, Graph):
            return self._graph(value)
        return _type(value) if isinstance(value, ValueType) else value

    def _tensor(self, tensor: Tensor, name: str | None) -> Fields:
        tensor.check_readable()
        fields = {"dims": tensor.shape, "data_type": _code(tensor.dtype), "name": name}
        if tensor.dtype.kind is Kind.STRING:
            return fields | {"string_data": list(tensor.numpy().flat)}
        if self._data_name is None or tensor.nbytes < _MIN_EXTERNAL_NBYTES:
            return fields | {"raw_data": tensor}
        if tensor not in self.external:
            self.external[tensor] = self._data_nbytes + -self._data_nbytes % _ALIGNMENT
            self._data_nbytes = self.external[tensor] + tensor.nbytes
        place = {"location": self._data_name, "offset": self.external[tensor], "length": tensor.nbytes}
        entries = [{"key": key, "value": str(value)} for key, value in place.items()]
        return fields | {"external_data": entries, "data_location": TensorProto.EXTERNAL}


def _opsets(graph: Graph) -> list[Fields]:
    return [{"domain": domain, "version": version} for domain, version in graph.opsets.items()]


def _code(dtype: DType | None) -> int | None:
    return _CODES.get(dtype.name) if dtype else None


def _value_info(name: str, graph: Graph) -> Fields:
    return {"name": name, "type": _type(graph.types.get(name))}


def _type(declared: ValueType | None) -> Fields | None:
    if declared is None or declared == ValueType():
        return None
    if declared.container == "map":
        return {"map_type": {"key_type": _code(declared.dtype), "value_type": _type(declared.element)}}
    if declared.container in ("sequence", "optional"):
        return {f"{declared.container}_type": {"elem_type": _type(declared.element)}}
    dims = [{"dim_param" if isinstance(dim, str) else "dim_value": dim} for dim in declared.shape or ()]
    tensor = {"elem_type": _code(declared.dtype), "shape": None if declared.shape is None else {"dim": dims}}
    return {"sparse_tensor_type" if declared.container else "tensor_type": tensor}
