"""Which activations of two runs are the same, but for rounding."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.diff.run.recording import FLOAT32_EPSILON, Activation
from ckptscope.analysis.pairing.axes import Dims, Permutation, identity, keeps_order, ways_to

_EPSILONS = 16
"""The relative error that one op may add. Types narrower than float32 are computed wide and rounded once."""
_NARROW_EPSILONS = 2
_GROWTH = 4
"""How much larger than the error in its inputs that of an activation may be."""
_MAX_EQUALS = 32
"""Of many activations with one norm, only those nearest in the run are compared."""
_MAX_INHERITED = 1e-4
"""Growth beyond it must be shown to be the model's own, lest a fault slip through in small steps."""
MAX_ROUNDING = 0.1
"""No larger error is rounding, however narrow the type."""


class Tolerance(NamedTuple):
    """For the whole of a tensor: its root-mean-square error may be `rtol` of its own size, plus `atol`."""

    rtol: float
    atol: float

    def allowed(self, norm: float, size: int) -> float:
        """As a relative error."""
        slack = self.atol * math.sqrt(size)
        return self.rtol + (slack / norm if norm else 2.0 * bool(slack))


class Similarity(NamedTuple):
    a: Activation
    b: Activation
    error: float
    """The norm of the difference, over the larger of the two norms. Infinite where nothing fits."""
    permutation: Permutation | None
    """Of `a`, which is then reshaped to `b`. None where the sizes differ."""


def similarity(a: Activation, b: Activation) -> Similarity:
    return next(_Stack([a]).similarities(b, math.inf), Similarity(a, b, math.inf, None))


def _rounding_error(a: Activation, b: Activation) -> float:
    epsilon = max(a.epsilon, b.epsilon)
    return epsilon * (_NARROW_EPSILONS if epsilon > FLOAT32_EPSILON else _EPSILONS)


class Agreement:
    def __init__(self, a: Sequence[Activation], b: Sequence[Activation], tolerance: Tolerance | None) -> None:
        self.a, self.b = a, b
        self.matches: dict[Activation, list[Similarity]] = {}
        """For each activation of either run that the other has too, its equals there, the closest first."""
        self._tolerance = tolerance
        self._accepted: dict[Activation, float] = {}
        self._inherited: dict[Activation, float] = {}
        self._places: dict[Activation, int] = {}
        """For one of `b`, about where in its run `a` then is."""
        self._widest = max((each.epsilon for each in (*a, *b)), default=0.0)
        groups: dict[int, dict[Dims, list[Activation]]] = {}
        for each in a:
            groups.setdefault(math.prod(each.sketch.shape), {}).setdefault(each.sketch.shape, []).append(each)
        self._stacks = {size: list(map(_Stack, shapes.values())) for size, shapes in groups.items()}
        self._match(b)

    def accept_as_rounding(self, found: Similarity) -> None:
        """Take an error to be rounding after all, and judge what comes after it anew."""
        self._accepted[found.b] = found.error
        self._match(self.b[found.b.number :])

    @property
    def has_accepted(self) -> bool:
        return bool(self._accepted)

    def inherited(self, b: Activation) -> float:
        """The error in the last activations before `b` that agree."""
        return max((self._inherited[parent] for parent in b.parents), default=0.0)

    def nearest(self, b: Activation, within: float) -> Similarity | None:
        return min(self._alike(b, within), key=lambda found: found.error, default=None)

    def _alike(self, b: Activation, within: float) -> Iterator[Similarity]:
        for stack in self._stacks.get(math.prod(b.sketch.shape), ()):
            yield from stack.similarities(b, within, self._expected_place(b))

    def _expected_place(self, b: Activation) -> int:
        known = (self._places[parent] for parent in b.parents if parent in self._places)
        return max(known, default=b.number * len(self.a) // len(self.b)) + 1

    def agrees(self, found: Similarity) -> bool:
        allowed = self._allowed(found.b)
        if self._tolerance is None:
            allowed = min(max(allowed, _rounding_error(found.a, found.b)), MAX_ROUNDING)
        return found.error <= allowed

    def _match(self, activations: Iterable[Activation]) -> None:
        for b in activations:
            allowed = self._allowed(b)
            reach = allowed if self._tolerance else max(allowed, _EPSILONS * self._widest)
            alike = list(filter(self.agrees, self._alike(b, reach)))
            place = self._expected_place(b) if b.parents else 0
            self._places[b] = min(
                (each.a.number for each in alike), key=lambda n: abs(n - place), default=place
            )
            if alike and b not in self.matches:
                self.matches[b] = sorted(alike, key=lambda found: found.error)
                for found in alike:
                    self.matches.setdefault(found.a, []).append(found)
            is_measured = b in self.matches and b.sketch.is_informative
            self._inherited[b] = max(
                self.matches[b][0].error if b in self.matches else 0.0,
                0.0 if is_measured else self.inherited(b),
            )

    def _allowed(self, b: Activation) -> float:
        if self._tolerance is not None:
            return self._tolerance.allowed(b.sketch.norm, math.prod(b.sketch.shape))
        inherited = self.inherited(b)
        grown = min(_GROWTH * inherited, max(_MAX_INHERITED, 8 * b.epsilon, inherited))
        return max(grown, self._accepted.get(b, 0.0) * 1.001)


class _Stack:
    """Activations of one shape, which are compared with another all at once."""

    def __init__(self, activations: Sequence[Activation]) -> None:
        self._activations = activations
        self._shape = activations[0].sketch.shape
        self._norms = np.array([each.sketch.norm for each in activations])
        self._numbers = np.array([each.number for each in activations])

    def similarities(self, b: Activation, within: float, place: int = 0) -> Iterator[Similarity]:
        theirs = b.sketch
        if math.prod(theirs.shape) != math.prod(self._shape):
            return
        scales = np.maximum(np.maximum(self._norms, theirs.norm), np.finfo(np.float64).tiny)
        # Arrays are at least as far apart as their norms, which rules out nearly all at no cost.
        near = np.flatnonzero(np.abs(self._norms - theirs.norm) / scales <= 2 * within)
        if len(near) > _MAX_EQUALS:
            near = np.sort(near[np.argpartition(abs(self._numbers[near] - place), _MAX_EQUALS)[:_MAX_EQUALS]])
        if not len(near):
            return
        ours = [self._activations[at].sketch for at in near.tolist()]
        turns = [way for way in ways_to(self._shape, theirs.shape) if not keeps_order(self._shape, way)]
        apart = [np.array([each.in_order for each in ours]) - theirs.in_order]
        for way in turns:
            turned = np.array([each.by_axis.transpose(way).reshape(-1) for each in ours])
            apart.append(turned - theirs.by_axis.reshape(-1))
        errors = np.array([np.linalg.norm(rows / scales[near, None], axis=1) for rows in apart])
        ways = [identity(len(self._shape)), *turns]
        usual = next((ways.index(way) for way in ways_to(self._shape, theirs.shape)[:1] if way in turns), 0)
        for at, sketch, column in zip(near.tolist(), ours, errors.T, strict=True):
            # Where no way is clearly right, the one that the shapes suggest is.
            best = int(column.argmin()) if column.min() < column[usual] / 2 else usual
            error = float(column[best]) if sketch.non_finite == theirs.non_finite else math.inf
            if error <= within:
                yield Similarity(self._activations[at], b, error, ways[best])
