"""Measuring paired tensors, and judging the way round in which they match."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from ckptscope.analysis.diff.noise import Rounding, is_computed, noise_of, rounding_of
from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.pairing.axes import (
    Permutation,
    aligned,
    identity,
    moved_axes,
    permuted,
    squeezed,
    ways_to,
)
from ckptscope.analysis.pairing.engine import Evidence, Match
from ckptscope.analysis.pairing.nearest import sample_distances
from ckptscope.analysis.pairing.side import Weights
from ckptscope.analysis.scan.scanner import Job, Scanner
from ckptscope.analysis.stats.distance import Distance, DistanceReducer, distance_json
from ckptscope.analysis.stats.moments import square_root
from ckptscope.errors import CkptscopeError
from ckptscope.model import Family

_MAX_WAYS = 4
"""That are measured in full, where samples cannot tell them apart."""
_CLEARLY_CLOSER = 0.6
_ARITHMETIC = 1e-5
"""The relative L2 error of a few steps in float32."""
_LAST_BITS = 2.5e-7
"""What two converters may differ by, when each has folded the same layers."""
_ADAPTED_ATOL = 1e-7
_PART_SLACK = 3
_MAX_SHARE = 0.9
"""Of its norm. A weight that is further off is lost, however coarse its scales are."""
_REORDERED_DISTANCE = 1e-3
"""Closer values may share a fingerprint only because it is taken in float32."""


class Status(StrEnum):
    """From the most severe to the least."""

    UNREADABLE = "unreadable"
    NON_FINITE = "non-finite"
    """Values became NaN or Inf."""
    TRANSPOSED = "transposed"
    """It matches, but the wrong way round for what uses it."""
    MISPLACED = "misplaced"
    """It matches, but has changed places with another in the graph."""
    SHAPE = "shape"
    REORDERED = "reordered"
    """The same values, in an order that no transpose gives."""
    RESCALED = "rescaled"
    """The same integers, but they are quantized with other scales or zero points."""
    CHANGED = "changed"
    QUANTIZED = "quantized"
    """It is no further from the other than its scheme explains."""
    ROUNDED = "rounded"
    """One side is the other, cast to a narrower type."""
    ADJUSTED = "adjusted"
    """Equal but for a factor or a layer norm that was folded in, or an offset that its format requires."""
    FOLDED = "folded"
    """One side is the other with the batch normalization after it folded in, and so is their bias."""
    CLOSE = "close"
    """Within the tolerance."""
    IDENTICAL = "identical"


ALIKE = (Status.IDENTICAL, Status.CLOSE, Status.FOLDED)
FAITHFUL = (*ALIKE, Status.ADJUSTED, Status.ROUNDED, Status.QUANTIZED)


@dataclass(frozen=True, slots=True)
class Pair:
    a: Entry
    b: Entry
    by: Evidence
    status: Status
    permutation: Permutation | None = None
    """The distance is from `a.transpose(permutation)` to `b`. None where the shapes do not fit."""
    distance: Distance | None = None
    expected: Permutation | None = None
    """For `Status.TRANSPOSED`, the permutation that would be right."""
    used_by: str | None = None
    """The node of `b` for which it is transposed or misplaced; None where other matrices set the rule."""
    error: CkptscopeError | None = None
    change: str = ""
    """What was done to one side before it was compared."""

    @property
    def faithful(self) -> bool:
        return self.status in FAITHFUL

    @property
    def rel_l2(self) -> float | None:
        return self.distance.rel_l2 if self.distance else None

    @property
    def equal(self) -> bool:
        return self.status in ALIKE

    def json(self) -> dict[str, Any]:
        ours, theirs = self.a.tensor, self.b.tensor
        return {
            "a": ours.name,
            "b": theirs.name,
            "equal": self.equal,
            "faithful": self.faithful,
            "status": self.status,
            "change": self.change or None,
            "paired_by": self.by,
            **distance_json(self.distance),
            "permutation": self.permutation,
            "expected_permutation": self.expected,
            "shapes": [ours.shape, theirs.shape],
            "dtypes": [self.a.stored_dtype.name, self.b.stored_dtype.name],
            "error": self.error and self.error.summary,
        }


def measure_pairs(
    a: Weights, b: Weights, matches: Sequence[Match], reducer: DistanceReducer, scanner: Scanner
) -> list[Pair]:
    """A pair for each match. Transposes are tried for the tensors that have sketches."""
    ways = [_ways_to_try(a, b, match) for match in matches]
    jobs = [
        Job(
            replace(reducer, rounding=_rounding(a, b, match)),
            aligned(a.entries[match.a].tensor, b.entries[match.b].tensor, way),
        )
        for match, tried in zip(matches, ways, strict=True)
        for way in tried
    ]
    results = iter(list(scanner.scan(jobs)))
    pairs = []
    for match, tried in zip(matches, ways, strict=True):
        outcomes = {way: next(results) for way in tried}
        texts = (side.changes[key].text for side, key in ((a, match.a), (b, match.b)) if key in side.changes)
        change = max(texts, key=len, default="")
        pair = Pair(a.entries[match.a], b.entries[match.b], match.by, Status.SHAPE, change=change)
        if error := next((each for each in outcomes.values() if isinstance(each, CkptscopeError)), None):
            pair = replace(pair, status=Status.UNREADABLE, error=error)
        elif distances := {way: each for way, each in outcomes.items() if isinstance(each, Distance)}:
            pair = _judged(a, b, pair, distances)
        if pair.distance is not None:
            pair = replace(pair, status=_explained(a, b, pair, pair.distance, scanner))
        if match.doubt and pair.faithful:
            pair = replace(pair, status=Status.MISPLACED, change=match.doubt)
        pairs.append(pair)
    return pairs


def _rounding(a: Weights, b: Weights, match: Match) -> Rounding | None:
    """Values of one type differ by no rounding, unless an adapter's update was added to them."""
    x, y = a.source(match.a), b.source(match.b)
    if x.tensor.dtype == y.tensor.dtype and not (is_computed(x) or is_computed(y)):
        return None
    ours, theirs = rounding_of(x.tensor.dtype), rounding_of(y.tensor.dtype)
    if not (ours.rtol and theirs.rtol):
        return None
    # The update is added in float32, and the sum may be far smaller than its terms.
    return Rounding(
        max(ours.rtol, theirs.rtol),
        max(ours.atol, theirs.atol, _ADAPTED_ATOL * (is_computed(x) or is_computed(y))),
    )


