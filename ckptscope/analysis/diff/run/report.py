"""The report of a comparison of two runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.analysis.diff.run.accuracy import Bounds, OutputAccuracy
from ckptscope.analysis.diff.run.agreement import Similarity
from ckptscope.analysis.diff.run.feeding import SharedInput
from ckptscope.analysis.diff.run.layer_errors import LayerError
from ckptscope.analysis.diff.run.output_values import Summary
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.graph.attributes import attribute_json
from ckptscope.analysis.pairing.axes import Permutation
from ckptscope.analysis.report import Judged, NotChecked, tensor_json
from ckptscope.analysis.run.random_inputs import RandomInput
from ckptscope.analysis.stats.distance import Distance, distance_json
from ckptscope.errors import NodeError
from ckptscope.model import Model


class Compared(NamedTuple):
    """An activation of each model, measured in full."""

    a: Activation
    b: Activation
    permutation: Permutation | None
    distance: Distance | None
    """From `a.transpose(permutation)` to `b`. Both are None where the sizes differ."""
    agrees: bool
    summary: Summary
    """Of `a`."""

    def json(self) -> dict[str, Any]:
        return {
            "a": self.a.name,
            "b": self.b.name,
            "equal": self.agrees,
            **distance_json(self.distance),
            "permutation": self.permutation,
            "shapes": [self.a.sketch.shape, self.b.sketch.shape],
        }


@dataclass(frozen=True)
class Divergence:
    at: Compared
    node_a: Activation
    """Of the node to look at: where a layer is several nodes, the one that does its work."""
    node_b: Activation
    steps_a: list[Activation]
    """From just after the last activation that agrees up to the one that does not."""
    steps_b: list[Activation]
    last_agreement: Similarity | None
    remark: str = ""

    def json(self) -> dict[str, Any]:
        last = self.last_agreement
        return {
            **self.at.json(),
            "node_a": _node_json(self.node_a),
            "node_b": _node_json(self.node_b),
            "last_equal": last and {"a": last.a.name, "b": last.b.name},
        }


class Refusal(NamedTuple):
    """One model failed on an input that the other took."""

    side: str
    error: NodeError


class Keep(NamedTuple):
    """The nodes to leave out of a simulation, and how its worst sample then does."""

    globs: list[str]
    sqnr: float
    is_enough: bool


class Figures(NamedTuple):
    samples: int
    outputs: Mapping[tuple[str, str], OutputAccuracy]
    bounds: Bounds
    """Where there are any, the verdict follows them."""
    layers: Sequence[LayerError] | None
    costliest: Sequence[LayerError]
    has_default_bounds: bool
    """Then an SQNR between `POOR_SQNR` and `GOOD_SQNR` is not judged."""

    @property
    def are_constant(self) -> bool:
        return self.samples > 1 and not any(each.varies for each in self.outputs.values())

    @property
    def are_out_of_bounds(self) -> bool:
        return self.bounds.are_given and not all(map(self.bounds.hold, self.outputs.values()))


@dataclass(frozen=True)
class RunDiff(Judged):
    a: Model
    b: Model
    inputs: list[SharedInput]
    outputs: list[Compared]
    agreeing: list[Similarity]
    """For each activation of `b` that `a` has too, in order."""
    divergence: Divergence | None
    only_a: list[str]
    """Outputs that the other model has nothing for."""
    only_b: list[str]
    not_checked: Sequence[NotChecked]
    random_inputs: list[RandomInput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tried: Sequence[Sequence[RandomInput]] = ()
    """The random inputs that showed something, the one that is reported on among them."""
    lacks_outputs: bool = False
    keys: Mapping[str, str] = field(default_factory=dict)
    """By an output's tensor, its key in a signature."""
    refusal: Refusal | None = None
    figures: Figures | None = None
    shows_layers: bool = False
    simulated: str | None = None
    keep: Keep | None = None
    feeds: Mapping[str, Any] = field(default_factory=dict)
    """Where there are figures, those of `a` for the worst sample."""

    equal = Judged.passes

    @property
    def has_fault(self) -> bool:
        is_out = self.figures is not None and self.figures.are_out_of_bounds
        return is_out or self.lacks_outputs or self.divergence is not None or self.refusal is not None

    def accuracy(self, output: Compared) -> OutputAccuracy | None:
        return self.figures.outputs.get((output.a.name, output.b.name)) if self.figures else None

    def holds(self, output: Compared) -> bool:
        """Whether an output agrees, or is within the bounds where there are any."""
        found = self.accuracy(output)
        return (
            self.figures.bounds.hold(found)
            if self.figures and self.figures.bounds.are_given and found
            else output.agrees
        )

    def _output_json(self, output: Compared) -> dict[str, Any]:
        found = self.accuracy(output)
        return output.json() | {"equal": self.holds(output)} | (found.json() if found else {})

    def json(self) -> dict[str, Any]:
        figures, more = self.figures, dict[str, Any]()
        if figures is not None:
            more["samples"] = figures.samples
        if figures is not None and figures.layers is not None:
            worst = ({"a": each.at.a.name, "b": each.at.b.name} for each in figures.costliest)
            more |= {"layers": [each.json() for each in figures.layers], "worst_layer": next(worst, None)}
        if self.simulated:
            more["keep"] = self.keep.globs if self.keep else []
        return {
            **more,
            "tried": [[tensor_json(each.tensor) | {"how": each.how} for each in made] for made in self.tried],
            "refused": self.refusal and {"by": self.refusal.side, "error": self.refusal.error.summary},
            "equal": self.equal,
            **self.verdict_json(),
            "first_divergence": self.divergence and self.divergence.json(),
            "pairs": list(map(self._output_json, self.outputs)),
            "only_a": self.only_a,
            "only_b": self.only_b,
            "inputs": [shared._asdict() for shared in self.inputs],
            "agreeing": [
                {"a": found.a.name, "b": found.b.name, "permutation": found.permutation}
                for found in self.agreeing
            ],
        }


def _node_json(activation: Activation) -> dict[str, Any] | None:
    settings = {name: attribute_json(value) for name, value in activation.settings.items()}
    node = activation.node
    return None if node is None else {"name": node.name, "op": node.op, "attributes": settings}
