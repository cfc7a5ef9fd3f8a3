"""A model's normalizations, each as the factor and the offset that it applies to a channel."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ckptscope.analysis.pairing.engine import grouped
from ckptscope.analysis.pairing.names import numbers_of, parse_name, words_of
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family
from ckptscope.model.storage.base import Values
from ckptscope.model.walk import origin, small_numbers
from ckptscope.readers.settings import layer_epsilons

_PARTS = {"kernel": "gamma", "bias": "beta"}
_MAX_EPSILON = 0.1
_BETWEEN = (Family.IDENTITY, Family.DROPOUT, Family.CAST)


@dataclass(eq=False)
class Norm:
    side: Weights
    keys: dict[str, str]
    """By `gamma`, `beta`, `mean` and `variance`. A layer norm has no statistics."""
    epsilon: float | None
    """None where the model does not state it."""
    assumed_epsilon: float = 1e-5

    @property
    def is_batch(self) -> bool:
        return "variance" in self.keys

    @property
    def name(self) -> str:
        return parse_name(self.side.items[next(iter(self.keys.values()))].label).layer.rstrip("./")

    @property
    def size(self) -> int:
        return self.side.entries[next(iter(self.keys.values()))].tensor.size

    @cached_property
    def values(self) -> dict[str, Values]:
        neutral = {"gamma": 1.0, "beta": 0.0, "mean": 0.0, "variance": 1.0}
        return {
            part: self.side.vector(self.keys[part]) if part in self.keys else np.full(self.size, value)
            for part, value in neutral.items()
        }

    @property
    def deviation(self) -> Values:
        epsilon = self.assumed_epsilon if self.epsilon is None else self.epsilon
        deviation: Values = np.sqrt(self.values["variance"] + epsilon * self.is_batch)
        return deviation

    @property
    def gain(self) -> Values:
        gain: Values = self.values["gamma"] / self.deviation
        return gain

    @property
    def offset(self) -> Values:
        offset: Values = self.values["beta"] - self.values["mean"] * self.gain
        return offset


def norms_of(side: Weights) -> list[Norm]:
    """By the ops that read them, or else by their names."""
    vectors = [key for key in side.free() if side.is_vector(key)]
    found = list(_by_uses(side, vectors))
    known = {key for norm in found for key in norm.keys.values()}
    found += _by_names(side, [key for key in vectors if key not in known])
    return [each for each in found if len({side.entries[key].tensor.size for key in each.keys.values()}) == 1]


def own_norms(side: Weights, folded: Mapping[str, Norm], norms: Collection[Norm]) -> dict[str, Norm]:
    """For the `folded` kernels, the batch norm that follows each, as far as the graph or the names say."""
    uses = {norm: side.use(norm.keys["variance"]) for norm in norms if norm.is_batch}
    after: dict[int, list[Norm]] = {}
    for norm, use in uses.items():
        if use and use.facts.family is Family.NORM:
            source = origin(use.scope, use.node.inputs[0], _BETWEEN)
            after.setdefault(id(source.scope.graph.producers.get(source.local_name)), []).append(norm)
    if after:
        found = {key: after.get(id(use.node), []) for key in folded if (use := side.use(key))}
        return {key: each[0] for key, each in found.items() if len(each) == 1}
    # Layers whose names differ only in their numbers are numbered in one order.
    labels = {key: side.items[key].label for key in folded}
    series = grouped(
        folded, lambda key: (words_of(labels[key]), words_of(folded[key].name), folded[key].size)
    )
    return {
        key: folded[other]
        for keys in series.values()
        for key, other in zip(
            sorted(keys, key=lambda key: numbers_of(labels[key])),
            sorted(keys, key=lambda key: numbers_of(folded[key].name)),
            strict=True,
        )
    }


def _by_uses(side: Weights, keys: list[str]) -> Iterator[Norm]:
    """Fresh normalizations may share their tensors. A function that is called twice is still one layer."""
    uses = [(key, use) for key in keys for use in side.uses.get(key, ()) if use.facts.family is Family.NORM]
    seen = set()
    for own in grouped(uses, lambda each: each[1].position[:-1]).values():
        parts = {use.operand: key for key, use in own if use.operand in ("gamma", "beta", "mean", "variance")}
        if {"mean", "variance"} <= {*parts} and (mark := frozenset(parts.items())) not in seen:
            seen.add(mark)
            yield Norm(side, parts, own[0][1].facts.epsilon)


def _by_names(side: Weights, keys: list[str]) -> Iterator[Norm]:
    names = {key: parse_name(side.items[key].label) for key in keys}
    stated = layer_epsilons(side.model)
    for layer, own in grouped(keys, lambda key: names[key].layer).items():
        parts = {_PARTS.get(names[key].part, names[key].part): key for key in own if names[key].part}
        if {"mean", "variance"} <= {*parts}:
            epsilon = stated.get(layer.rstrip("/").rpartition("/")[2])
            yield Norm(side, parts, _added_to(side, parts["variance"]) if epsilon is None else epsilon)
        elif "gamma" in parts and {*parts} <= {"gamma", "beta"}:
            yield Norm(side, parts, 0.0)


def _added_to(side: Weights, key: str) -> float | None:
    """The epsilon of a normalization that is written out as arithmetic."""
    for use in (use for use in side.uses.get(key, ()) if use.facts.family is Family.ADD):
        for numbers in (small_numbers(each) for each in use.constants):
            if len(numbers) == 1 and 0 <= numbers[0] < _MAX_EPSILON:
                return numbers[0]
    return None