def _explained(a: Weights, b: Weights, pair: Pair, distance: Distance, scanner: Scanner) -> Status:
    """The status, once arithmetic, rounding and quantization are allowed for."""
    keys = ((a, pair.a.tensor.name), (b, pair.b.tensor.name))
    changes = [side.changes[key] for side, key in keys if key in side.changes]
    terms = [each.terms for each in changes if each.terms is not None]
    is_lossless = all(each.is_lossless for each in changes)
    if pair.equal:
        is_folded = bool(terms) and not pair.change.startswith("gate")
        return Status.ADJUSTED if not is_lossless else Status.FOLDED if is_folded else pair.status
    is_open = pair.status is Status.CHANGED or (pair.status is Status.ROUNDED and terms)
    if not is_open or distance.became_finite or distance.l2 is None:
        return pair.status
    if not changes and _is_rescaled(pair, scanner):
        return Status.RESCALED
    sources = [side.source(key) for side, key in keys]
    norm = square_root(min(distance.squares_a, distance.squares_b))
    size, root = max([norm, *terms]), math.sqrt(distance.count)
    are_exports = a.is_converted and not (a.names_layers or b.names_layers)
    if are_exports and not changes and distance.l2 <= _LAST_BITS * norm:
        return Status.ROUNDED
    if terms and distance.l2 <= _ARITHMETIC * size:
        return Status.FOLDED if is_lossless else Status.ADJUSTED
    roundings = [rounding_of(each.tensor.dtype) for each in sources]
    allowed = _ARITHMETIC * size + sum(each.rtol / 2 * size + each.atol * root for each in roundings)
    if (terms or not is_lossless) and distance.l2 <= allowed:
        return Status.ROUNDED
    try:
        noises = {each.tensor: noise for each in sources if (noise := noise_of(each, scanner))}
    except CkptscopeError:
        return pair.status
    for whole, noise in noises.items():
        # The scales of a part may be larger than those of the whole are on average.
        allowed += noise.relative * norm + noise.rms * root * min(
            math.sqrt(whole.size / distance.count), _PART_SLACK
        )
    is_lost = distance.l2 > _MAX_SHARE * norm and all(
        0 < (e.scheme.bits if e.scheme else 1) < 16 for e in sources
    )
    is_within = distance.l2 <= allowed and distance.largest <= allowed / root + sum(
        n.largest for n in noises.values()
    )
    return Status.QUANTIZED if noises and is_within and not is_lost else pair.status


