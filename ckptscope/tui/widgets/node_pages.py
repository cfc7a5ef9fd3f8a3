"""What the pane beside a graph's outline shows. Every page is worked out on a thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptscope.analysis.graph.attributes import type_name
from ckptscope.analysis.graph.nodes import Placed
from ckptscope.analysis.graph.outline import Group, bodies_of, consumers, producer_of, producers, role_of
from ckptscope.analysis.graph.ports import Port, likely_outputs, model_inputs
from ckptscope.model import Model, NodeRole, ValueType
from ckptscope.model.nesting import Scope
from ckptscope.render.graph.marks import OP_STYLE
from ckptscope.render.graph.nodes import attribute_text
from ckptscope.render.layout.columns import flowed
from ckptscope.render.layout.lines import Line, Piece, Styled, bold, dim, indented, line_width
from ckptscope.render.layout.numbers import format_shape
from ckptscope.render.layout.rows import abridged
from ckptscope.render.layout.text import plural
from ckptscope.tui.widgets.report import Link, Page, link_section


class _Reference(NamedTuple):
    """A name, a few words on it, and the place that it leads to, if any."""

    name: str
    about: str
    place: Placed | Scope | None = None
    is_minor: bool = False


def node_page(model: Model, placed: Placed) -> Page:
    top, graph, node = model.require_graph(), placed.scope.graph, placed.node
    role = role_of(graph, node)
    heading: list[Line] = [
        bold(placed.name),
        [Styled(node.qualified_op, OP_STYLE), dim("" if role is NodeRole.MODEL else f"  {role}")],
    ]
    if node.device:
        heading.append([dim("on "), node.device])
    references = {
        "Runs": [
            _Reference(label, plural(len(body.graph.nodes), "node"), body)
            for label, body in bodies_of(top, placed)
        ],
        "Inputs": [_value(value, producer) for value, producer in producers(placed)],
        "Outputs": [_Reference(value, _type_text(graph.type_of(value))) for value in node.outputs if value],
        "Read by": [_node(other.node.name, other.node.op, other) for other in consumers(placed)],
    }
    tensor = model.stored_tensor(node.name) if graph is top else None
    attributes: list[Line] = [
        [dim(f"{key}  "), attribute_text(value)] for key, value in node.attributes.items()
    ]
    rest = [
        *link_section("Stored as", [] if tensor is None else [Link(tensor.name, "variables", tensor)]),
        *link_section("Attributes", list(indented(attributes))),
    ]
    return lambda width: [*heading, *_sections(references, width), *rest]


def group_page(model: Model, scope: Scope, group: Group) -> Page:
    """Its ops and, for a whole graph or body, its inputs and outputs."""
    ops = Counter(node.qualified_op for node in group.nodes()).most_common()
    counts: list[Line] = [[op, dim(f" {count:,}")] for op, count in ops]
    ends = {} if group.name else _ports(model, scope)
    listed = plural(group.count - group.given, "node") + " listed"
    if not group.name:
        listed += (
            f", of its {len(scope.graph.nodes):,}"
            + f"; {group.given:,} inputs and initializers" * bool(group.given)
        )
    heading = [bold(scope.prefix + group.name or "The graph"), dim(listed)]
    return lambda width: [
        *heading,
        *_sections(ends, width),
        *link_section("Ops", list(indented(flowed(counts, width - 2)))),
    ]


def _ports(model: Model, scope: Scope) -> dict[str, list[_Reference]]:
    graph = scope.graph
    if scope.path:
        inputs, outputs = (
            [Port(v, graph.type_of(v)) for v in each] for each in (graph.inputs, graph.outputs)
        )
    else:
        inputs, outputs = model_inputs(graph), likely_outputs(model)

    def reference(port: Port) -> _Reference:
        producer = producer_of(scope, port.name) if graph.defines(port.name) else None
        return _Reference(port.name, _type_text(port.type), producer)

    title = "Outputs" if all(port.is_declared for port in outputs) else "Likely outputs"
    return {"Inputs": list(map(reference, inputs)), title: list(map(reference, outputs))}


def _value(value: str, producer: Placed | None) -> _Reference:
    if producer is None:
        return _Reference(value, "made by no node")
    return _node(value, _type_text(producer.scope.graph.type_of(value)) or producer.node.op, producer)


def _node(name: str, about: str, placed: Placed) -> _Reference:
    return _Reference(name, about, placed, role_of(placed.scope.graph, placed.node) is not NodeRole.MODEL)


def _type_text(declared: ValueType) -> str:
    shape = None if declared.shape is None else format_shape(declared.shape)
    return " ".join(filter(None, (type_name(declared), shape)))


def _sections(references: dict[str, list[_Reference]], width: int) -> Iterator[Line | Link]:
    for title, each in references.items():
        yield from link_section(title, list(_lines(each, width - 2)))


def _lines(references: Iterable[_Reference], width: int) -> Iterator[Line | Link]:
    """What is said of a name goes under it where both do not fit on a line."""
    for name, about, place, is_minor in references:
        fits = line_width(name) + 2 + line_width(about) <= width
        shown = abridged(name, width)
        line: list[Piece] = [dim(shown) if is_minor else shown, dim(f"  {about}" if fits else "")]
        yield ["  ", *line] if place is None else Link(line, "nodes", place)
        if about and not (fits or is_minor):
            yield dim(f"    {about}")
