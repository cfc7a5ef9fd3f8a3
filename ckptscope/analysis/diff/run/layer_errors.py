"""Each layer's error so far, the error that it adds on its own, and what that costs the outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ckptscope.analysis.diff.run.accuracy import Noise
from ckptscope.analysis.diff.run.layer_matches import LayerMatch
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.runner import Runner
from ckptscope.analysis.diff.run.trials import Trial
from ckptscope.analysis.pairing.axes import inverse, permuted
from ckptscope.model import ValueType
from ckptscope.runtime.arrays import HostArray

Values = Mapping[str, HostArray]
_HEAVY_CLIPPING = 0.01
"""As a share of the energy. The layers that read such a value are judged on what is left of it."""
_NOISIEST, _STEEPEST = 6, 2
"""How many layers have their cost measured, which takes a run each."""
_OUTLIER_FACTOR = 16


@dataclass
class LayerError:
    at: LayerMatch
    so_far: Noise = field(default_factory=Noise)
    own: Noise = field(default_factory=Noise)
    cost: Noise | None = None
    """In the outputs, when only this layer is `b`'s."""
    count: int = 0
    outside: int = 0
    largest: float = 0.0
    channels: HostArray | None = None
    """The largest magnitude in each, in `a`."""
    overflows: bool = False
    inputs: list[LayerError] = field(default_factory=list, repr=False)

    @property
    def clipped(self) -> float | None:
        return self.outside / self.count if self.at.limits and self.count else None

    @property
    def outlier(self) -> tuple[int, float] | None:
        """A channel that takes up the range, and how many times the usual one it is."""
        if self.channels is None or len(live := self.channels[self.channels > 0]) < 3:
            return None
        factor = float(live.max() / np.median(live))
        return (int(self.channels.argmax()), factor) if factor > _OUTLIER_FACTOR else None

    def json(self) -> dict[str, Any]:
        figures = {"sqnr": self.so_far.sqnr, "own_sqnr": self.own.sqnr, "clipped": self.clipped}
        return {
            "a": self.at.a.name,
            "b": self.at.b.name,
            **figures,
            "output_sqnr": self.cost and self.cost.sqnr,
        }


