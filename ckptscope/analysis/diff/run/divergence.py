"""What two traces say: whether the models agree, and where they first differ."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ckptscope.analysis.diff.run.accuracy import Noise
from ckptscope.analysis.diff.run.agreement import MAX_ROUNDING, Agreement, Similarity, Tolerance, similarity
from ckptscope.analysis.diff.run.feeding import SharedInput
from ckptscope.analysis.diff.run.layer_matches import LayerMatch
from ckptscope.analysis.diff.run.output_values import (
    Summary,
    are_ids,
    as_array,
    as_numbers,
    have_same_items,
    shapes_fit,
)
from ckptscope.analysis.diff.run.outputs import is_open, paired_outputs, usual_ways
from ckptscope.analysis.diff.run.recording import FLOAT32_EPSILON, Activation
from ckptscope.analysis.diff.run.report import Compared, Divergence, RunDiff
from ckptscope.analysis.diff.run.root_cause import Ancestry, ancestry_of, main_step, masked_faults, root_cause
from ckptscope.analysis.diff.run.runner import Runner, Trace
from ckptscope.analysis.pairing.axes import moved_axes
from ckptscope.analysis.report import NotChecked
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.distance import DistanceReducer
from ckptscope.errors import UsageError
from ckptscope.model import Tensor
from ckptscope.runtime.arrays import HostArray

_MAX_ACCEPTED = 32
_MAX_ROUNDING_EPSILONS = 4096
"""In epsilons: no larger error is looked into as possible rounding."""
_SENSITIVITY_MARGIN = 4
_MAX_STEPS = 8
_GAVE_UP = "the search gave up after {} errors that rounding explains; `rtol=` sets a tolerance"


class DivergenceSearch:
    def __init__(
        self, a: Runner, b: Runner, trace_a: Trace, trace_b: Trace, tolerance: Tolerance | None
    ) -> None:
        for runner, trace in ((a, trace_a), (b, trace_b)):
            if not trace.outputs:
                raise UsageError(
                    "its outputs hold no values to compare",
                    where=runner.model.path,
                    hint="Name other tensors with `fetch=`.",
                )
        self._a, self._b, self._trace_a, self._trace_b = a, b, trace_a, trace_b
        self._tolerance = tolerance
        self._agreement = Agreement(trace_a.activations, trace_b.activations, tolerance)
        self._matches = self._agreement.matches
        self._names, self._inputs = paired_outputs(a, b), list[SharedInput]()
        self._refuted: dict[tuple[Activation, Activation], str] = {}
        """Outputs whose sketches agree and whose values do not, each with a remark that may be empty."""

    def result(self, inputs: list[SharedInput]) -> RunDiff:
        self._inputs = inputs
        found, accepted = self._find(), 0
        while found is not None and self._tolerance is None and self._is_rounding(found):
            if accepted == _MAX_ACCEPTED:
                gave_up = NotChecked(found.b.name, _GAVE_UP.format(accepted))
                return replace(self._report(inputs, None, is_first=True), not_checked=[gave_up])
            self._agreement.accept_as_rounding(found)
            found, accepted = self._find(), accepted + 1
        if found is None:
            self._verify_outputs()
            found = self._find() if self._refuted else None
        return self._report(inputs, found, is_first=True)

    def result_at(self, inputs: list[SharedInput], place: LayerMatch | None) -> RunDiff:
        """For models that are not meant to be equal, with a place that was found in another way."""
        self._inputs, found = inputs, None
        self._verify_outputs()
        if place is not None:
            ours, theirs = (
                {e.name: e for e in trace.activations} for trace in (self._trace_a, self._trace_b)
            )
            if place.a.name in ours and place.b.name in theirs:
                found = similarity(ours[place.a.name], theirs[place.b.name])._replace(permutation=place.way)
        return self._report(inputs, found, is_first=False)

    def _report(self, inputs: list[SharedInput], found: Similarity | None, *, is_first: bool) -> RunDiff:
        outputs = self._output_pairs()
        measured = self._measure([*outputs, *filter(None, [found])])
        divergence = found and self._divergence(measured.pop(), is_first)
        agreeing = [
            self._matches[each][0]
            for each in self._trace_b.activations
            if each in self._matches and each.node and not each.stage
        ]
        only_a, only_b = self._left_over()
        unknown = [*_showing_nothing(measured), *self.unpaired()]
        result = RunDiff(
            self._a.model, self._b.model, inputs, measured, agreeing, divergence, only_a, only_b, unknown
        )
        keys = {name: key for each in (self._b, self._a) for key, name in each.keys.items()}
        return replace(result, keys=keys, lacks_outputs=self._needs_all() and bool(only_a or only_b))

    def _needs_all(self) -> bool:
        """Whether both models state their outputs, so that each must have its counterpart."""
        return self._names is not None and not self._a.known_fetches

    def _left_over(self) -> tuple[list[str], list[str]]:
        if self._names is not None:
            return self._names.only_a, self._names.only_b
        outputs = self._output_pairs()
        return (
            [] if self._a.is_guessed else self._uncompared(self._trace_a, outputs),
            [] if self._b.is_guessed else self._uncompared(self._trace_b, outputs),
        )

    def unpaired(self) -> Iterator[NotChecked]:
        """Fetches and outputs for which the other model may have something that its run did not compute."""
        sides = (self._a, self._b, "B"), (self._b, self._a, "A")
        for names, (own, other, label) in zip(self._left_over(), sides, strict=True):
            if not self._needs_all() and not is_open(own, other):
                reason = f"nothing that {label} computed stands for it; `fetch=` can name its tensor too"
                yield from (NotChecked(name, reason) for name in names)

    def _verify_outputs(self) -> None:
        """A sketch has only a norm's resolution, so outputs that agree by theirs are compared in full."""
        pairs = [found for found in self._output_pairs() if self._agrees(found)]
        for found, x, y in self._with_values(pairs):
            if (how := self._difference(found, x, y)) is not None:
                self._refuted[found.a, found.b] = how
        for pair in self._refuted:
            for each in pair:
                self._matches.pop(each, None)

    def _difference(self, found: Similarity, ours: HostArray, theirs: HostArray) -> str | None:
        """None if they agree. It is empty where the figures say how they differ."""
        if not have_same_items(
            self._trace_a.results.get(found.a.name), self._trace_b.results.get(found.b.name)
        ):
            return "their items differ in number, shape or keys"
        ways = dict.fromkeys([found.permutation or (), *usual_ways(ours.shape, may_transpose=True)])
        turned = [ours.transpose(way) for way in ways]
        fitting = [each for each in turned if self._names is None or shapes_fit(each, theirs)]
        if any(self._are_close(found, each, theirs.reshape(each.shape)) for each in fitting):
            return None
        is_reshaped = self._names is not None and not shapes_fit(turned[0], theirs)
        return f"the shapes are {list(ours.shape)} and {list(theirs.shape)}" if is_reshaped else ""

    def _are_close(self, found: Similarity, ours: HostArray, theirs: HostArray) -> bool:
        x, y = as_numbers(ours), as_numbers(theirs)
        if x is None or y is None or np.array_equal(x, y):
            return True
        noise = Noise.in_output(x, y)
        norm = math.sqrt(max(noise.signal, Noise.in_output(y, x).signal))
        error = math.sqrt(noise.error) / norm if norm else math.inf if noise.error else 0.0
        if self._tolerance is not None:
            return error <= self._tolerance.allowed(norm, ours.size)
        # Rounding can change an id too, but only where it was seen to be large.
        if are_ids(x) and are_ids(y) and max(found.a.epsilon, found.b.epsilon) <= FLOAT32_EPSILON:
            return self._agreement.has_accepted
        return error <= 2 * max(_largest_rounding(found), found.error)

    def _find(self) -> Similarity | None:
        agreement, ours, theirs = self._agreement, self._trace_a.outputs, self._trace_b.outputs
        masked = masked_faults(theirs, agreement)
        wrong = [found for found in self._output_pairs() if not self._agrees(found)] + masked
        if not wrong:
            return None
        ancestry_a = ancestry_of([*ours, *(found.a for found in wrong)], agreement)
        ancestry_b = ancestry_of([found.b for found in wrong], agreement)
        return (
            root_cause(agreement, ancestry_a, ancestry_b) or _first_steps(ancestry_a, ancestry_b) or wrong[0]
        )

    def _agrees(self, found: Similarity) -> bool:
        is_refuted = (found.a, found.b) in self._refuted
        return not is_refuted and self._agreement.agrees(found) and not self._is_turned(found)

    def _is_turned(self, found: Similarity) -> bool:
        """Whether an output has its axes in an order that no format's layout explains."""
        shape = found.a.sketch.shape
        if self._names is None or found.permutation is None:
            return False
        ways = usual_ways(shape, may_transpose=self._a.may_transpose(self._b, self._inputs))
        return moved_axes(shape, found.permutation) not in [moved_axes(shape, way) for way in ways]

    def _output_pairs(self) -> list[Similarity]:
        if self._names is None:
            return self._by_value(list(self._trace_a.outputs), list(self._trace_b.outputs))
        pairs = []
        for x, y in self._names.pairs:
            ours, theirs = self._trace_a.by_output[x], self._trace_b.by_output[y]
            is_plain = len(ours) == len(theirs) == 1
            pairs += [similarity(ours[0], theirs[0])] if is_plain else self._by_value([*ours], [*theirs])
        return pairs

    def _by_value(self, ours: list[Activation], theirs: list[Activation]) -> list[Similarity]:
        """For guessed outputs and the parts of an opaque one: those that agree, then the nearest."""
        # Where a model's outputs are guesses or were not chosen, the other's may be any of its activations.
        open_a, open_b = is_open(self._a, self._b), is_open(self._b, self._a)
        pairs, left_a, left_b = [], dict.fromkeys(ours), dict.fromkeys(theirs)
        for outputs, may_be_any in ((theirs, open_a), (ours, open_b)):
            for each in outputs:
                matches = self._matches.get(each, []) if each in left_a or each in left_b else []
                ends = [match for match in matches if match.a in ours and match.b in theirs]
                for match in (ends or (matches if may_be_any else []))[:1]:
                    pairs.append(match)
                    left_a.pop(match.a, None)
                    left_b.pop(match.b, None)
        if pairs and ((open_a and not left_b) or (open_b and not left_a)):
            return pairs
        rest = [similarity(a, b) for b in left_b for a in left_a]
        for found in sorted(rest, key=lambda found: (found.permutation is None, found.error)):
            if found.a in left_a and found.b in left_b:
                pairs.append(found)
                del left_a[found.a], left_b[found.b]
        return pairs

    def _uncompared(self, trace: Trace, pairs: list[Similarity]) -> list[str]:
        compared = {each for found in pairs for each in (found.a, found.b)}
        return [each.name for each in trace.outputs if each not in compared and each not in self._matches]

    def _is_rounding(self, found: Similarity) -> bool:
        """Whether either model, given inputs as inexact as those here are, differs as much from itself."""
        if not found.error <= _largest_rounding(found):
            return False
        error = max(self._agreement.inherited(found.b), found.a.epsilon, found.b.epsilon)
        for runner, trace, each in ((self._a, self._trace_a, found.a), (self._b, self._trace_b, found.b)):
            origins = sorted(
                ancestry_of([each], self._agreement).origins.get(each, ()), key=lambda origin: origin.number
            )
            if origins and found.error <= _SENSITIVITY_MARGIN * runner.sensitivity(
                each, origins, trace.feeds, error
            ):
                return True
        return False

    def _with_values(self, pairs: list[Similarity]) -> Iterator[tuple[Similarity, HostArray, HostArray]]:
        ours = _values(self._a, self._trace_a, [found.a for found in pairs])
        theirs = _values(self._b, self._trace_b, [found.b for found in pairs])
        return zip(pairs, ours, theirs, strict=True)

    def _measure(self, pairs: list[Similarity]) -> list[Compared]:
        measured = []
        for found, x, y in self._with_values(pairs):
            distance = None
            if found.permutation is not None:
                tensors = Tensor.from_array("a", x.transpose(found.permutation)), Tensor.from_array("b", y)
                distance = Scanner(jobs=1).reduce(DistanceReducer(), *tensors)
            agrees = self._agrees(found)
            measured.append(Compared(found.a, found.b, found.permutation, distance, agrees, Summary.of(x)))
        return measured

    def _remark(self, at: Compared) -> str:
        """What became of an output that is there, but not as it should be."""
        if (at.a, at.b) in self._refuted:
            return self._refuted[at.a, at.b]
        if at.b not in self._trace_b.outputs or at.a not in self._trace_a.outputs:
            return ""
        if self._agreement.agrees(similarity(at.a, at.b)):
            return f"the values are the same, but B has its axes in the order {list(at.permutation or ())}"
        others = (
            e.a for e in self._matches.get(at.b, ()) if e.a in self._trace_a.outputs and e.a is not at.a
        )
        key_of = {name: key for key, name in self._a.keys.items()}
        return next(
            (f"B has the values of A's {key_of.get(each.name, each.name)} there" for each in others), ""
        )

    def _divergence(self, at: Compared, is_first: bool) -> Divergence:
        if not is_first:
            return Divergence(at._replace(agrees=False), at.a, at.b, [at.a], [at.b], None)
        steps_a, steps_b = self._steps(at.a), self._steps(at.b)
        before = [parent for step in steps_b for parent in step.parents if parent in self._matches]
        read = {parent for step in steps_a for parent in step.parents}
        matches = [match for each in before for match in self._matches[each]]
        last = max(matches, key=lambda match: (match.a in read, match.b.number, match.a.number), default=None)
        return Divergence(
            at._replace(agrees=False),
            main_step(at.a, at.b),
            main_step(at.b, at.a),
            steps_a,
            steps_b,
            last,
            self._remark(at),
        )

    def _steps(self, last: Activation) -> list[Activation]:
        return list(ancestry_of([last], self._agreement).origins)[-_MAX_STEPS:] or [last]


