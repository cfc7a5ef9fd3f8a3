"""Differences that may be no fault, as a converter could have made them in a way that is not followed."""

from __future__ import annotations

from collections.abc import Sequence

from ckptscope.analysis.diff.pairs import Pair, Status
from ckptscope.analysis.diff.unpaired import Unpaired
from ckptscope.analysis.pairing.axes import squeezed
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family, Tensor

_ELEMENTWISE = (Family.ADD, Family.MULTIPLY, Family.SELECT)
_PLAINLY_ALIKE = 0.9
"""The cosine above which a weight is its partner with an error in it, and no other form of it."""


def excused_differences(
    a: Weights, b: Weights, pairs: Sequence[Pair], alone: Sequence[Unpaired]
) -> dict[Tensor, str]:
    """Each with the reason."""
    changed = [
        pair for pair in pairs if not (pair.faithful or pair.error or pair.status is Status.NON_FINITE)
    ]
    schemes = {weight.scheme.partition(",")[0] for side in (a, b) for weight in side.model.quantized.values()}
    is_one_quantized = bool(a.model.quantized) != bool(b.model.quantized)
    if "AWQ" in schemes and is_one_quantized and any(pair.a.tensor.ndim == 1 for pair in changed):
        reason = "AWQ moves factors between layers and their norms, which is not undone here"
        return {pair.a.tensor: reason for pair in changed if pair.status is Status.CHANGED}
    far = [pair for pair in changed if not (pair.distance and (pair.distance.cosine or 0) > _PLAINLY_ALIKE)]
    unmatched = [item.entry for item in alone if item.matters]
    if doubt := a.doubt or b.doubt or a.gave_up or b.gave_up:
        return {entry.tensor: doubt for entry in (*(pair.a for pair in far), *unmatched)}
    if not a.is_converted:
        return {}
    uses = {
        entry.tensor: use
        for entry in (*unmatched, *(entry for pair in far for entry in (pair.a, pair.b)))
        for side in (a, b)
        if not side.names_layers and side.entries.get(entry.tensor.name) is entry
        if (use := side.use(entry.tensor.name))
    }
    factors = {squeezed(tensor.shape) for tensor, use in uses.items() if use.facts.family is Family.MULTIPLY}
    kernels = [pair.a.tensor.shape for pair in changed if len(squeezed(pair.a.tensor.shape)) > 1]
    if not (a.names_layers or b.names_layers) and any((n,) in factors for shape in kernels for n in shape):
        reason = "one export may have folded a factor that the other keeps; compare each with their source"
        return {entry.tensor: reason for entry in (*(pair.a for pair in changed), *unmatched)}
    tables = [entry.tensor for entry in unmatched if len(squeezed(entry.tensor.shape)) > 1]
    if len(tables) == len(unmatched) and all(
        t in uses and uses[t].facts.family in _ELEMENTWISE for t in tables
    ):
        return dict.fromkeys(tables, "only the export has it, and it may be a table that the source computes")
    return {}
