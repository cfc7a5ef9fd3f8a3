"""What the pane beside a graph's outline shows. Every page is worked out on a thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ckptscope.analysis.graph import Part, Port, likely_outputs, model_inputs
from ckptscope.analysis.graph.nodes import Placed
from ckptscope.analysis.graph.outline import Group, bodies_of, consumers, maker_of, part_of, producers
from ckptscope.analysis.graph.references import stored_tensor
from ckptscope.model import Model, ValueType
from ckptscope.model.nesting import Scope
from ckptscope.render.columns import flowed
from ckptscope.render.graph import titled, type_name
from ckptscope.render.graph_nodes import attribute_text
from ckptscope.render.lines import Line, Styled, bold, dim, indented
from ckptscope.render.numbers import format_shape
from ckptscope.render.text import plural
from ckptscope.tui.widgets.report import Link, Page, link_section

OP_STYLE = "magenta"


def node_page(model: Model, placed: Placed) -> Page:
    top, graph, node = model.require_graph(), placed.scope.graph, placed.node
    part = part_of(graph, node)
    kind: Line = [Styled(node.qualified_op, OP_STYLE), dim("" if part is Part.MODEL else f"  {part}")]
    inputs = [
        value if maker is None else _link(maker, value, maker.scope.graph.type_of(value))
        for value, maker in producers(top, placed)
    ]
    outputs: list[Line] = [["  ", value, _typed(graph.type_of(value))] for value in node.outputs if value]
    bodies = [
        Link([label, dim(f"  {plural(len(body.graph.nodes), 'node')}")], "graph", body)
        for label, body in bodies_of(top, placed)
    ]
    tensor = stored_tensor(model, node.name) if graph is top else None
    attributes: list[Line] = [
        [dim(f"{key}  "), attribute_text(value)] for key, value in node.attributes.items()
    ]
    lines = [
        bold(placed.name),
        kind,
        *([[dim("device  "), node.device]] if node.device else []),
        *link_section("Inputs", inputs),
        *link_section("Outputs", outputs),
        *link_section("Read by", [_link(other, other.node.name) for other in consumers(placed)]),
        *link_section("Runs", bodies),
        *link_section("Stored as", [] if tensor is None else [Link(tensor.name, "variables", tensor)]),
        *link_section("Attributes", list(indented(attributes))),
    ]
    return lambda width: lines


def group_page(model: Model, scope: Scope, group: Group) -> Page:
    """Its ops and, for a whole graph or body, its inputs and outputs."""
    ops = Counter(node.qualified_op for node in group.nodes()).most_common()
    counts: list[Line] = [[op, dim(f" {count:,}")] for op, count in ops]
    ends: list[Line | Link] = []
    if not group.name:
        graph = scope.graph
        if scope.path:
            inputs, outputs = (
                [Port(v, graph.type_of(v)) for v in each] for each in (graph.inputs, graph.outputs)
            )
        else:
            inputs, outputs = model_inputs(graph), likely_outputs(model)
        title = "Outputs" if all(port.is_declared for port in outputs) else "Likely outputs"
        ends = [*link_section("Inputs", _ports(scope, inputs)), *link_section(title, _ports(scope, outputs))]
    heading = [bold(scope.prefix + group.name or "The graph"), dim(f"{plural(group.count, 'node')} listed")]
    return lambda width: [*heading, *ends, "", *titled("Ops", flowed(counts, width - 2))]


def _ports(scope: Scope, ports: Iterable[Port]) -> list[Line | Link]:
    return [
        _link(maker_of(scope, port.name), port.name, port.type)
        if scope.graph.defines(port.name)
        else port.name
        for port in ports
    ]


def _link(placed: Placed, label: str, declared: ValueType | None = None) -> Link:
    part = part_of(placed.scope.graph, placed.node)
    about = (
        _typed(declared)
        if declared and (declared.dtype or declared.container)
        else dim(f"  {placed.node.op}")
    )
    return Link([label if part is Part.MODEL else dim(label), about], "graph", placed)


def _typed(declared: ValueType) -> Styled:
    shape = "" if declared.shape is None else f" {format_shape(declared.shape)}"
    return dim(f"  {type_name(declared) or ''}{shape}")
