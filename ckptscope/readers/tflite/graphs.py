"""TFLite's subgraphs as graphs. The first is the model's, and the others are its functions."""

from __future__ import annotations

from typing import Any

from ckptscope.dialects.tflite import TFLITE
from ckptscope.model import FunctionRef, Graph, Node
from ckptscope.readers.tflite.flatbuffer import FlatBuffer, Table
from ckptscope.readers.tflite.schema import OPERATOR_NAMES, OPTIONS, SUBGRAPH_OPTIONS
from ckptscope.readers.tflite.values import Value

_INPUTS, _OUTPUTS, _OPERATORS = 1, 2, 3
"""An operator has its inputs and outputs in the same fields as a subgraph."""
_OPCODE, _OPTIONS_TYPE, _OPTIONS = 0, 3, 4
_OLD_CODE, _CUSTOM_CODE, _CODE = 0, 1, 3


def operator_name(table: Table) -> str:
    """The first field for the code was one byte wide; the larger of the two counts."""
    code = max(table.number(_OLD_CODE, "b"), table.number(_CODE, "i"))
    name = OPERATOR_NAMES[code] if 0 <= code < len(OPERATOR_NAMES) else f"BUILTIN_{code}"
    return table.text(_CUSTOM_CODE) or name if name == "CUSTOM" else name


class GraphBuilder:
    def __init__(self, buffer: FlatBuffer, ops: list[str], subgraph_names: list[str]) -> None:
        self._buffer = buffer
        self._ops = ops
        self._subgraph_names = subgraph_names

    def build(self, name: str, subgraph: Table, values: list[Value]) -> Graph:
        nodes = [self._node(at, each, values) for at, each in enumerate(subgraph.tables(_OPERATORS))]
        return Graph(
            TFLITE,
            tuple(nodes),
            name,
            self._names(subgraph, _INPUTS, values),
            self._names(subgraph, _OUTPUTS, values),
            initializers={value.name: value.constant for value in values if value.constant is not None},
            types={value.name: value.type for value in values},
        )

    def _names(self, table: Table, field: int, values: list[Value]) -> tuple[str, ...]:
        numbers = table.numbers(field, "i")
        return tuple("" if n == -1 else self._buffer.item(values, n, "tensor").name for n in numbers)

    def _node(self, position: int, table: Table, values: list[Value]) -> Node:
        op = self._buffer.item(self._ops, table.number(_OPCODE, "I"), "operator")
        inputs, outputs = self._names(table, _INPUTS, values), self._names(table, _OUTPUTS, values)
        attributes = self._options(op, table)
        if outputs and outputs[0] and (found := values[table.numbers(_OUTPUTS, "i")[0]].quantization):
            attributes |= {"output_scale": found.scales, "output_zero_point": found.zero_points}
        return Node(f"{op}_{position}", op, inputs, outputs, attributes)

    def _options(self, op: str, operator: Table) -> dict[str, Any]:
        table = operator.table(_OPTIONS)
        if table is None:
            return {}
        attributes: dict[str, Any] = {
            key: FunctionRef(self._buffer.item(self._subgraph_names, table.number(field, "i"), "subgraph"))
            for field, key in enumerate(SUBGRAPH_OPTIONS.get(op, ()))
        }
        for field, option in enumerate(OPTIONS.get(operator.number(_OPTIONS_TYPE, "B"), ())):
            value = table.number(field, option.code, option.default)
            attributes[option.name] = option.words[value] if 0 <= value < len(option.words) else value
        return attributes
