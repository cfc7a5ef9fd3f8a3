"""TFLite's subgraphs as graphs."""

from __future__ import annotations

from typing import Any

from ckptscope.dialects.tflite import FLEX, TFLITE
from ckptscope.model import FunctionRef, Graph, Node
from ckptscope.model.graph import REFUSAL
from ckptscope.readers.tflite.custom_options import custom_options
from ckptscope.readers.tflite.flatbuffer import FlatBuffer, Table
from ckptscope.readers.tflite.schema import Option, member, options_of, tensor_type
from ckptscope.readers.tflite.values import Value

_INPUTS, _OUTPUTS, _OPERATORS = 1, 2, 3
"""An operator has its inputs and outputs in the same fields as a subgraph."""
_OPCODE, _CUSTOM_OPTIONS, _INTERMEDIATES = 0, 5, 8
_UNIONS = {"BuiltinOptions": 3, "BuiltinOptions2": 11}
"""The field of each one's type. That of its table is the next."""
_OLD_CODE, _CUSTOM_CODE, _CODE = 0, 1, 3
_SUBGRAPH = "_subgraph_index"
_BODY_NAMES = {"then": "then_branch", "else": "else_branch", "decomposition": "f"}


def operator_name(table: Table) -> str:
    """The first field for the code was one byte wide; the larger of the two counts."""
    code = max(table.number(_OLD_CODE, "b"), table.number(_CODE, "i"))
    name = member("BuiltinOperator", code) or f"BUILTIN_{code}"
    return table.text(_CUSTOM_CODE) or name if name == "CUSTOM" else name


class GraphBuilder:
    def __init__(self, buffer: FlatBuffer, ops: list[str], subgraph_names: list[str]) -> None:
        self._buffer = buffer
        self._ops = ops
        self._subgraph_names = subgraph_names

    def build(self, name: str, subgraph: Table, values: list[Value]) -> Graph:
        nodes = [self._node(at, each, values) for at, each in enumerate(subgraph.tables(_OPERATORS))]
        inputs = self._names(subgraph, _INPUTS, values)
        made = {*inputs, *(value for node in nodes for value in node.outputs)}
        held = ((each.name, each.constant or (None if each.name in made else each.start)) for each in values)
        return Graph(
            TFLITE,
            tuple(nodes),
            name,
            inputs,
            self._names(subgraph, _OUTPUTS, values),
            initializers={name: tensor for name, tensor in held if tensor is not None},
            types={value.name: value.type for value in values},
        )

    def _values(self, table: Table, field: int, values: list[Value]) -> list[Value | None]:
        numbers = table.numbers(field, "i")
        return [None if n == -1 else self._buffer.item(values, n, "tensor") for n in numbers]

    def _names(self, table: Table, field: int, values: list[Value]) -> tuple[str, ...]:
        return tuple(each.name if each else "" for each in self._values(table, field, values))

    def _node(self, position: int, table: Table, values: list[Value]) -> Node:
        op = self._buffer.item(self._ops, table.number(_OPCODE, "I"), "operator")
        name, attributes = f"{op}_{position}", self._options(table)
        inputs, outputs = self._values(table, _INPUTS, values), self._values(table, _OUTPUTS, values)
        if data := table.data(_CUSTOM_OPTIONS) if op.startswith(FLEX) or not op.isupper() else b"":
            attributes |= custom_options(op, name, data, self._buffer.source.path)
        if outputs and outputs[0] and (found := outputs[0].quantization):
            attributes |= {"output_scale": found.scales, "output_zero_point": found.zero_points}
        if any(each and each.details[0] for each in inputs):
            attributes[REFUSAL] = "its weights have blockwise or custom scales, which are not supported"
        # An integer LSTM has tensors that hold nothing but the scales of its gates and of its hidden state.
        last = self._values(table, _INTERMEDIATES, values)[-1:]
        if last and last[0] and (found := last[0].type.quantization):
            attributes |= {"hidden_scale": found.scales[0], "hidden_zero_point": sum(found.zero_points)}
        ends = (tuple(each.name if each else "" for each in side) for side in (inputs, outputs))
        return Node(name, op, next(ends), next(ends), attributes)

    def _options(self, operator: Table) -> dict[str, Any]:
        """One that is newer than our schema is kept by its number, so that a run refuses it."""
        attributes: dict[str, Any] = {}
        for union, field in _UNIONS.items():
            if (table := operator.table(field + 1)) is None:
                continue
            options = options_of(union, operator.number(field, "B"))
            attributes |= filter(lambda pair: pair[1] != (), (self._option(table, each) for each in options))
            known = max((each.slot + 1 for each in options), default=0)
            attributes |= {f"option {number}": "unknown" for number in table.unknown_fields(known)}
        return attributes

    def _option(self, table: Table, option: Option) -> tuple[str, Any]:
        name, slot, code, default, enum = option
        if code == "text":
            return name, table.text(slot)
        if code.startswith("*"):
            return name, table.numbers(slot, code[1:])
        value = table.number(slot, code, default)
        if name.endswith(_SUBGRAPH):
            name = name.removesuffix(_SUBGRAPH)
            body = FunctionRef(self._buffer.item(self._subgraph_names, value, "subgraph"))
            return _BODY_NAMES.get(name, name), body
        if enum == "TensorType":
            return name, tensor_type(value)
        return name, member(enum, value) or value if enum else value
