"""A comparison of two runs, laid on the layers of the first model."""

from __future__ import annotations

from typing import NamedTuple

from ckptscope.analysis.diff.run.layer_errors import LayerError
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.report import RunDiff
from ckptscope.analysis.graph.layers.flow import Flow
from ckptscope.model.walk import breadth_first


class ByLayer(NamedTuple):
    diff: RunDiff
    errors: dict[int, list[LayerError]]
    """By the layer's place in the flow, in the order of the run."""
    first: int | None
    """Where the models first differ or, if one is quantized, lose the most."""
    costliest: int | None
    """Also where they are close enough."""


def by_layer(diff: RunDiff, flow: Flow) -> ByLayer:
    def place(activation: Activation) -> int | None:
        """A value that was only moved belongs to the layer before it."""
        places = (flow.place_of(each.name) for each in breadth_first([activation], own_parents))
        return next((each for each in places if each is not None), None)

    def own_parents(activation: Activation) -> tuple[Activation, ...]:
        return activation.parents if flow.place_of(activation.name) is None else ()

    errors: dict[int, list[LayerError]] = {}
    for each in (diff.figures.layers if diff.figures else None) or ():
        if (at := place(each.at.a)) is not None:
            errors.setdefault(at, []).append(each)
    worst = diff.figures.costliest if diff.figures and diff.figures.bounds.are_given else ()
    first = place(diff.divergence.node_a) if diff.divergence else None
    return ByLayer(diff, errors, first, place(worst[0].at.a) if worst else None)
