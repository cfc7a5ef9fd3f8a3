"""The report of a comparison of two runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.analysis.diff.run.agreement import Similarity
from ckptscope.analysis.diff.run.feeding import SharedInput
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.graph.attributes import attribute_json
from ckptscope.analysis.pairing.axes import Permutation
from ckptscope.analysis.report import Judged, NotChecked
from ckptscope.analysis.run.random_inputs import RandomInput
from ckptscope.analysis.stats.distance import Distance, distance_json
from ckptscope.model import Model


class Compared(NamedTuple):
    """An activation of each model, measured in full."""

    a: Activation
    b: Activation
    permutation: Permutation | None
    distance: Distance | None
    """From `a.transpose(permutation)` to `b`. Both are None where the sizes differ."""
    agrees: bool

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

    def json(self) -> dict[str, Any]:
        last = self.last_agreement
        return {
            **self.at.json(),
            "node_a": _node_json(self.node_a),
            "node_b": _node_json(self.node_b),
            "last_equal": last and {"a": last.a.name, "b": last.b.name},
        }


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
    """Outputs that the other model has nothing for. They do not make the models differ."""
    only_b: list[str]
    not_checked: Sequence[NotChecked]
    random_inputs: list[RandomInput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    equal = Judged.passes

    @property
    def has_fault(self) -> bool:
        return self.divergence is not None

    def json(self) -> dict[str, Any]:
        return {
            "equal": self.equal,
            **self.verdict_json(),
            "first_divergence": self.divergence and self.divergence.json(),
            "pairs": [each.json() for each in self.outputs],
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
