"""One graph from a file's subgraphs: those of its signatures side by side, and the others as functions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ckptscope.model import Family, Function, FunctionRef, Graph, Node
from ckptscope.model.walk import breadth_first
from ckptscope.readers.tflite.values import Value

_WRITES = (Family.ASSIGN, Family.UPDATE, Family.TABLE_FILL, Family.TABLE_UPDATE)
_READS = (Family.READ, Family.TABLE_LOOKUP)


def joined(graphs: Sequence[Graph], entries: Collection[int], numbered: Sequence[Value]) -> Graph:
    """`entries` are the subgraphs that signatures name, and `numbered` the first one's tensors."""
    callers: dict[str, list[str]] = {}
    for graph in graphs:
        for name in (name for node in graph.nodes for name in _bodies(node)):
            callers.setdefault(name, []).append(graph.name)
    direct = (graph.name for graph in graphs if any(graph.family(node) in _WRITES for node in graph.nodes))
    writing = breadth_first(direct, lambda name: callers.get(name, ()))
    parts = [graphs[0], *(graph for at, graph in enumerate(graphs) if at and at in entries)]
    functions = [
        Function(graph.name, replace(graph, nodes=nodes), control_outputs=_writers(graph, writing))
        for graph in graphs[1:]
        if graph.name in callers or graph not in parts
        for nodes in [tuple(_ordered(graph, writing, ""))]
    ]
    return replace(
        graphs[0],
        nodes=tuple(n for at, g in enumerate(parts) for n in _ordered(g, writing, f"{g.name}/" * bool(at))),
        inputs=tuple(value for graph in parts for value in graph.inputs),
        initializers={name: tensor for graph in parts for name, tensor in graph.initializers.items()},
        types={name: stated for graph in parts for name, stated in graph.types.items()},
        functions={function.key: function for function in functions},
        aliases={f"#{at}": value.name for at, value in enumerate(numbered)},
    )


def _bodies(node: Node) -> list[str]:
    return [each.name for each in node.attributes.values() if isinstance(each, FunctionRef)]


def _writers(graph: Graph, writing: Collection[str]) -> tuple[str, ...]:
    if graph.name not in writing:
        return ()
    return tuple(
        node.name
        for node in graph.nodes
        if graph.family(node) in _WRITES or any(name in writing for name in _bodies(node))
    )


def _ordered(graph: Graph, writing: Collection[str], prefix: str) -> Iterator[Node]:
    """TFLite runs every op in turn. Here one that uses a variable or a table waits for its last change."""
    writers = {*_writers(graph, writing)}
    last: dict[object, str] = {}
    for node in graph.nodes:
        waits: tuple[str, ...] = ()
        if writers and (node.name in writers or graph.family(node) in _READS or _bodies(node)):
            handle = None if _bodies(node) or not node.inputs else graph.producers.get(node.inputs[0])
            resource = handle and repr(handle.attributes)  # None may be any.
            waits = tuple(name for key, name in last.items() if resource is None or key in (None, resource))
            if node.name in writers:
                last = {**last, resource: prefix + node.name} if resource else {None: prefix + node.name}
        yield node._replace(name=prefix + node.name, control_inputs=waits) if prefix or waits else node
