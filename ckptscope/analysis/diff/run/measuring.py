"""Comparing two models by figures over samples, where they are not expected to be equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ckptscope.analysis.diff.run.accuracy import Noise, OutputAccuracy
from ckptscope.analysis.diff.run.layer_errors import LayerErrors
from ckptscope.analysis.diff.run.layer_matches import match_layers
from ckptscope.analysis.diff.run.output_values import as_numbers, have_same_items, shapes_fit
from ckptscope.analysis.diff.run.outputs import paired_outputs, usual_ways
from ckptscope.analysis.diff.run.runner import Runner
from ckptscope.analysis.diff.run.trials import Trial
from ckptscope.analysis.pairing.axes import Permutation, identity
from ckptscope.model import ValueType
from ckptscope.progress import OnProgress
from ckptscope.runtime.arrays import HostArray

_MAX_COSTED_SAMPLES = 8


class Measuring:
    """Samples are made anew whenever they are needed, so memory does not grow with their number."""

    def __init__(
        self,
        a: Runner,
        b: Runner,
        labels: Sequence[str | int],
        trial: Callable[[int], Trial],
        on_progress: OnProgress | None,
    ) -> None:
        self._a, self._b, self._labels, self._trial, self._on_progress = a, b, labels, trial, on_progress
        self.outputs: dict[tuple[str, str], OutputAccuracy] = {}
        self.unmeasured: list[str] = []
        """The outputs of `a` that hold no numbers and no strings."""
        self.worst = 0
        self.current = 0
        """The sample that was run last."""
        self._ways: dict[tuple[str, str], Permutation] = {}

    def calibrate(self, ranges: dict[str, tuple[float, float]]) -> None:
        """The least and the greatest finite value of each of `a`'s activations."""
        names = {each.name for each in self._a.trace(self._trial(0).a, None).activations}

        def widen(name: str, values: Any, declared: ValueType | None = None) -> None:
            if name in names and (values := np.asarray(values)).dtype.kind == "f":
                low, high = ranges.get(name, (0.0, 0.0))
                values = values if math.isfinite(values.sum()) else values[np.isfinite(values)]
                ranges[name] = float(values.min(initial=low)), float(values.max(initial=high))

        for at in self._counted():
            feeds = self._trial(at).a
            self._a.visit(feeds, widen)
            for name, values in feeds.items():
                widen(name, values)

    def measure(self, *, by_layer: bool) -> LayerErrors | None:
        layers, least = self._layers() if by_layer else None, math.inf
        self.outputs = {}
        for at in self._counted():
            trial = self._trial(at)
            found = layers.add(trial) if layers else (self._a.visit(trial.a), self._b.visit(trial.b))
            if (sqnr := self._add(self._labels[at], trial, *found)) < least:
                self.worst, least = at, sqnr
        if layers is not None:
            suspects, count = layers.suspects(), min(math.ceil(len(self._labels) / 4), _MAX_COSTED_SAMPLES)
            spread = (at * len(self._labels) // count for at in range(count))
            for at in list(dict.fromkeys((self.worst, *spread)))[: count if suspects else 0]:
                layers.add_costs(self._trial(at), suspects)
        return layers

    def _counted(self) -> Iterator[int]:
        for at in range(len(self._labels)):
            if self._on_progress is not None:
                self._on_progress(at, len(self._labels))
            self.current = at
            yield at

    def _layers(self) -> LayerErrors:
        trial, values = self._trial(0), dict[str, HostArray]()
        traces = self._a.trace(trial.a, None, sketches=False), self._b.trace(trial.b, None, sketches=False)
        self._a.visit(trial.a, lambda name, own, declared: values.__setitem__(name, own))
        values |= {name: own for name, own in trial.a.items() if isinstance(own, np.ndarray)}
        return LayerErrors(self._a, self._b, match_layers(self._b, traces, values))

    def _add(self, label: str | int, trial: Trial, ours: list[Any], theirs: list[Any]) -> float:
        """Returns the lowest SQNR of the sample's outputs."""
        whole_a = dict(zip(self._a.outputs, ours, strict=True))
        whole_b = dict(zip(self._b.outputs, theirs, strict=True))
        a, b = _numbers(whole_a), _numbers(whole_b)
        self.unmeasured = [name for name in whole_a if name not in a and whole_a[name] is not None]
        self._ways = self._ways or self._paired(a, b, trial)
        is_first, found = self._a.model.require_graph().dialect.channels_first, [math.inf]
        for (x, y), way in self._ways.items():
            way = way if len(way) == a[x].ndim else identity(a[x].ndim)
            axis = way.index(1) if is_first and len(way) > 3 else way.index(len(way) - 1) if way else 0
            turned = a[x].transpose(way)
            is_fitting = shapes_fit(turned, b[y]) and have_same_items(whole_a[x], whole_b[y])
            other = b[y] if is_fitting else np.zeros(turned.size + 1)  # Another size is an infinite error.
            found.append(self.outputs.setdefault((x, y), OutputAccuracy()).add(label, turned, other, axis))
        return min(found)

    def _paired(
        self, a: dict[str, HostArray], b: dict[str, HostArray], trial: Trial
    ) -> dict[tuple[str, str], Permutation]:
        def nearest(x: str, y: str) -> tuple[float, Permutation]:
            ways = usual_ways(a[x].shape, may_transpose=self._a.may_transpose(self._b, trial.shared))
            fitting = [way for way in ways if shapes_fit(a[x].transpose(way), b[y])]
            errors = ((Noise.between(a[x].transpose(way), b[y]).ratio, way) for way in fitting)
            return min(errors, default=(math.inf, ways[0]))

        if (names := paired_outputs(self._a, self._b)) is not None:
            pairs = [(x, y) for x, y in names.pairs if x in a and y in b]
        elif self._b.is_guessed or self._a.known_fetches:
            pairs = [(x, min(b, key=lambda y, x=x: nearest(x, y)[0])) for x in a if b]  # type: ignore[misc]
        else:
            pairs = [(min(a, key=lambda x, y=y: nearest(x, y)[0]), y) for y in b if a]  # type: ignore[misc]
        return {pair: nearest(*pair)[1] for pair in pairs}


def _numbers(outputs: Mapping[str, Any]) -> dict[str, HostArray]:
    return {name: found for name, value in outputs.items() if (found := as_numbers(value)) is not None}
