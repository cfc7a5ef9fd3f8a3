"""GraphProto and FunctionProto to `Graph` and `Function`.

A graph's `details` has `empty_lists`: the `AttributeProto.type` of each attribute that is an empty list,
by node name and attribute name. For a function's defaults, the node name is "".
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ckptscope.dialects.onnx import ONNX
from ckptscope.model import AttributeRef, Function, Graph, Node, Problem, Tensor, ValueType
from ckptscope.model.graph import NO_ATTRIBUTES, Attributes
from ckptscope.readers.onnx.schema import text
from ckptscope.readers.onnx.storage import damaged
from ckptscope.readers.onnx.tensors import TensorReader
from ckptscope.readers.onnx.types import value_type

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto

_SINGLE = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 11: "sparse_tensor", 13: "tp"}
_LISTS = {6: "floats", 7: "ints", 8: "strings", 9: "tensors", 10: "graphs", 12: "sparse_tensors"}
_LISTS[14] = "type_protos"
_KINDS = {field: kind for kind, field in (_SINGLE | _LISTS).items()}

_EmptyLists = dict[tuple[str, str], int]


def domain_name(stored: str | bytes) -> str:
    return "" if stored == "ai.onnx" else text(stored)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = domain_name(entry.domain)
        opsets[domain] = max(entry.version, opsets.get(domain, entry.version))
    return opsets


def stated_types(*groups: Iterable[ValueInfoProto]) -> dict[str, ValueType]:
    """Later groups win. Most values share a few types, so each is converted once."""
    types, known = {}, {b"": ValueType()}
    for group in groups:
        for info in group:
            if key := info.type.SerializeToString():
                if key not in known:
                    known[key] = value_type(info.type)
                types[text(info.name)] = known[key]
    return types


class GraphReader:
    """Subgraphs are read by recursion, which protobuf's parser bounds at 33 levels."""

    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors

    def graph(self, proto: GraphProto) -> Graph:
        initializers = self._initializers(proto)
        inputs = tuple(text(info.name) for info in proto.input)
        empty_lists: _EmptyLists = {}
        return Graph(
            ONNX,
            self._nodes(proto.node, (*inputs, *initializers), empty_lists),
            text(proto.name),
            tuple(name for name in inputs if name not in initializers),
            tuple(text(info.name) for info in proto.output),
            initializers,
            stated_types(proto.value_info, proto.output, proto.input),
            details={"empty_lists": empty_lists, "inputs": inputs},
        )

    def function(self, proto: FunctionProto) -> Function:
        name, inputs = text(proto.name), tuple(map(text, proto.input))
        empty_lists: _EmptyLists = {}
        body = Graph(
            ONNX,
            self._nodes(proto.node, inputs, empty_lists),
            name,
            inputs,
            tuple(map(text, proto.output)),
            types=stated_types(proto.value_info),
            opsets=opsets_of(proto.opset_import),
            details={"empty_lists": empty_lists},
        )
        attributes = dict.fromkeys(map(text, proto.attribute))
        attributes |= self._attributes(proto.attribute_proto, "", name, empty_lists)
        return Function(name, body, domain_name(proto.domain), text(proto.overload), attributes)

    def _initializers(self, proto: GraphProto) -> Mapping[str, Tensor]:
        found: dict[str, Tensor] = {}
        dense = map(self._tensors.dense, proto.initializer)
        for tensor in (*dense, *map(self._tensors.sparse, proto.sparse_initializer)):
            if tensor.name in found:
                message = (
                    f"{self._tensors.path}: two initializers are named {tensor.name!r}; the last is used"
                )
                self._tensors.problems.append(Problem("duplicate-name", message, tensors=(tensor.name,)))
            found[tensor.name] = tensor
        return found

    def _nodes(
        self, protos: Sequence[NodeProto], declared: Iterable[str], empty_lists: _EmptyLists
    ) -> tuple[Node, ...]:
        outputs = [tuple(map(text, proto.output)) for proto in protos]
        names = _node_names(protos, {*declared, *(value for made in outputs for value in made)})
        return tuple(
            Node(
                name,
                text(proto.op_type),
                tuple(map(text, proto.input)),
                made,
                self._attributes(proto.attribute, name, made[0] if made else name, empty_lists),
                domain=domain_name(proto.domain),
                overload=text(proto.overload),
            )
            for proto, name, made in zip(protos, names, outputs, strict=True)
        )

    def _attributes(
        self, protos: Sequence[AttributeProto], node: str, tensor_name: str, empty_lists: _EmptyLists
    ) -> Attributes:
        if not protos:
            return NO_ATTRIBUTES
        attributes: dict[str, Any] = {}
        for proto in protos:
            name, kind = text(proto.name), proto.type or _kind_by_content(proto)
            if proto.ref_attr_name:
                attributes[name] = AttributeRef(text(proto.ref_attr_name), kind)
            elif kind in _SINGLE:
                attributes[name] = self._item(_SINGLE[kind], getattr(proto, _SINGLE[kind]), tensor_name)
            elif kind in _LISTS:
                field = _LISTS[kind]
                items = tuple(getattr(proto, field))
                if field not in ("ints", "floats"):
                    items = tuple(self._item(field, item, tensor_name) for item in items)
                attributes[name] = items
                if not items:
                    empty_lists[node, name] = kind
            else:
                where = f"{self._tensors.path}, node {node or tensor_name!r}"
                raise damaged(f"the attribute {name!r} has no type and no value", where)
        return attributes

    def _item(self, field: str, stored: Any, tensor_name: str) -> Any:
        match field:
            case "i" | "f":
                return stored
            case "s" | "strings":
                return text(stored)
            case "t" | "tensors":
                return self._tensors.dense(stored, tensor_name)
            case "g" | "graphs":
                return self.graph(stored)
            case "sparse_tensor" | "sparse_tensors":
                return self._tensors.sparse(stored, tensor_name)
        return value_type(stored)


def _kind_by_content(proto: AttributeProto) -> int:
    """The first IR version had no `type` field."""
    return next((_KINDS[field.name] for field, _ in proto.ListFields() if field.name in _KINDS), 0)


def _node_names(protos: Sequence[NodeProto], values: set[str]) -> list[str]:
    """Stored names, or for a node that is nameless or repeats one, a name such as `Relu_3`."""
    stored = [text(proto.name) for proto in protos]
    taken, seen = values.union(stored), {""}
    names = []
    for position, name in enumerate(stored):
        if name in seen:
            name = f"{name or text(protos[position].op_type)}_{position}"
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        names.append(name)
    return names
