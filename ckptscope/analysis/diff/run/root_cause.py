"""Finding the two nodes, one in each model, after which the runs no longer agree."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from ckptscope.analysis.diff.run.agreement import Agreement, Similarity, similarity
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.pairing.axes import identity, layouts, moved_axes, shape_class
from ckptscope.model import Family
from ckptscope.model.facts import Trait
from ckptscope.model.walk import breadth_first

_LAYERS = (Family.MATMUL, Family.CONV)
_SPATIAL = (Family.CONV, Family.POOL, Family.NORM, Family.RESIZE)
_MOVING = (Family.RESHAPE, Family.TRANSPOSE)
_MAY_IDLE = (Family.IDENTITY, Family.MULTIPLY, Family.DIVIDE)
_NEAR = 0.3
"""A relative error at which two activations are still recognisably the same one."""
_MUCH_CLOSER = 20
_MAX_FUSED_STEPS = 12
"""The steps in which a fused op may be spelt out."""


def family(activation: Activation) -> str:
    """The same for ops that do one job, in any dialect."""
    is_vague = activation.facts.family in (Family.OTHER, Family.MATH)
    return (activation.trait or activation.op) if is_vague else activation.facts.family


class Ancestry(NamedTuple):
    """The activations of one run by which an output that disagrees goes back to some that agree."""

    origins: dict[Activation, frozenset[Activation]]
    """For each, in order, the last activations before it that agree."""
    layers: dict[Activation, int]
    """The products and convolutions since those."""
    readers: dict[Activation, list[Activation]]


def ancestry_of(outputs: Sequence[Activation], agreement: Agreement) -> Ancestry:
    def differing(activations: Iterable[Activation]) -> list[Activation]:
        return [each for each in activations if each not in agreement.matches]

    found = breadth_first(differing(outputs), lambda each: differing(each.parents))
    ancestry = Ancestry({}, {}, {})
    for each in sorted(found, key=lambda each: each.number):
        ancestry.origins[each] = frozenset().union(
            *(ancestry.origins.get(parent, {parent}) for parent in each.parents)
        )
        before = max((ancestry.layers.get(parent, 0) for parent in each.parents), default=0)
        ancestry.layers[each] = before + (family(each) in _LAYERS)
        for parent in each.parents:
            ancestry.readers.setdefault(parent, []).append(each)
    return ancestry


def masked_faults(outputs: Sequence[Activation], agreement: Agreement) -> list[Similarity]:
    """Near misses behind outputs of `b` that would agree in any case, as class numbers do."""
    queue, seen, found = list(outputs), {*outputs}, []
    for each in queue:
        if each in agreement.matches and not each.sketch.is_informative:
            queue += [parent for parent in each.parents if parent not in seen]
            seen.update(each.parents)
        elif (
            each not in agreement.matches and each not in outputs and (near := agreement.nearest(each, _NEAR))
        ):
            found.append(near)
    return found


def root_cause(agreement: Agreement, a: Ancestry, b: Ancestry) -> Similarity | None:
    """The first activation of `b` in its ancestry that stands for one of `a`, and should equal it."""
    return _Search(agreement, a, b).first()


class _Search:
    def __init__(self, agreement: Agreement, a: Ancestry, b: Ancestry) -> None:
        self._agreement, self._a, self._b = agreement, a, b
        shifted = (each for each in agreement.matches if each.weights and len(each.parents) == 1)
        self._shifted = {each.parents[0]: each for each in shifted if family(each) is Family.ADD}
        """By a value, its sum with a constant, where that agrees."""

    def first(self) -> Similarity | None:
        for own, other, order in ((self._a, self._b, 1), (self._b, self._a, -1)):
            if (cell := _first_recurrent(own)) and (ends := _first_loop_results(other)):
                cells = [cell]
                for each in cells:  # Only its last step may be used.
                    cells += (e for e in own.readers.get(each, ()) if family(e) in (*_MOVING, Family.SLICE))
                pairs = (similarity(*(each, end)[::order]) for each in cells for end in ends)
                return min(pairs, key=lambda each: round(min(each.error, 9), 3))
        agreeing = (e for e in self._agreement.b if e in self._agreement.matches and e.sketch.is_informative)
        used = breadth_first((each for each in agreeing if each.sketch.is_float), lambda each: each.parents)
        for each, origins in self._b.origins.items():
            if each in used and not (self._b.layers[each] or any(e.sketch.is_float for e in origins)):
                continue  # A mask in another form, which an earlier layer has used rightly.
            found = self._counterpart(each)
            if found is not None and not self._is_coincidence(found):
                return self._idle_step(found) or self._wrong_order(found) or self._with_fused_steps(found)
        return None

    def _matches(self, activations: Iterable[Activation]) -> set[Activation]:
        """The equals in `a` of activations of `b`."""
        return {found.a for each in activations for found in self._agreement.matches.get(each, ())}

    def _origins(self, each: Activation, ancestry: Ancestry) -> Iterator[Activation]:
        """A layer into whose bias a norm's shift was folded reads the value before that shift."""
        yield from ancestry.origins[each]
        if family(each) in _LAYERS:
            read = (move for parent in each.parents for move in _moves_to(parent))
            yield from (
                self._shifted[move] for move in read if move in ancestry.origins and move in self._shifted
            )

    def _counterpart(self, b: Activation) -> Similarity | None:
        origins = self._matches(move for origin in self._origins(b, self._b) for move in _moves_to(origin))
        depth = self._b.layers[b]
        related = [
            similarity(a, b)
            for a in self._a.origins
            if (self._a.layers[a], a.sketch.is_float) == (depth, b.sketch.is_float)
            and any(not origins.isdisjoint(_moves_to(origin)) for origin in self._origins(a, self._a))
        ]
        closest = min(related, key=lambda found: found.error, default=None)
        alike = [found for found in related if family(found.a) == family(b)]
        if closest is not None and closest.error < _NEAR:
            return next((found for found in alike if found.error <= 2 * closest.error), closest)
        if b.trait is Trait.SUPPRESSION:  # Its indices have another form in each format.
            return next((similarity(a, b) for a in self._a.origins if a.trait is b.trait), None)
        if not b.sketch.is_informative and not any(found.a.sketch.is_informative for found in alike[:1]):
            return None
        fitting = [found for found in related if _fits(found.a, b)]
        choices = [found for found in alike if found.permutation is not None] or fitting
        if not choices and family(b) in (*_LAYERS, *_SPATIAL):
            choices = alike
        if not choices and not depth and len(b.parents) == 1 and b.parents[0] in self._agreement.matches:
            # Only this model has the step.
            choices = [similarity(a, b) for a in sorted(origins, key=lambda a: -a.number) if _fits(a, b)]
            choices = choices if family(b) not in _MOVING else []
        return next(iter(choices), None)

    def _is_coincidence(self, found: Similarity) -> bool:
        """Whether the models only take different routes, and come much closer again within the layer."""
        if family(found.a) == family(found.b) in (*_LAYERS, *_SPATIAL, Family.ACTIVATION, Trait.SUPPRESSION):
            return False
        within = min(found.error, 1.0) / _MUCH_CLOSER
        return any(
            later.sketch.is_informative and self._agreement.nearest(later, within) is not None
            for later in self._ahead(found.b)
        )

    def _ahead(self, start: Activation) -> list[Activation]:
        """Up to the next layer, and short of a residual sum, which would thin out any error."""
        queue = [start]
        for each in queue:
            for reader in self._b.readers.get(each, ()) if len(queue) <= _MAX_FUSED_STEPS else ():
                is_sum = family(reader) is Family.ADD and any(
                    p in self._agreement.matches for p in reader.parents
                )
                if not (reader in queue or is_sum or self._b.layers[reader] > self._b.layers[start] + 1):
                    queue.append(reader)
        return queue[1:]

    def _idle_step(self, found: Similarity) -> Similarity | None:
        """A step of `b` just before that changes nothing, where `a` has one that does."""
        is_skipped = family(found.a) == family(found.b)
        for theirs in found.b.parents:
            while family(theirs) in _MOVING and theirs in self._agreement.matches:
                theirs = theirs.parents[0]
            before = (
                self._matches(theirs.parents) & self._matches([theirs])
                if family(theirs) in _MAY_IDLE
                else set()
            )
            for ours in self._a.origins if before else ():
                is_step = family(ours) not in (*_MOVING, *_LAYERS) and before.issuperset(ours.parents)
                is_alike = (is_skipped and ours.number < found.a.number) or family(ours) == family(theirs)
                if is_step and is_alike and _fits(ours, theirs):
                    return similarity(ours, theirs)
        return None

    def _wrong_order(self, found: Similarity) -> Similarity | None:
        """Values that were only moved have an equal in `a` in any order; the next op shows a wrong one."""
        a, b = found.a, found.b
        if family(a) != family(b) or len(a.parents) != len(b.parents) or found.error < _NEAR:
            return None
        for ours, theirs in zip(a.parents, b.parents, strict=True):
            moves_a, moves_b = _moves_to(ours), _moves_to(theirs)
            if moves_a[-1] not in self._matches(moves_b[-1:]) or self._has_right_layout(ours, theirs, b):
                continue
            moved_a, moved_b = moves_a[:-1] or moves_a, moves_b[:-1]
            if misplaced := next(
                (each for each in moved_b if family(each) is Family.TRANSPOSE), next(iter(moved_b), None)
            ):
                other = min(
                    moved_a, key=lambda each: (family(each) != family(misplaced), not _fits(each, misplaced))
                )
                return Similarity(other, misplaced, math.inf, identity(len(other.sketch.shape)))
        return None

    def _has_right_layout(self, ours: Activation, theirs: Activation, reader: Activation) -> bool:
        matches = self._agreement.matches.get(theirs, ())
        shape, way = (
            ours.sketch.shape,
            next((match.permutation for match in matches if match.a is ours), None),
        )
        fine = list(layouts(len(shape))) if family(reader) in _SPATIAL else [identity(len(shape))]
        is_turned = reader.facts.layouts not in ((), ("oi", "io"))
        if family(reader) is Family.MATMUL and (is_turned or ours.op != theirs.op):
            return way is not None  # An attribute may do the transposing.
        if family(reader) not in (*_SPATIAL, Family.MATMUL, Family.RESHAPE):
            return way is not None  # Most ops take any layout.
        return way is not None and moved_axes(shape, way) in [moved_axes(shape, each) for each in fine]

    def _with_fused_steps(self, found: Similarity) -> Similarity:
        """Where one model does in one node what the other does in several, the end of those."""
        if family(found.a) is Family.NORM and family(found.b) is not Family.NORM:
            layers = self._b.layers
            spelled = [each for each in self._ahead(found.b) if layers[each] == layers[found.b]]
            ends = (similarity(a, b) for a, _ in _tail(found.a, self._a) for b in spelled)
            if (end := min(ends, key=lambda each: each.error, default=found)).error < found.error / 1.5:
                return end
        options = [
            *((similarity(a, found.b), weights - found.b.weights) for a, weights in _tail(found.a, self._a)),
            *((similarity(found.a, b), weights - found.a.weights) for b, weights in _tail(found.b, self._b)),
        ]
        closest = min((option for option, _ in options), key=lambda option: option.error)
        if closest.error < min(found.error / 2, _NEAR):
            return closest
        if found.error < _NEAR or family(found.b) not in _LAYERS:
            return found
        return min(options, key=lambda option: abs(option[1]))[0]


