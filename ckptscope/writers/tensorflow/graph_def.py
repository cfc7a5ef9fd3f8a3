"""`Graph` to GraphDef, with no devices, and none of the attributes that only annotate a node."""

from collections.abc import Callable, Mapping
from typing import Any

from ckptscope.errors import UnsupportedError
from ckptscope.model import AttributeRef, DType, Function, FunctionRef, Graph, Kind, Node, Shape, Tensor
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.readers.tensorflow.dtypes import code_of, dtype_of
from ckptscope.readers.tensorflow.graph_def import META_GRAPH
from ckptscope.readers.tensorflow.op_signatures import OpSignatures
from ckptscope.readers.tensorflow.schema import Message, message_class
from ckptscope.readers.tensorflow.tensor_proto import ListedStorage
from ckptscope.writers.messages import Encoded, Fields, encode

_RESOURCE = code_of(opaque("resource"))
_LATER_DEFAULTS = {
    **dict.fromkeys(("grad_a", "grad_b", "grad_x", "grad_y"), False),
    "bad_indices_policy": "",
    "allowed_devices": (),
    "explicit_paddings": (),
    "Tk": DTYPES["int32"],
    "TopKV2.index_type": DTYPES["int32"],
    "AssignVariableOp.validate_shape": False,
}
"""Attributes that TensorFlow 1.15 may not know. At these defaults they can be left out."""
_KEPT_ANNOTATIONS = frozenset({"_lower_using_switch_merge", "_num_original_outputs", "_kernel"})
_ATTRIBUTE_FIELDS = {
    bool: "b",
    int: "i",
    float: "f",
    str: "s",
    DType: "type",
    Shape: "shape",
    Tensor: "tensor",
    FunctionRef: "func",
    AttributeRef: "placeholder",
}


def encode_graph_def(graph: Graph) -> Encoded:
    signatures = {function.name: _signature(function) for function in graph.functions.values()}
    known = OpSignatures([*graph.details[META_GRAPH].meta_info_def.stripped_op_list.op, *signatures.values()])
    functions = [
        _function(function, signatures[function.name], known) for function in graph.functions.values()
    ]
    fields = {
        "node": [_node(node, lambda value: value.removesuffix(":0")) for node in graph.nodes],
        "library": {"function": functions} if functions else None,
        "versions": {"producer": graph.opsets[""], "min_consumer": graph.details["min_consumer"]},
    }
    return encode(message_class("GraphDef").DESCRIPTOR, fields)


def _node(node: Node, input_name: Callable[[str], str]) -> Fields:
    attributes = {key: value for key, value in node.attributes.items() if _is_needed(node.op, key, value)}
    return {
        "name": node.name,
        "op": node.op,
        "input": [*map(input_name, node.inputs), *(f"^{name}" for name in node.control_inputs)],
        "attr": _attributes(attributes),
    }


def _is_needed(op: str, key: str, value: Any) -> bool:
    if key.startswith("_") or key == "debug_name":
        return key in _KEPT_ANNOTATIONS
    return value not in (_LATER_DEFAULTS.get(key), _LATER_DEFAULTS.get(f"{op}.{key}"))


def _attributes(attributes: Mapping[str, Any]) -> list[Fields]:
    return [{"key": key, "value": _attribute(value)} for key, value in attributes.items()]


def _attribute(value: Any) -> Fields:
    if isinstance(value, tuple):
        return {"list": {_ATTRIBUTE_FIELDS[type(value[0])]: list(map(_item, value))} if value else {}}
    return {_ATTRIBUTE_FIELDS[type(value)]: _item(value)}


def _item(value: Any) -> Any:
    match value:
        case DType():
            return code_of(value)
        case Shape():
            return _shape(value.dims)
        case Tensor():
            return _tensor(value)
        case FunctionRef():
            return {"name": value.name, "attr": _attributes(value.attributes)}
        case AttributeRef():
            return value.name
    return value


def _shape(dims: tuple[int | None, ...] | None) -> Fields:
    if dims is None:
        return {"unknown_rank": True}
    return {"dim": [{"size": -1 if size is None else size} for size in dims]}


def _tensor(tensor: Tensor) -> Any:
    if isinstance(tensor.storage, ListedStorage) and tensor.storage.proto.dtype:
        return tensor.storage.proto  # As it was, since one listed value may stand for millions.
    tensor.check_readable()
    fields = {"dtype": code_of(tensor.dtype), "tensor_shape": _shape(tensor.shape)}
    if tensor.dtype.kind is Kind.STRING:
        return fields | {"string_val": list(tensor.numpy().flat)}
    return fields | {"tensor_content": tensor}


def _signature(function: Function) -> Message:
    """The stored one, under the function's name, and with values where it now has them for handles."""
    body = function.body
    signature = body.details["read_function_def"]().signature
    signature.name = function.name
    for arguments, values in ((signature.input_arg, body.inputs), (signature.output_arg, body.outputs)):
        for argument, value in zip(arguments, values, strict=False):
            if argument.type == _RESOURCE:
                argument.type = code_of(body.type_of(value).dtype or dtype_of(_RESOURCE))
    signature.DiscardUnknownFields()  # They describe the handles.
    return type(signature).FromString(signature.SerializeToString())


def _function(function: Function, signature: Message, known: OpSignatures) -> Fields:
    body = function.body
    stored = body.details["read_function_def"]()

    def input_name(value: str) -> str:
        name, _, index = value.rpartition(":")
        node = body.producers.get(value)
        return name if node is None else f"{name}:{_output_argument(node, int(index), known)}"

    results = zip(signature.output_arg, body.outputs, strict=False)
    return {
        "signature": signature,
        "node_def": [_node(node, input_name) for node in body.nodes],
        "ret": [{"key": argument.name, "value": input_name(value)} for argument, value in results],
        "control_ret": [{"key": key, "value": name} for key, name in sorted(stored.control_ret.items())],
    }


def _output_argument(node: Node, index: int, known: OpSignatures) -> str:
    """In a function, an output goes by its argument's name and its place in that: `output:0`."""
    signature = known[node.op]
    for output in signature.outputs if signature else ():
        if output.type_list_attr:
            length = len(node.attributes.get(output.type_list_attr, ()))
        else:
            length = node.attributes.get(output.number_attr, output.number) if output.number_attr else 1
        if not isinstance(length, int) or index < length:
            return f"{output.name}:{index}"
        index -= length
    raise UnsupportedError(
        f"the op {node.op} is in a function, and the file does not define its outputs",
        where=f"node {node.name!r}",
        hint="Extract from the .meta file or the SavedModel, which do.",
    )
