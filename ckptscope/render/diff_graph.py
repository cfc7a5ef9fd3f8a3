"""The nodes and attributes that differ between two graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ckptscope.analysis.diff.graphs import AttributeChange, GraphDiff, NodeChange
from ckptscope.model import Node
from ckptscope.render.columns import columns
from ckptscope.render.graph_nodes import attribute_json, attribute_text
from ckptscope.render.lines import Line, accent, bold, dim, indented, sections
from ckptscope.render.text import listed, plural

_MOST_NODES = 30
"""In each list. The JSON has them all."""


def graph_phrase(graph: GraphDiff) -> str:
    if len(graph.changed) == 1 and not (graph.only_a or graph.only_b):
        (change,) = graph.changed
        return f"the node {change.a.name} has changed {listed(row[0] for row in _differences(change))}"
    counts = {"changed": len(graph.changed), "only in A": len(graph.only_a), "only in B": len(graph.only_b)}
    return "the graphs have " + ", ".join(f"{plural(n, 'node')} {how}" for how, n in counts.items() if n)


def graph_diff_lines(graph: GraphDiff) -> Iterator[Line]:
    opsets = [
        f"Opset {change.name} is {change.a or 'absent'} in A and {change.b or 'absent'} in B."
        for change in graph.opsets
    ]
    return sections(
        _changed_lines(graph.changed), _node_list("A", graph.only_a), _node_list("B", graph.only_b), opsets
    )


def _changed_lines(changes: Sequence[NodeChange]) -> Iterator[Line]:
    if not changes:
        return
    yield bold("Changed nodes")
    rows: list[list[Line]] = []
    for change in changes[:_MOST_NODES]:
        name: Line = [accent(change.a.name), "" if change.a.name == change.b.name else f" ({change.b.name})"]
        for at, (what, ours, theirs) in enumerate(_differences(change)):
            rows.append(["" if at else name, "" if at else dim(change.a.op), what, ours, theirs])
    yield from indented(columns(rows, header=["node", "op", "what", "A", "B"]))
    if len(changes) > _MOST_NODES:
        yield dim(f"  and {len(changes) - _MOST_NODES:,} more, which --json lists")


def _differences(change: NodeChange) -> Iterator[tuple[str, str, str]]:
    if change.a.qualified_op != change.b.qualified_op:
        yield "op", change.a.qualified_op, change.b.qualified_op
    if change.is_rewired:
        yield "inputs", listed(change.a.inputs), listed(change.b.inputs)
    for name, ours, theirs in change.attributes:
        yield name, optional_text(ours), optional_text(theirs)


def optional_text(attribute: Any) -> str:
    return "-" if attribute is None else attribute_text(attribute)


def _node_list(label: str, nodes: Sequence[Node]) -> Iterator[Line]:
    if not nodes:
        return
    yield bold(f"Nodes only in {label}")
    if len(nodes) <= _MOST_NODES:
        yield from indented(columns([accent(node.name), dim(node.qualified_op)] for node in nodes))
        return
    scopes = Counter("".join(node.name.lstrip("/").partition("/")[:2]) for node in nodes)
    yield from indented(
        columns([accent(name), dim(plural(count, "node"))] for name, count in scopes.most_common(_MOST_NODES))
    )
    if len(scopes) > _MOST_NODES:
        yield dim(f"  and {len(scopes) - _MOST_NODES:,} more, which --json lists")


def graph_diff_json(graph: GraphDiff) -> dict[str, Any]:
    return {
        "changed": [
            {
                "a": change.a.name,
                "b": change.b.name,
                "ops": [change.a.op, change.b.op],
                "inputs": [change.a.inputs, change.b.inputs] if change.is_rewired else None,
                "attributes": _changes_json(change.attributes),
            }
            for change in graph.changed
        ],
        "only_a": [node.name for node in graph.only_a],
        "only_b": [node.name for node in graph.only_b],
        "opsets": _changes_json(graph.opsets),
    }


def _changes_json(changes: Sequence[AttributeChange]) -> dict[str, Any]:
    return {name: [attribute_json(ours), attribute_json(theirs)] for name, ours, theirs in changes}