def _first_recurrent(ancestry: Ancestry) -> Activation | None:
    """Where the first value that differs is that of a recurrent layer in one node."""
    first = next((each for each in ancestry.origins if each.sketch.is_float), None)
    return first if first and first.facts.family is Family.RECURRENT else None


def _first_loop_results(ancestry: Ancestry) -> list[Activation]:
    """Where the first values that differ are in a loop, those that it gives."""
    floats = [each for each in ancestry.origins if each.sketch.is_float and each.sketch.norm]
    if not floats or not (floats[0].is_looped or any(parent.is_looped for parent in floats[0].parents)):
        return []
    after = dropwhile(lambda each: each.is_looped, floats)
    results = takewhile(lambda each: not each.is_looped and family(each) not in _LAYERS, after)
    return [each for each in results if any(parent.is_looped for parent in each.parents)]


def main_step(last: Activation, other: Activation) -> Activation:
    """`last` or, where it is the bias of a layer that `other` does in one node, that layer."""
    each = last
    while family(each) in (*_MOVING, Family.SLICE) and each.parents:
        each = each.parents[0]
    if family(each) is Family.RECURRENT:
        return each
    each = last
    while family(other) in _LAYERS and family(each) not in _LAYERS and len(each.parents) == 1:
        if not _is_fusable(each):
            break
        each = each.parents[0]
    return each if family(each) == family(other) else last


def _moves_to(activation: Activation) -> list[Activation]:
    """It, and those before it that hold the same values, back to the one that computed them."""
    moves = [activation]
    while family(moves[-1]) in _MOVING and len(moves) < _MAX_FUSED_STEPS:
        moves.append(moves[-1].parents[0])
    return moves


def _is_fusable(activation: Activation) -> bool:
    return bool(activation.weights) or family(activation) in (Family.IDENTITY, Family.RESHAPE)


def _fits(a: Activation, b: Activation) -> bool:
    return shape_class(a.sketch.shape) == shape_class(b.sketch.shape)


def _tail(start: Activation, ancestry: Ancestry) -> Iterator[tuple[Activation, int]]:
    """`start` and the biases and scales applied to it, each with the weights that were read up to there."""
    each, weights = start, start.weights
    for _ in range(_MAX_FUSED_STEPS):
        yield each, weights
        readers = ancestry.readers.get(each, [])
        if len(readers) != 1 or len(readers[0].parents) != 1 or family(readers[0]) in _LAYERS:
            return
        each = readers[0]
        if not _is_fusable(each):
            return
        weights += each.weights
