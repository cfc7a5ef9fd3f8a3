"""Searching a model's tensors for the one that is most like a sample, in any order of axes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Dims, Permutation, shape_class, ways_to
from ckptscope.analysis.pairing.engine import grouped
from ckptscope.analysis.pairing.nearest import Sample, any_within
from ckptscope.analysis.pairing.side import Weights
from ckptscope.model.storage.base import Values

ALIKE = 0.35
"""Two samples are of one tensor, perhaps in few bits, if they are this share of its spread apart."""


class Likeness(NamedTuple):
    apart: float
    key: str
    way: Permutation
    """From the sample to that tensor."""
    option: int = 0
    """Which of several samples it is."""


class SampleIndex:
    """Some of a side's tensors. The samples of a class of shapes are read when it is first asked for."""

    def __init__(self, side: Weights, keys: Iterable[str]) -> None:
        self._side = side
        self.classes = grouped(keys, lambda key: shape_class(side.shape(key)))
        self._rows: dict[Dims, list[tuple[Dims, list[str], Values]]] = {}

    def _groups(self, shape: Dims) -> list[tuple[Dims, list[str], Values]]:
        kind, side = shape_class(shape), self._side
        if kind not in self._rows:
            self._rows[kind] = [
                (own, keys, np.array([side.sample(key).reshape(-1) for key in keys], np.float64))
                for own, keys in grouped(self.classes.get(kind, ()), side.shape).items()
            ]
        return self._rows[kind]

    def nearest(self, shape: Dims, sample: Values) -> Likeness | None:
        """Among those that are not taken. None for a flat sample, which says nothing."""
        values, spread, found = sample.astype(np.float64), _spread(sample), []
        for own, keys, rows in self._groups(shape) if spread else ():
            is_taken = np.array([key in self._side.taken for key in keys])
            for way in ways_to(shape, own):
                apart = np.linalg.norm(rows - values.transpose(way).reshape(-1), axis=1) / spread
                apart[is_taken] = np.inf
                found.append(Likeness(float(apart.min()), keys[apart.argmin()], way))
        return min(found, default=None)

    def has_like(self, shape: Dims, sample: Values) -> bool:
        return (found := self.nearest(shape, sample)) is not None and found.apart < ALIKE

    def parallel(self, shape: Dims, options: Values) -> Iterator[Likeness]:
        """For each tensor, the option whose direction is nearest to its own; `apart` is the angle's sine."""
        for own, keys, rows in self._groups(shape):
            rows = _unit(rows)
            ways = ways_to(shape, own)
            turned = [options.transpose(0, *(axis + 1 for axis in way)) for way in ways]
            cosines = _unit(np.concatenate([each.reshape(len(options), -1) for each in turned])) @ rows.T
            for key, at, cosine in zip(keys, cosines.argmax(0), cosines.max(0), strict=True):
                way, option = divmod(int(at), len(options))
                yield Likeness(float(np.sqrt(max(1 - max(cosine, 0) ** 2, 0))), key, ways[way], option)


def _unit(rows: Values) -> Values:
    rows = np.nan_to_num(rows.astype(np.float64), nan=0, posinf=0, neginf=0)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    unit: Values = rows / np.where(lengths, lengths, 1)
    return unit


def without_likes(side: Weights, other: Weights, keys: Iterable[str] | None = None) -> list[str]:
    """The free weights, or those of the `keys`, that look like none of the other side's."""
    known, classes = other.fingerprints(), SampleIndex(other, other.free()).classes
    asked = [
        key
        for key in (side.free() if keys is None else keys)
        if not (key in side.sketches and side.sketches[key].fingerprint in known)
    ]
    alike = set[str]()
    for kind, own in grouped(asked, lambda key: shape_class(side.shape(key))).items():
        ours, theirs = (
            {key: Sample(each.shape(key), each.sample(key)) for key in some}
            for each, some in ((side, own if kind in classes else ()), (other, classes.get(kind, ())))
        )
        alike |= any_within(ours, theirs, {key: ALIKE * _spread(each.values) for key, each in ours.items()})
    return [key for key in asked if key not in alike]


def _spread(sample: Values) -> float:
    values = sample.astype(np.float64)
    return float(np.linalg.norm(values - values.mean())) if values.size else 0
