"""Which activation of a quantized model is which of its source's, however large the errors grow.

Each value of `b` that finds its partner is replaced by it before the run goes on. So every layer is
matched on clean inputs, among the activations of `a` that come soon after the last matches.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckptscope.analysis.diff.run.accuracy import Noise
from ckptscope.analysis.diff.run.outputs import usual_ways
from ckptscope.analysis.diff.run.quantization import real_range
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.runner import Runner, Trace
from ckptscope.analysis.pairing.axes import Permutation, identity, permuted, squeezed
from ckptscope.model import Family, ValueType
from ckptscope.model.walk import breadth_first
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
_FINISHING = {Family.ACTIVATION, Family.SOFTMAX, Family.MULTIPLY, Family.DIVIDE, Family.MATH}
_MAX_CANDIDATES, _SAMPLES, _FINALISTS, _OUT_OF_PLACE = 256, 4096, 3, 4
_ATTENTION_LAYERS = 4
_OPAQUE = 0.01
"""Counts for a node that may hold any number of layers, as attention does, so that no depth fits after it."""
_LOOKAHEAD = 24
_RELATED = 0.7
"""As a share of the energy, the error up to which two values still have something in common."""
_NEAR, _FEW_BITS = 0.02**2, 0.15**2
"""As shares of the energy: the error of an op that is no layer, in floats and in integers."""

_Limits = tuple[float, float] | None
_Depths = Mapping[Activation, float]


class LayerMatch(NamedTuple):
    a: Activation
    b: Activation
    way: Permutation
    """From `a` to `b`."""
    limits: _Limits
    """Of the values that `b` can hold."""
    layer: Activation
    """Of `a`, the node that does the work since the matches before."""

    def for_b(self, values: HostArray) -> HostArray:
        return values.transpose(self.way)

    def clipped(self, values: HostArray) -> HostArray:
        return values if self.limits is None else values.clip(*self.limits)


def match_layers(b: Runner, traces: Sequence[Trace], values: Mapping[str, HostArray]) -> list[LayerMatch]:
    """`values` are all of `a`'s in the run of its trace."""
    finder = _Finder(traces[0], traces[1], values)
    b.visit(traces[1].feeds, finder.note)
    b.visit(traces[1].feeds, finder.match)
    return finder.found


def _fits(found: LayerMatch, values: HostArray) -> bool:
    ours = squeezed(permuted(found.a.sketch.shape, found.way))
    return ours == squeezed(values.shape) or (len(ours) != len(squeezed(values.shape)) and len(ours) < 3)


