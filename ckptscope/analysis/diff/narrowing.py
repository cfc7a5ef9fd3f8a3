"""Whether quantization, or a conversion to float16, explains how two graphs of one format differ."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ckptscope.model import Family, Graph, Kind, Model
from ckptscope.model.nesting import scopes

_PLUMBING = (
    *(Family.CONSTANT, Family.IDENTITY, Family.CAST, Family.DEQUANTIZE, Family.QUANTIZE, Family.SHAPE),
    *(
        Family.RESHAPE,
        Family.TRANSPOSE,
        Family.SLICE,
        Family.CONCAT,
        Family.LOOKUP,
        Family.FILL,
        Family.REPEAT,
    ),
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


def unexplained_ops(a: Model, b: Model) -> Rest | None:
    """None unless one is the narrower. Their ops and settings are compared, but not how they are wired."""
    ours, theirs = _precisions(a), _precisions(b)
    if a.graph is None or b.graph is None or ours == theirs:
        return None
    steps = [_steps(a.graph), _steps(b.graph)]
    left = []
    for own, other, is_quantized, is_other_quantized in (
        (*steps, a.quantized, b.quantized),
        (*steps[::-1], b.quantized, a.quantized),
    ):
        rest = (step for step in (own - other).elements() if not (is_quantized and step.family in _ADDED))
        # The range of a quantized activation clips it, so a ReLU is left out.
        left.append(
            [
                step.op
                for step in rest
                if not (
                    is_other_quantized
                    and step.family is Family.ACTIVATION
                    and a.graph.dialect.only_clips(step.op)
                )
            ]
        )
    return Rest(left[0], left[1], any("." in op for ops in left for op in ops))


def _precisions(model: Model) -> Counter[str]:
    floats = (
        each.dtype.name for each in model.weights.values() if each.dtype.kind is Kind.FLOAT and each.size > 1
    )
    return Counter({*floats, *(weight.scheme for weight in model.quantized.values())})


def _steps(top: Graph) -> Counter[_Step]:
    steps: Counter[_Step] = Counter()
    for graph in dict.fromkeys(scope.graph for scope in scopes(top)):
        for node in map(graph.dialect.unquantized, graph.nodes):
            if (family := graph.family(node)) not in _PLUMBING:
                plain = {k: v for k, v in node.attributes.items() if isinstance(v, int | float | str | tuple)}
                steps[_Step(node.qualified_op, family, repr(sorted(plain.items())))] += 1
    return steps
