"""Which op runs each node of one graph, or why none does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from ckptscope.dialects.onnx import ONNX
from ckptscope.model import Family, Graph, Node, Tensor
from ckptscope.runtime.arrays import Value
from ckptscope.runtime.refusal import UnsupportedNodeReached
from ckptscope.runtime.registry import NEWEST_OPSETS, Op, find_op

_NEWEST = 1 << 62


def _call(ctx: Any, *arguments: Value, body: Any, **attributes: Any) -> tuple[Value, ...]:
    return body(*arguments)


def _load(ctx: Any, *, tensor: Tensor) -> Value:
    return ctx.constant(tensor)


def _stop(ctx: Any, *arguments: Value, **attributes: Any) -> NoReturn:
    raise UnsupportedNodeReached(f"{ctx.node.name!r} cannot run")


CALL = Op(_call, Family.CALL, passes_inputs_through=True)
"""For a node whose op is one of the model's functions."""
LOAD = Op(_load, passes_inputs_through=True)
"""For an initializer."""
STOP = Op(_stop, passes_inputs_through=True)
"""For a node that cannot run."""


class Dispatch:
    def __init__(self, top: Graph, opsets: Mapping[str, int]) -> None:
        self._top = top
        self._opsets = opsets
        self._ops: dict[tuple[str, str, str], Op | None] = {}

    def op(self, node: Node) -> Op | None:
        key = node.function_key
        if key not in self._ops:
            self._ops[key] = CALL if key in self._top.functions else self._find(node)
        return self._ops[key]

    def _find(self, node: Node) -> Op | None:
        dialect, domain, name = self._top.dialect.implementation(node)
        if dialect is not self._top.dialect:
            return find_op(dialect, domain, name, _NEWEST)
        # onnxruntime takes a domain that a model does not import at its newest version.
        newest = NEWEST_OPSETS.get(domain, _NEWEST) if dialect is ONNX else _NEWEST
        opset = self._opsets.get(domain, newest if domain else 0)
        return None if opset > newest else find_op(dialect, domain, name, opset)

    def must_feed(self, node: Node) -> bool:
        op = self.op(node)
        return op is not None and op.must_feed

    def why_unsupported(self, node: Node) -> str:
        if find_op(*self._top.dialect.implementation(node), _NEWEST) is None:
            return self._top.dialect.why_not_run(node) or "this op is not supported"
        if node.domain not in self._opsets:
            return "the model states no opset for its domain"
        return f"this op is not supported at opset {self._opsets[node.domain]}"
