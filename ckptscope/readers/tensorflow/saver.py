"""Which stored tensor a graph's saver restores into each variable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptscope.model import Family, FunctionRef, Graph, Node
from ckptscope.model.nesting import Scope
from ckptscope.model.walk import breadth_first, origin
from ckptscope.readers.tensorflow.graph_def import META_GRAPH, node_name
from ckptscope.readers.tensorflow.schema import text
from ckptscope.readers.tensorflow.tensor_proto import strings_of

FORWARDING = (Family.IDENTITY, Family.SWITCH, Family.ENTER)
"""They hand on a variable itself, and not its values."""
_RESTORE_OPS = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
_RESTORING_ARITY = {Family.ASSIGN: 2, Family.TABLE_FILL: 3}
"""These take a variable and its values, or a table, its keys and its values."""


class Part(NamedTuple):
    """A box in a stored tensor."""

    full_shape: tuple[int, ...]
    offsets: tuple[int, ...]
    shape: tuple[int, ...]


class Stored(NamedTuple):
    """Where a variable's values, or a table's keys, are in a checkpoint."""

    key: str
    part: Part | None = None
    is_reshaped: bool = False
    values_key: str | None = None
    """Where a table's values are."""


def savers(graph: Graph) -> list[dict[str, Stored]]:
    """For the file's own saver, or else for each saver in the graph: what it restores, by node."""
    declared = graph.by_name.get(node_name(text(graph.details[META_GRAPH].saver_def.restore_op_name)))
    groups = (
        [declared] if declared else [n for n in graph.nodes if n.op == "NoOp" and "restore_all" in n.name]
    )
    found = [dict(_restored(graph, _members(graph, group))) for group in groups]
    # A saver whose ops are of unknown kinds says nothing.
    return [saver for saver in found if saver]


def _trace(graph: Graph, value: str, through: Sequence[Family] = FORWARDING) -> str:
    return origin(Scope(graph), value, through).local_name


def variable_behind(graph: Graph, value: str, through: Sequence[Family] = FORWARDING) -> str | None:
    """The name of the variable's node that `value` stands for."""
    node = graph.producers.get(_trace(graph, value, through))
    return node.name if node and graph.family(node) is Family.VARIABLE else None


def _members(graph: Graph, group: Node) -> Iterator[Node]:
    """The nodes that a group of nested NoOps waits for."""
    nodes, grouping = graph.by_name, ("NoOp", "Identity")

    def inside(name: str) -> list[str]:
        return [each.name for each in graph.predecessors(nodes[name])] if nodes[name].op in grouping else []

    return (nodes[name] for name in breadth_first([group.name], inside) if nodes[name].op not in grouping)


def _restored(top: Graph, members: Iterable[Node]) -> Iterator[tuple[str, Stored]]:
    """TensorFlow 2 restores inside a function, which takes the variables' handles as its arguments."""
    handles = {f"{n.name}:0": n.name for n in top.nodes if top.family(n) in (Family.VARIABLE, Family.TABLE)}
    pending: list[tuple[Graph, Iterable[Node], Mapping[str, str]]] = [(top, members, handles)]
    entered = set()
    for graph, nodes, variables in pending:
        restores = _Restores(graph)
        for node in nodes:
            if len(node.inputs) == _RESTORING_ARITY.get(graph.family(node)):
                variable = variables.get(_trace(graph, node.inputs[0]))
                if variable and (stored := restores.behind(*node.inputs[1:])):
                    yield variable, stored
            elif (name := called_function(node)) not in entered and ("", name, "") in top.functions:
                entered.add(name)
                body = top.functions["", name, ""].body
                given = (_trace(graph, value) for value in node.inputs)
                passed = {a: variables[v] for a, v in zip(body.inputs, given, strict=False) if v in variables}
                pending.append((body, body.nodes, passed))


def called_function(node: Node) -> str:
    """The function that a node calls; for a node that calls none, its op."""
    callee = node.attributes.get("f") if node.op.endswith("PartitionedCall") else None
    return callee.name if isinstance(callee, FunctionRef) else node.op


class _Restores:
    """A restore op's inputs are the file, the keys, and for each key the part that is wanted."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._strings: dict[str, list[bytes]] = {}

    def behind(self, value: str, table_values: str | None = None) -> Stored | None:
        stored = self._behind(value)
        if stored is None or table_values is None:
            return stored
        values = self._behind(table_values)
        return values and stored._replace(values_key=values.key)

    def _behind(self, value: str) -> Stored | None:
        restored = _trace(self._graph, value, (Family.IDENTITY, Family.RESHAPE))
        node = self._graph.producers.get(restored)
        if node is None or node.op not in _RESTORE_OPS or len(node.inputs) < 2:
            return None
        at = int(restored.rpartition(":")[2])
        keys = self._constant(node.inputs[1])
        parts = self._constant(node.inputs[2]) if len(node.inputs) > 2 else []
        if at >= len(keys):
            return None
        is_reshaped = _trace(self._graph, value) != restored
        try:
            return Stored(text(keys[at]), _parse_part(parts[at]) if at < len(parts) else None, is_reshaped)
        except ValueError:
            return None

    def _constant(self, value: str) -> list[bytes]:
        if value not in self._strings:
            tensor = self._graph.constant(_trace(self._graph, value))
            self._strings[value] = (strings_of(tensor) if tensor else None) or []
        return self._strings[value]


def _parse_part(spec: bytes) -> Part | None:
    """`10 4 5,3:-` is 3 rows from row 5, and all columns, of a 10 by 4 tensor. Nothing means the whole."""
    if not spec.strip():
        return None
    *dims, box = spec.split()
    full_shape = tuple(map(int, dims))
    offsets, shape = [], []
    for size, extent in zip(full_shape, box.split(b":"), strict=True):
        start, length = (0, size) if extent == b"-" else map(int, extent.split(b","))
        offsets.append(start)
        shape.append(length)
    return Part(full_shape, tuple(offsets), tuple(shape))