def _largest_rounding(found: Similarity) -> float:
    return min(_MAX_ROUNDING_EPSILONS * max(found.a.epsilon, found.b.epsilon), MAX_ROUNDING)


def _values(runner: Runner, trace: Trace, activations: Sequence[Activation]) -> list[HostArray]:
    """Only those that are no outputs take another run."""
    kept = [None if each.stage else as_array(trace.results.get(each.name)) for each in activations]
    arrays = [each for each in kept if each is not None]
    return arrays if len(arrays) == len(kept) else runner.values(activations, trace.feeds)


def _showing_nothing(outputs: Sequence[Compared]) -> Iterator[NotChecked]:
    sizes = [math.prod(each.b.sketch.shape) for each in outputs]
    for each, size in zip(outputs, sizes, strict=True):
        if not any(sizes):
            yield NotChecked(each.b.name, "it is empty, which shows nothing")
        elif each.agrees and each.b.sketch.non_finite[0]:
            yield NotChecked(each.b.name, "it is NaN in both models, which shows nothing")
        elif each.agrees and 0 < size == sum(each.b.sketch.non_finite):
            yield NotChecked(each.b.name, "it is all Inf in both models, which shows nothing")


def _first_steps(a: Ancestry, b: Ancestry) -> Similarity | None:
    """Where nothing can be paired, as when the sizes differ, what comes right after the last agreement."""
    firsts = [
        [each for each in side.origins if side.origins.keys().isdisjoint(each.parents)] for side in (a, b)
    ]
    return similarity(firsts[0][0], firsts[1][0]) if all(len(each) == 1 for each in firsts) else None
