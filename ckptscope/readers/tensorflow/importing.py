"""What would make TensorFlow refuse to import a graph."""

from __future__ import annotations

import re

from ckptscope.errors import quote_names
from ckptscope.model import Graph, Problem
from ckptscope.readers.tensorflow.op_signatures import OpSignatures

_TAKES_REFERENCE = re.compile(
    r"Assign(Add|Sub)?|Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|(Sparse)?Apply[A-Z]\w+|CountUpTo"
    r"|IsVariableInitialized|Ref(Switch|Enter|Identity)"
)
_TAKES_RESOURCE = re.compile(r"(Read|Assign(Add|Sub)?)VariableOp|VarIsInitializedOp|Resource[A-Z]\w+")
_GIVE_VALUES = ("Const", "Identity", "Switch", "Enter", "Merge", "Placeholder")


def objections(graph: Graph, path: str) -> list[Problem]:
    problems = []
    if stranded := [
        node for node in graph.nodes if node.inputs and _lacks_variable(graph, node.op, node.inputs[0])
    ]:
        first, more = stranded[0], f"; so do {len(stranded) - 1:,} more" if stranded[1:] else ""
        message = f"the {first.op} node {first.name!r} needs a variable, not {first.inputs[0]!r}{more}"
        hint = "It was frozen with its training updates. Build it for inference, and freeze it again."
        problems.append(Problem("invalid-graph", f"{path}: TensorFlow cannot import it: {message}", hint))
    known, bodies = OpSignatures(()), [graph, *(each.body for each in graph.functions.values())]
    ops = {node.op for body in bodies for node in body.nodes if node.function_key not in graph.functions}
    if custom := sorted(op for op in ops if known[op] is None):
        message = f"{path}: its ops {quote_names(custom)} load only with their own library"
        problems.append(Problem("unchecked-graph", message))
    return problems


def _lacks_variable(graph: Graph, op: str, value: str) -> bool:
    if (source := graph.producers.get(value)) is None or source.op not in _GIVE_VALUES:
        return False
    if _TAKES_RESOURCE.fullmatch(op):
        return (dtype := graph.type_of(value).dtype) is not None and dtype.name != "resource"
    return _TAKES_REFERENCE.fullmatch(op) is not None
