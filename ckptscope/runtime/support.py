"""The ops of a graph that cannot run, in its subgraphs and functions too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ckptscope.errors import CkptscopeError
from ckptscope.model import AttributeRef, Graph, Node, NodeRole
from ckptscope.model.walk import graphs_within
from ckptscope.runtime.dispatch import CALL, Dispatch

_NEVER_FETCHED = (NodeRole.SAVER, NodeRole.SUMMARY, NodeRole.INPUT_PIPELINE)


class Unsupported(NamedTuple):
    op: str
    reason: str
    nodes: int


def unsupported_ops(top: Graph) -> list[Unsupported]:
    """The commonest first. Nodes that only save, log or read training data are left out."""
    counts: Counter[tuple[str, str]] = Counter()
    with suppress(CkptscopeError):
        for graph in graphs_within(top, top.functions):
            dispatch = Dispatch(top, {**top.opsets, **graph.opsets})
            nodes = (n for n in graph.nodes if graph is not top or top.roles[n.name] not in _NEVER_FETCHED)
            counts.update((node.qualified_op, why) for node in nodes for why in _reasons(dispatch, node))
    return [Unsupported(op, reason, count) for (op, reason), count in counts.most_common()]


def _reasons(dispatch: Dispatch, node: Node) -> Iterator[str]:
    if (op := dispatch.op(node)) is None:
        yield dispatch.why_unsupported(node)
    elif op is not CALL and not op.must_feed and not any(map(_is_open, node.attributes.values())):
        count = max((at for at, name in enumerate(node.inputs, 1) if name), default=0)
        yield from op.bind(node.attributes, count)[1][:1]


def _is_open(value: object) -> bool:
    return isinstance(value, AttributeRef)
