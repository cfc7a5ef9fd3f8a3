"""One node, or all nodes of an op, as text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ckptscope.analysis.graph.attributes import MAX_VALUES, small_values, type_name
from ckptscope.analysis.graph.nodes import Neighbour, NodeDetail, Placed
from ckptscope.escaping import text_of
from ckptscope.model import AttributeRef, FunctionRef, Graph, Shape, Tensor, ValueType
from ckptscope.render.graph.overview import port_rows
from ckptscope.render.layout.columns import columns, fields
from ckptscope.render.layout.lines import Line, accent, dim, sections, titled
from ckptscope.render.layout.numbers import format_number, format_shape
from ckptscope.render.layout.text import listed, plural, shorten

_MAX_CHARACTERS = 200


def node_lines(detail: NodeDetail) -> Iterator[Line]:
    node = detail.placed.node
    facts: list[tuple[str, Line]] = [("node", accent(detail.placed.name)), ("op", node.qualified_op)]
    if node.device:
        facts.append(("device", node.device))
    if node.control_inputs:
        facts.append(("waits for", ", ".join(node.control_inputs)))
    return sections(
        fields(facts),
        titled("Inputs", port_rows(detail.inputs)),
        titled("Outputs", port_rows(detail.outputs)),
        titled("Attributes", columns([key, attribute_text(value)] for key, value in node.attributes.items())),
        titled("Before it", _neighbours(detail.before)),
        titled("After it", _neighbours(detail.after)),
        *(titled(f"Values in {body.prefix}", _values(inner)) for body, inner in detail.bodies),
    )


def _neighbours(neighbours: Iterable[Neighbour]) -> Iterator[Line]:
    return columns(([dim(str(other.distance)), other.name, dim(other.op)] for other in neighbours), align=">")


def _values(nodes: Iterable[Placed]) -> Iterator[Line]:
    return columns([name, dim(placed.node.qualified_op)] for placed in nodes for name in placed.outputs)


def op_lines(nodes: Sequence[Placed]) -> Iterator[Line]:
    rows: Iterable[list[Line]] = (
        [accent(placed.name), listed(filter(None, placed.node.inputs), 4), listed(placed.outputs, 4)]
        for placed in nodes
    )
    title = plural(len(nodes), f"{nodes[0].node.qualified_op} node")
    yield from titled(title, columns(rows, header=("node", "inputs", "outputs")))


def attribute_text(value: Any) -> str:
    match value:
        case tuple():
            rest = f", ... {len(value):,} in all" if len(value) > MAX_VALUES else ""
            return f"[{', '.join(map(attribute_text, value[:MAX_VALUES]))}{rest}]"
        case Tensor():
            values = small_values(value)
            shown = "" if values is None else f" = {attribute_text(values)}"
            return f"{value.dtype} {format_shape(value.shape)}{shown}"
        case Shape():
            return format_shape(value.dims)
        case bytes():
            return attribute_text(text_of(value))
        case str():
            return f'"{shorten(value, _MAX_CHARACTERS)}"'
        case float():
            return format_number(value, 7)
        case Graph():
            return f"a graph of {plural(len(value.nodes), 'node')}"
        case ValueType():
            return f"{type_name(value) or '?'} {format_shape(value.shape)}"
        case FunctionRef():
            return f"the function {value.name}"
        case AttributeRef():
            return f"the caller's {value.name}"
    return str(value)