class LayerErrors:
    def __init__(self, a: Runner, b: Runner, matches: Sequence[LayerMatch]) -> None:
        self._a, self._b = a, b
        self.layers = [LayerError(each) for each in matches]
        self._of_a = {each.at.a.name: each for each in self.layers}
        self._of_b = {each.at.b.name: each for each in self.layers}
        for each in self.layers:
            each.inputs = self._before(each.at.a)

    def _before(self, last: Activation) -> list[LayerError]:
        queue, seen = list(last.parents), set[Activation]()
        for each in queue:
            if each not in seen and each.name not in self._of_a:
                queue += each.parents
            seen.add(each)
        return [self._of_a[each.name] for each in dict.fromkeys(queue) if each.name in self._of_a]

    def values_of_a(self, trial: Trial) -> tuple[list[Any], Values]:
        """Its outputs, and its values at the matched layers."""
        values: dict[str, HostArray] = {}

        def keep(name: str, own: HostArray, declared: ValueType) -> None:
            if name in self._of_a:
                values[name] = own

        return self._a.visit(trial.a, keep), values

    def add(self, trial: Trial) -> tuple[list[Any], list[Any]]:
        """One more sample. Returns both models' outputs."""
        outputs, values = self.values_of_a(trial)

        def compare(name: str, theirs: HostArray, declared: ValueType) -> None:
            if (layer := self._of_b.get(name)) and (ours := values.get(layer.at.a.name)) is not None:
                layer.so_far.add(Noise.between(layer.at.for_b(ours), theirs))

        found = self._b.visit(trial.b, compare)
        is_clipped = [
            self._note(each, values[each.at.a.name]) for each in self.layers if each.at.a.name in values
        ]
        wanted = self._on_clipped_inputs(trial, values) if any(is_clipped) else values

        def add_own(layer: LayerError, theirs: HostArray) -> None:
            layer.own.add(noise := Noise.between(layer.at.for_b(wanted[layer.at.a.name]), theirs))
            layer.overflows |= math.isinf(noise.error) and bool(np.isinf(theirs).any())

        self._on_inputs_of_a(trial, values, add_own)
        return outputs, found

    def _note(self, layer: LayerError, ours: HostArray) -> bool:
        """Returns whether much of it is clipped."""
        axis = 1 if self._a.model.require_graph().dialect.channels_first and ours.ndim > 3 else ours.ndim - 1
        others = tuple(at for at in range(ours.ndim) if at != axis)
        low, high = ours.min(axis=others, initial=0), ours.max(axis=others, initial=0)
        channels = np.atleast_1d(np.maximum(-low, high))
        is_alike = layer.channels is not None and layer.channels.shape == channels.shape
        layer.channels = (
            np.maximum(layer.channels, channels) if layer.channels is not None and is_alike else channels
        )
        layer.largest, layer.count = max(layer.largest, float(channels.max())), layer.count + ours.size
        if (limits := layer.at.limits) is None:
            return False
        slack = (limits[1] - limits[0]) / 510
        if np.min(low) >= limits[0] - slack and np.max(high) <= limits[1] + slack:
            return False
        layer.outside += int(np.count_nonzero((ours < limits[0] - slack) | (ours > limits[1] + slack)))
        return Noise.between(ours, layer.at.clipped(ours)).ratio > _HEAVY_CLIPPING

    def _on_clipped_inputs(self, trial: Trial, values: Values) -> Values:
        """Integers cannot hold what was clipped, and that is no fault of the layers that read them."""
        found = dict(values)

        def swap(name: str, own: HostArray, declared: ValueType) -> HostArray | None:
            if name not in values or own.shape != values[name].shape:
                return None
            found[name] = own
            return self._of_a[name].at.clipped(values[name])

        self._a.visit(trial.a, swap)
        return found

    def _on_inputs_of_a(
        self, trial: Trial, values: Values, use: Callable[[LayerError, HostArray], None]
    ) -> None:
        def swap(name: str, theirs: HostArray, declared: ValueType) -> HostArray | None:
            layer = self._of_b.get(name)
            if layer is None or (ours := values.get(layer.at.a.name)) is None or ours.size != theirs.size:
                return None
            use(layer, theirs)
            return layer.at.for_b(ours)

        self._b.visit(trial.b, swap)

    def suspects(self) -> list[LayerError]:
        """The noisiest layers, and those at which the error so far grows most."""

        def growth(layer: LayerError) -> float:
            step = layer.so_far.ratio - max((each.so_far.ratio for each in layer.inputs), default=0)
            return 0 if math.isnan(step) else step

        noisy = sorted((each for each in self.layers if each.own.error), key=lambda each: -each.own.ratio)
        return noisy[:_NOISIEST] + sorted(noisy[_NOISIEST:], key=growth, reverse=True)[:_STEEPEST]

    def add_costs(self, trial: Trial, suspects: Sequence[LayerError]) -> None:
        outputs, values = self.values_of_a(trial)
        wanted, errors = {each.at.b.name for each in suspects}, dict[str, HostArray]()
        is_clipped = any(each.outside for layer in suspects for each in layer.inputs)
        expected = self._on_clipped_inputs(trial, values) if is_clipped else values

        def keep(layer: LayerError, theirs: HostArray) -> None:
            if layer.at.b.name in wanted:
                ours, way = values[layer.at.a.name], layer.at.way
                turned = theirs.reshape(permuted(ours.shape, way)).transpose(inverse(way))
                errors[layer.at.a.name] = (
                    turned if expected is values else turned - expected[layer.at.a.name] + ours
                )

        self._on_inputs_of_a(trial, values, keep)
        for layer in (each for each in suspects if each.at.a.name in errors):
            only = {layer.at.a.name: errors[layer.at.a.name]}
            changed = self._a.visit(trial.a, lambda name, *_, only=only: only.get(name))
            layer.cost = layer.cost or Noise()
            for ours, theirs in zip(outputs, changed, strict=True):
                if isinstance(ours, np.ndarray) and ours.dtype.kind != "O":
                    noise = Noise.in_output(ours, theirs)
                    layer.cost.add(Noise(1, noise.ratio) if outputs[1:] else noise)

    def by_cost(self) -> list[LayerError]:
        measured = [
            (each.cost.ratio, each.overflows, each) for each in self.layers if each.cost and each.cost.error
        ]
        return [each for *_, each in sorted(measured, key=lambda each: (-each[0], not each[1]))]
