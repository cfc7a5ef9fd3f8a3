"""A model's normalizations, each as the factor and the offset that it applies to a channel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ckptscope.analysis.pairing.engine import grouped
from ckptscope.analysis.pairing.names import parse_name
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model import Family
from ckptscope.model.storage.base import Values
from ckptscope.model.walk import small_numbers
from ckptscope.readers.settings import layer_epsilons

_PARTS = {"kernel": "gamma", "bias": "beta"}
_MAX_EPSILON = 0.1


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
