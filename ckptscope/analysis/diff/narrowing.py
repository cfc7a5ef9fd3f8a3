"""Whether quantization, float16 or folded batch norms explain how two graphs of one format differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from typing import NamedTuple

from ckptscope.model import Family, Graph, Kind, Model, Node
from ckptscope.model.nesting import scopes

_PLUMBING = (
    *(Family.CONSTANT, Family.IDENTITY, Family.CAST, Family.DEQUANTIZE, Family.QUANTIZE, Family.SHAPE),
    *(Family.RESHAPE, Family.TRANSPOSE, Family.SLICE, Family.CONCAT, Family.LOOKUP),
    *(Family.FILL, Family.REPEAT),
)
"""Quantizers add these, or fold them away."""
_ADDED = (Family.MULTIPLY, Family.ADD)
"""An integer product is scaled, and given its bias, by further nodes."""


class _Step(NamedTuple):
    op: str
    family: Family
    settings: str


class Rest(NamedTuple):
    """The ops that narrowing does not account for."""

    only_a: list[str]
    only_b: list[str]
    is_fused: bool
    """Whether some are a runtime's own, and may stand for the others."""


def unexplained_ops(a: Model, b: Model, folded: Collection[Node]) -> Rest | None:
    """None unless one is the narrower or has norms `folded`. Ops and settings are compared, not wiring."""
    ours, theirs = _precisions(a), _precisions(b)
    if a.graph is None or b.graph is None or (ours == theirs and not folded):
        return None
    dialect = a.graph.dialect

    def rest(own: Counter[_Step], other: Counter[_Step], model: Model, partner: Model) -> list[str]:
        """The range of a quantized activation clips it, so a ReLU is left out."""
        return [
            step.op
            for step in (own - other).elements()
            if not (model.quantized and step.family in _ADDED)
            if not (partner.quantized and step.family is Family.ACTIVATION and dialect.only_clips(step.op))
        ]

    steps_a, steps_b = _steps(a.graph, folded), _steps(b.graph, folded)
    only_a, only_b = rest(steps_a, steps_b, a, b), rest(steps_b, steps_a, b, a)
    return Rest(only_a, only_b, any("." in op for op in (*only_a, *only_b)))


def is_rewritten(a: Model, b: Model) -> bool:
    """Whether two graphs of one format and precision come from different exporters or optimizers."""
    if a.graph is None or b.graph is None or a.variables or a.graph.dialect.keeps_layers:
        return False

    def marks(model: Model, graph: Graph) -> Hashable:
        has_constants = any(graph.family(node) is Family.CONSTANT for node in graph.nodes)
        return (model.producer or "").partition(" ")[0], has_constants, frozenset(graph.opsets)

    return marks(a, a.graph) != marks(b, b.graph) and _precisions(a) == _precisions(b)


def _precisions(model: Model) -> Counter[str]:
    floats = (
        each.dtype.name for each in model.weights.values() if each.dtype.kind is Kind.FLOAT and each.size > 1
    )
    return Counter({*floats, *(weight.scheme for weight in model.quantized.values())})


def _steps(top: Graph, folded: Collection[Node]) -> Counter[_Step]:
    steps, gone = Counter[_Step](), {*map(id, folded)}
    for graph in dict.fromkeys(scope.graph for scope in scopes(top)):
        for node in (graph.dialect.unquantized(node) for node in graph.nodes if id(node) not in gone):
            if (family := graph.family(node)) not in _PLUMBING:
                plain = {k: v for k, v in node.attributes.items() if isinstance(v, int | float | str | tuple)}
                steps[_Step(node.qualified_op, family, repr(sorted(plain.items())))] += 1
    return steps
