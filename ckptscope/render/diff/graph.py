"""The nodes and attributes that differ between two graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ckptscope.analysis.diff.graphs import AttributeChange, GraphDiff, NodeChange, all_inputs
from ckptscope.model import Node, NodeRole
from ckptscope.render.graph.nodes import attribute_text
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, accent, dim, indented, sections, titled
from ckptscope.render.layout.text import listed, plural

_MAX_NODES = 30
"""In each list. The JSON has them all."""


def graph_phrase(graph: GraphDiff) -> str:
    count = len(graph.changed) + len(graph.only_a) + len(graph.only_b)
    if count == len(graph.changed) == 1 and not graph.declarations:
        (change,) = graph.changed
        return f"the node {change.a.name} has changed {listed(row[0] for row in _differences(change))}"
    places = [*([plural(count, "node")] if count else []), *(change.name for change in graph.declarations)]
    return f"the graphs differ in {listed(places, 3)}"


def graph_diff_lines(graph: GraphDiff) -> Iterator[Line]:
    opsets = [
        f"Opset {change.name} is {change.a or 'absent'} in A and {change.b or 'absent'} in B."
        for change in graph.opsets
    ]
    return sections(
        titled("Changed nodes", _changed_lines(graph.changed)),
        titled("Other changes to the graph", _arrows(map(_as_texts, graph.declarations))),
        titled("Nodes only in A", _node_list(graph.only_a)),
        titled("Nodes only in B", _node_list(graph.only_b)),
        opsets,
    )


def _changed_lines(changes: Sequence[NodeChange]) -> Iterator[Line]:
    """Beside changes to the model itself, those to its initializers, gradients and so on are only counted."""
    shown = ([change for change in changes if change.role is NodeRole.MODEL] or changes)[:_MAX_NODES]
    for change in shown:
        other = "" if change.a.name == change.b.name else f", {change.b.name} in B"
        yield [accent(change.a.name), dim(f"  {change.a.op}{other}")]
        yield from indented(_arrows(_differences(change)))
    if rest := Counter(change.role for change in changes) - Counter(change.role for change in shown):
        counts = ", ".join(plural(count, f"more {role} node") for role, count in rest.items())
        yield dim(f"and {counts}, which --json lists")


def _arrows(differences: Iterable[tuple[str, str, str]]) -> Iterator[Line]:
    return columns([what, [ours, dim(" → "), theirs]] for what, ours, theirs in differences)


def _differences(change: NodeChange) -> Iterator[tuple[str, str, str]]:
    if change.a.qualified_op != change.b.qualified_op:
        yield "op", change.a.qualified_op, change.b.qualified_op
    if change.is_rewired:
        yield "inputs", listed(all_inputs(change.a)), listed(all_inputs(change.b))
    yield from map(_as_texts, change.attributes)


def _as_texts(change: AttributeChange) -> tuple[str, str, str]:
    ours, theirs = optional_text(change.a), optional_text(change.b)
    return change.name, ours, "other values" if ours == theirs else theirs


def optional_text(attribute: Any) -> str:
    return "-" if attribute is None else attribute_text(attribute)


def _node_list(nodes: Sequence[Node]) -> Iterator[Line]:
    if len(nodes) <= _MAX_NODES:
        yield from columns([dim(node.qualified_op), accent(node.name)] for node in nodes)
        return
    scopes = Counter("".join(node.name.lstrip("/").partition("/")[:2]) for node in nodes)
    largest = scopes.most_common(_MAX_NODES)
    yield from columns([accent(name), dim(plural(count, "node"))] for name, count in largest)
    if len(scopes) > _MAX_NODES:
        yield dim(f"and {len(scopes) - _MAX_NODES:,} more, which --json lists")
