"""Which activation of a quantized model is which of its source's, however large the errors grow.

Each value of `b` that finds its partner is replaced by it before the run goes on. So every layer is
matched on clean inputs, among the few activations of `a` that are as many layers past the last matches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptscope.analysis.diff.run.accuracy import Noise
from ckptscope.analysis.diff.run.outputs import usual_ways
from ckptscope.analysis.diff.run.quantization import real_range
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.runner import Runner, Trace
from ckptscope.analysis.pairing.axes import Permutation, identity, permuted, squeezed
from ckptscope.model import Family, ValueType
from ckptscope.runtime.arrays import HostArray

_LAYERS = (Family.MATMUL, Family.CONV, Family.RECURRENT)
_MOVING = (
    Family.RESHAPE,
    Family.TRANSPOSE,
    Family.IDENTITY,
    Family.CAST,
    Family.DEQUANTIZE,
    Family.SLICE,
    Family.PAD,
)
_MAX_CANDIDATES = 48
_NEAR, _FEW_BITS = 0.02**2, 0.15**2
"""As shares of the energy: the error of an op that is no layer, in floats and in integers."""


class Landmark(NamedTuple):
    a: Activation
    b: Activation
    way: Permutation
    """From `a` to `b`."""
    limits: tuple[float, float] | None
    """Of the values that `b` can hold."""
    layer: Activation
    """Of `a`, the node that does the work since the landmarks before."""

    def for_b(self, values: HostArray) -> HostArray:
        return values.transpose(self.way)

    def clipped(self, values: HostArray) -> HostArray:
        return values if self.limits is None else values.clip(*self.limits)


def find_landmarks(b: Runner, traces: Sequence[Trace], values: Mapping[str, HostArray]) -> list[Landmark]:
    """`values` are all of `a`'s in the run of its trace."""
    finder = _Finder(traces[0], traces[1], values)
    b.visit(traces[1].feeds, finder.match)
    return finder.found


class _Finder:
    def __init__(self, a: Trace, b: Trace, values: Mapping[str, HostArray]) -> None:
        self._values, self._theirs = values, {each.name: each for each in b.activations}
        self._readers: dict[Activation, list[Activation]] = {}
        for each in (*a.activations, *b.activations):
            for parent in each.parents:
                self._readers.setdefault(parent, []).append(each)
        self._inputs = frozenset(each for each in a.activations if each.node is None)
        self._named = {each.name: each for each in a.activations}
        self._origins: dict[Activation, tuple[frozenset[Activation], int]] = {}
        """For one of `b`, the last landmarks before it as `a`'s, and the layers since."""
        self._taken: set[Activation] = set()
        self.found: list[Landmark] = []

    def match(self, name: str, values: HostArray, declared: ValueType) -> HostArray | None:
        if (b := self._theirs.get(name)) is None or b.is_looped:
            return None
        before = [self._origins.get(parent, (self._inputs, 0)) for parent in b.parents]
        origins = frozenset[Activation]().union(*(own for own, _ in before))
        depth = max((count for _, count in before), default=0) + (b.facts.family in _LAYERS)
        self._origins[b] = origins, depth
        limits = real_range(declared)
        if (
            values.dtype.kind != "f"
            or b.facts.family in _MOVING
            or self._is_unfinished(b, limits is not None)
        ):
            return None
        twin = self._named.get(name) if limits is None else None
        is_twin = twin is not None and (twin.sketch.shape, twin.op) == (values.shape, b.op)
        candidates = [twin] if twin and is_twin else self._after(origins, depth)
        options = [
            (self._errors(found, values), found)
            for a in candidates
            if a.name in self._values and a not in self._taken and a.sketch.is_float
            for way in usual_ways(a.sketch.shape, may_turn=True)
            if squeezed(permuted(a.sketch.shape, way)) == squeezed(values.shape)
            or (way == identity(len(way)) and math.prod(a.sketch.shape) == values.size)
            for found in [Landmark(a, b, way, limits, self._main_step(a))]
        ]
        if not options:
            return None
        least = min(errors[0] for errors, _ in options)
        # Clipping at zero makes a layer equal its ReLU, which is the one that is meant.
        _, best = min((each for each in options if each[0][0] <= 1.02 * least), key=lambda each: each[0][1])
        if not (is_twin or depth or least < (_FEW_BITS if limits else _NEAR)):
            return None
        self._origins[b] = frozenset([best.a]), 0
        self._taken.add(best.a)
        self.found.append(best)
        return best.for_b(self._values[best.a.name])

    def _errors(self, found: Landmark, values: HostArray) -> tuple[float, float]:
        """With `a`'s values clipped as `b`'s must be, and as they are."""
        ours = found.for_b(self._values[found.a.name])
        plain = Noise.between(ours, values)
        return Noise.between(found.clipped(ours), values).ratio if found.limits else plain.ratio, plain.error

    def _is_unfinished(self, b: Activation, is_quantized: bool) -> bool:
        """Whether it is yet to be quantized, scaled or given its bias."""
        readers = self._readers.get(b, [])
        while len(readers) == 1 and readers[0].facts.family in _MOVING:
            readers = self._readers.get(readers[0], [])
        if len(readers) != 1 or readers[0].is_looped:
            return False
        reader, has_layer = readers[0], self._origins[b][1] > 0
        is_bias = (
            reader.facts.family in (Family.ADD, Family.MULTIPLY) and len(reader.parents) == 1 and has_layer
        )
        is_scaled = not b.sketch.is_float or (reader.facts.family is Family.QUANTIZE and reader.is_quantized)
        return is_bias or (is_scaled and not is_quantized)

    def _after(self, origins: frozenset[Activation], depth: int) -> Iterator[Activation]:
        queue, seen = (
            [(each, 0) for each in sorted(origins, key=lambda each: -each.number)],
            set[Activation](),
        )
        for each, count in queue:
            for reader in self._readers.get(each, ()) if len(seen) < _MAX_CANDIDATES else ():
                own = count + (reader.facts.family in _LAYERS)
                if reader not in seen and own <= depth:
                    seen.add(reader)
                    queue.append((reader, own))
                    yield from [reader] * (own == depth)

    def _main_step(self, a: Activation) -> Activation:
        each = a
        while (
            each.facts.family not in _LAYERS and len(each.parents) == 1 and each.parents[0] not in self._taken
        ):
            each = each.parents[0]
        return each if each.facts.family in _LAYERS else a