def _sample(values: HostArray) -> HostArray:
    return values.flat[:: values.size // _SAMPLES | 1]


def _errors(found: LayerMatch, ours: HostArray, theirs: HostArray) -> tuple[float, float]:
    """With `a`'s values clipped as `b`'s must be, and as they are."""
    plain = Noise.between(ours, theirs).ratio
    return Noise.between(found.clipped(ours), theirs).ratio if found.limits else plain, plain


def _layers_in(each: Activation) -> float:
    """A whole loop counts as one, where its results come out."""
    if each.facts.family is Family.OTHER and not each.is_looped and (each.weights > 2 or each.parents[2:]):
        return _OPAQUE
    is_result = any(parent.is_looped for parent in each.parents)
    return not each.is_looped and (is_result or each.facts.family in _LAYERS)


class _Finder:
    def __init__(self, a: Trace, b: Trace, values: Mapping[str, HostArray]) -> None:
        self._values, self._theirs = values, {each.name: each for each in b.activations}
        self._readers: dict[Activation, list[Activation]] = {}
        for each in (*a.activations, *b.activations):
            for parent in each.parents:
                self._readers.setdefault(parent, []).append(each)
        self._inputs = frozenset(each for each in a.activations if each.node is None)
        self._named = {each.name: each for each in a.activations}
        self._origins: dict[Activation, tuple[frozenset[Activation], float]] = {}
        """For one of `b`, the last matches before it as `a`'s, and the layers since."""
        self._after_loop: set[Activation] = set()
        self._free: dict[str, tuple[tuple[int, ...], HostArray]] = {}
        """The shape and a sample of each value of `b`, when it runs by itself."""
        self._outputs = set(b.outputs)
        self._taken: set[Activation] = set()
        self.found: list[LayerMatch] = []

    def note(self, name: str, values: HostArray, declared: ValueType) -> None:
        if name in self._theirs and values.dtype.kind == "f":
            self._free[name] = values.shape, _sample(values)

    def match(self, name: str, values: HostArray, declared: ValueType) -> HostArray | None:
        if (b := self._theirs.get(name)) is None:
            return None
        before = [self._origins.get(parent, (self._inputs, 0)) for parent in b.parents]
        origins = frozenset[Activation]().union(*(own for own, _ in before))
        depth = max((count for _, count in before), default=0) + _layers_in(b)
        self._origins[b] = origins, depth
        if is_after_loop := any(each.is_looped or each in self._after_loop for each in b.parents):
            self._after_loop.add(b)
        limits = real_range(declared)
        if values.dtype.kind != "f" or b.is_looped or self._is_unfinished(b, limits is not None):
            return None
        if not (
            depth
            or limits
            or any(each.sketch.is_float for each in origins)
            or b.facts.family is Family.LOOKUP
        ):
            return None  # A mask.
        if (
            b.facts.family is Family.QUANTIZE
            and not depth
            and all(e.facts.family in _MOVING for e in b.parents)
        ):
            return None
        # A loop's steps are put in order, or its last one is taken, after it.
        later = {each.facts.family for each in self._readers.get(b, ())}
        is_early = not later.isdisjoint(_MOVING) if later else b not in self._outputs
        if is_early if is_after_loop else b.facts.family in _MOVING:
            return None
        same_name = self._named.get(name) if limits is None else None
        is_same_node = same_name is not None and (same_name.sketch.shape, same_name.op) == (
            values.shape,
            b.op,
        )
        candidates = {same_name: depth} if same_name and is_same_node else self._after(origins, depth)
        if (nearest := self._nearest(b, values, limits, candidates, depth)) is None:
            return None
        best, least = nearest
        if best.a in origins or (not is_same_node and self._comes_nearer(best, values.shape)):
            return None
        # A ruined layer has nothing in common with its partner, so only its place can tell.
        is_in_place = candidates[best.a] == depth == 1 and not is_after_loop and _fits(best, values)
        bound = _RELATED if depth or self._feeds_a_layer(b) else _FEW_BITS if limits else _NEAR
        if not (is_same_node or is_in_place or least < bound):
            return None
        is_inexact = not is_same_node and least > _FEW_BITS / 10 and best.a.facts.family in _LAYERS
        if is_inexact and (later & _FINISHING) - {
            each.facts.family for each in self._readers.get(best.a, ())
        }:
            return None  # An activation is yet to come, which `a` has inside the layer.
        self._after_loop.discard(b)
        self._origins[b] = frozenset([best.a]), 0
        self._taken.add(best.a)
        self.found.append(best)
        return best.for_b(self._values[best.a.name])

    def _nearest(
        self, b: Activation, values: HostArray, limits: _Limits, candidates: _Depths, depth: float
    ) -> tuple[LayerMatch, float] | None:
        """With its error. One that is not as many layers on must be much the nearer."""
        options = [
            found
            for a in candidates
            if a.name in self._values and a.sketch.is_float and not a.is_looped
            if a not in self._taken or (not depth and a in self._origins[b][0])
            if math.prod(a.sketch.shape) == values.size
            for way in usual_ways(a.sketch.shape, may_transpose=True)
            for found in [LayerMatch(a, b, way, limits, self._main_step(a))]
            if way == identity(len(way)) or _fits(found, values)
        ]

        def rank(found: LayerMatch, clipped: float, plain: float) -> float:
            if candidates[found.a] == depth and _fits(found, values):
                return clipped
            return plain * _OUT_OF_PLACE if plain < _RELATED else math.inf

        sample = _sample(values)
        options.sort(key=lambda each: rank(each, *_errors(each, _sample(self._ours(each)), sample)))
        errors = {each: _errors(each, self._ours(each), values) for each in options[:_FINALISTS]}
        ranks = {each: rank(each, *error) for each, error in errors.items()}
        # Clipping at zero makes a layer equal its ReLU, which is the one that is meant.
        tied = [each for each in ranks if not ranks[each] > 1.02 * min(ranks.values())]
        best = min(tied, key=lambda each: errors[each][1], default=None)
        return best and (best, ranks[best])

    def _ours(self, found: LayerMatch) -> HostArray:
        return found.for_b(self._values[found.a.name])

    def _comes_nearer(self, found: LayerMatch, shape: tuple[int, ...]) -> bool:
        """Whether `b`, by itself, is nearer still to that value before its next layer."""
        ours, queue = _sample(self._ours(found)), [found.b]
        for each in queue:
            readers = self._readers.get(each, ()) if len(queue) < _LOOKAHEAD else ()
            queue += (reader for reader in readers if not _layers_in(reader) and reader not in queue)
        own, *later = (
            Noise.between(ours, self._free[each.name][1]).ratio
            if self._free.get(each.name, ((),))[0] == shape
            else math.inf
            for each in queue
        )
        least = min(later, default=math.inf)
        return least < _RELATED / 2 and least < 0.95 * own

    def _feeds_a_layer(self, b: Activation) -> bool:
        """One with weights. What that reads, the other model has too."""
        after = breadth_first(
            [b], lambda each: self._readers.get(each, ()) if each is b or each.facts.family in _MOVING else ()
        )
        return any(each.facts.family in _LAYERS and len(each.parents) == 1 for each in after if each is not b)

    def _is_unfinished(self, b: Activation, is_quantized: bool) -> bool:
        """Whether it is yet to be quantized, scaled or given its bias."""
        readers = self._readers.get(b, [])
        is_scalable = True
        while len(readers) == 1 and readers[0].facts.family in _MOVING:
            is_scalable &= readers[0].facts.family is not Family.TRANSPOSE  # Attention's factor is its own.
            readers = self._readers.get(readers[0], [])
        if len(readers) != 1 or readers[0].is_looped:
            return False
        reader, has_layer = readers[0], self._origins[b][1] > 0
        is_bias = reader.facts.family is Family.ADD or (
            reader.facts.family is Family.MULTIPLY and is_scalable
        )
        is_bias = is_bias and len(reader.parents) == 1 and has_layer
        is_scaled = not b.sketch.is_float or (reader.facts.family is Family.QUANTIZE and reader.is_quantized)
        return is_bias or (is_scaled and not is_quantized)

    def _after(self, origins: frozenset[Activation], depth: float) -> _Depths:
        """Each with the layers since."""
        starts = sorted(origins, key=lambda each: -each.number)
        queue = [each for each in starts if each.sketch.is_float] or starts
        depths, outside = dict.fromkeys(queue, 0.0), 0
        for each in queue:
            for reader in self._readers.get(each, ()) if outside < _MAX_CANDIDATES else ():
                own = depths[each] + _layers_in(reader)
                if reader not in depths and own <= depth + (_ATTENTION_LAYERS if depth % 1 else 1):
                    depths[reader], outside = own, outside + (not reader.is_looped)
                    queue.append(reader)
        return {
            each: own for each, own in depths.items() if each.number > starts[0].number or each in origins
        }

    def _main_step(self, a: Activation) -> Activation:
        each = a
        while (
            each.facts.family not in _LAYERS and len(each.parents) == 1 and each.parents[0] not in self._taken
        ):
            each = each.parents[0]
        return each if each.facts.family in _LAYERS else a