def _ways_to_try(a: Weights, b: Weights, match: Match) -> list[Permutation]:
    """The likeliest first."""
    x, y = a.entries[match.a].tensor, b.entries[match.b].tensor
    if not (a.sketches or b.sketches or match.a in a.taken):
        return [identity(x.ndim)] if x.shape == y.shape else []
    ways = list(ways_to(x.shape, y.shape))
    if match.by == "rename" and match.a in a.taken:  # The format says how it must lie.
        return ways[:1] if squeezed(x.shape) == squeezed(y.shape) else []
    if len(ways) < 2 or match.a not in a.sketches or match.b not in b.sketches:
        return ways[:1]
    if expected := _expected_way(a, b, match.a, match.b):
        ways = [expected, *(way for way in ways if moved_axes(x.shape, way) != moved_axes(x.shape, expected))]
    apart = sample_distances(a.sketches[match.a].sample, b.sketches[match.b].sample, ways)
    if min(apart) < apart[0] and not min(apart) < _CLEARLY_CLOSER * apart[0]:
        return ways[:1]
    return [way for way, distance in zip(ways, apart, strict=True) if distance == min(apart)][:_MAX_WAYS]


def _expected_way(a: Weights, b: Weights, key_a: str, key_b: str) -> Permutation | None:
    """How the ops that use the two tensors need them to be related."""
    axes_a, axes_b = a.axes(key_a), b.axes(key_b)
    if _are_used_alike(a, b, key_a, key_b):
        return identity(len(a.shape(key_a)))
    if axes_a is None or axes_b is None or len(axes_a) != len(axes_b):
        return None
    way = tuple(map(axes_a.index, axes_b))
    return way if permuted(a.entries[key_a].tensor.shape, way) == b.entries[key_b].tensor.shape else None


def _are_used_alike(a: Weights, b: Weights, key_a: str, key_b: str) -> bool:
    """Whether they are the same variable of the same kind of layer, which has only one way to lie."""
    x, y = a.use(key_a), b.use(key_b)
    if not (x and y and x.is_direct and y.is_direct and x.scope.graph.dialect is y.scope.graph.dialect):
        return False
    is_alike = (x.node.op, x.position[-1], a.shape(key_a)) == (y.node.op, y.position[-1], b.shape(key_b))
    return is_alike and x.scope.graph.dialect.keeps_layers and x.facts.family is not Family.MULTIPLY


def _judged(a: Weights, b: Weights, pair: Pair, distances: dict[Permutation, Distance]) -> Pair:
    way = min(distances, key=lambda way: (distances[way].changed > 0, distances[way].squares_apart))
    distance, key_a, key_b = distances[way], pair.a.tensor.name, pair.b.tensor.name
    pair = replace(pair, status=_status(distance), permutation=way, distance=distance)
    if key_a not in a.sketches or key_b not in b.sketches:
        return pair
    shape = pair.a.tensor.shape
    expected = _expected_way(a, b, key_a, key_b) if len(ways_to(shape, pair.b.tensor.shape)) > 1 else None
    if expected and moved_axes(shape, way) != moved_axes(shape, expected) and (use := b.use(key_b)):
        return replace(pair, status=Status.TRANSPOSED, expected=expected, used_by=use.node.name)
    is_far = pair.status is Status.CHANGED and (distance.rel_l2 or math.inf) > _REORDERED_DISTANCE
    if is_far and distance.finite and a.sketches[key_a].fingerprint == b.sketches[key_b].fingerprint:
        return replace(pair, status=Status.REORDERED)
    return pair


def _is_rescaled(pair: Pair, scanner: Scanner) -> bool:
    """Whether weights that differ have the same integers."""
    if pair.equal or pair.permutation is None or not (pair.a.quantization and pair.b.quantization):
        return False
    codes = aligned(pair.a.stored[0], pair.b.stored[0], pair.permutation)
    return (
        pair.a.quantization != pair.b.quantization and not scanner.reduce(DistanceReducer(), *codes).changed
    )


def _status(distance: Distance) -> Status:
    if distance.became_nan or distance.became_inf:
        return Status.NON_FINITE
    if not distance.beyond_tolerance:
        return Status.CLOSE if distance.changed else Status.IDENTICAL
    return Status.CHANGED if distance.beyond_cast else Status.ROUNDED
