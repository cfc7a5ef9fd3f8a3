"""What two traces say: whether the models agree, and where they first differ."""

from __future__ import annotations

import math
from dataclasses import replace

from ckptscope.analysis.diff.run.agreement import Agreement, Similarity, Tolerance, similarity
from ckptscope.analysis.diff.run.feeding import (
    SharedInput,
)
from ckptscope.analysis.diff.run.landmarks import Landmark
from ckptscope.analysis.diff.run.outputs import is_open, paired_outputs, usual_ways
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.report import Compared, Divergence, RunDiff
from ckptscope.analysis.diff.run.root_cause import Ancestry, ancestry_of, main_step, masked_faults, root_cause
from ckptscope.analysis.diff.run.runner import Runner, Trace
from ckptscope.analysis.pairing.axes import moved_axes
from ckptscope.analysis.report import NotChecked
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.stats.distance import DistanceReducer
from ckptscope.errors import UsageError
from ckptscope.model import Tensor

_MAX_ACCEPTED = 32
_MAX_ROUNDING_EPSILONS = 4096
"""In epsilons: no larger error is looked into as possible rounding."""
_MAX_ROUNDING = 0.1
_SENSITIVITY_MARGIN = 4
_MAX_STEPS = 8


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
        self._allows_rounding = tolerance is None
        self._agreement = Agreement(trace_a.activations, trace_b.activations, tolerance)
        self._matches = self._agreement.matches
        self._names, self._inputs = paired_outputs(a, b), list[SharedInput]()

    def result(self, inputs: list[SharedInput]) -> RunDiff:
        self._inputs = inputs
        found = self._find()
        for _ in range(_MAX_ACCEPTED if self._allows_rounding else 0):
            if found is None or not self._is_rounding(found):
                break
            self._agreement.accept_as_rounding(found)
            found = self._find()
        return self._report(inputs, found, is_first=True)

    def result_at(self, inputs: list[SharedInput], place: Landmark | None) -> RunDiff:
        """For models that are not meant to be equal, with a place that was found in another way."""
        self._inputs, found = inputs, None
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
        if self._names is not None:
            only_a, only_b = self._names.only_a, self._names.only_b
        else:
            only_a = [] if self._a.is_guessed else self._uncompared(self._trace_a, outputs)
            only_b = [] if self._b.is_guessed else self._uncompared(self._trace_b, outputs)
        void = (each.b for each in measured if each.agrees and each.b.sketch.non_finite[0])
        unknown = [NotChecked(each.name, "it is NaN in both models, which shows nothing") for each in void]
        if not any(math.prod(each.b.sketch.shape) for each in measured):
            unknown += (NotChecked(each.b.name, "it is empty, which shows nothing") for each in measured)
        result = RunDiff(
            self._a.model, self._b.model, inputs, measured, agreeing, divergence, only_a, only_b, unknown
        )
        keys = {name: key for each in (self._b, self._a) for key, name in each.keys.items()}
        return replace(result, keys=keys, lacks_outputs=self._names is not None and bool(only_a or only_b))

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
        return self._agreement.agrees(found) and not self._is_turned(found)

    def _is_turned(self, found: Similarity) -> bool:
        """Whether an output has its axes in an order that no format's layout explains."""
        shape = found.a.sketch.shape
        if self._names is None or found.permutation is None:
            return False
        ways = usual_ways(shape, may_turn=self._a.may_turn(self._b, self._inputs))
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
        """For guessed outputs, and the parts of a list: those that agree, then the rest by closeness."""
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
        epsilon = max(found.a.epsilon, found.b.epsilon)
        if not found.error <= min(_MAX_ROUNDING_EPSILONS * epsilon, _MAX_ROUNDING):
            return False
        error = max(self._agreement.inherited(found.b), epsilon)
        for runner, trace, each in ((self._a, self._trace_a, found.a), (self._b, self._trace_b, found.b)):
            origins = sorted(
                ancestry_of([each], self._agreement).origins.get(each, ()), key=lambda origin: origin.number
            )
            if origins and found.error <= _SENSITIVITY_MARGIN * runner.sensitivity(
                each, origins, trace.feeds, error
            ):
                return True
        return False

    def _measure(self, pairs: list[Similarity]) -> list[Compared]:
        ours = self._a.values([found.a for found in pairs], self._trace_a.feeds)
        theirs = self._b.values([found.b for found in pairs], self._trace_b.feeds)
        measured = []
        for found, x, y in zip(pairs, ours, theirs, strict=True):
            distance = None
            if found.permutation is not None:
                tensors = Tensor.from_array("a", x.transpose(found.permutation)), Tensor.from_array("b", y)
                distance = Scanner(jobs=1).reduce(DistanceReducer(), *tensors)
            measured.append(Compared(found.a, found.b, found.permutation, distance, self._agrees(found)))
        return measured

    def _remark(self, at: Compared) -> str:
        """What became of an output that is there, but not as it should be."""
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


def _first_steps(a: Ancestry, b: Ancestry) -> Similarity | None:
    """Where nothing can be paired, as when the sizes differ, what comes right after the last agreement."""
    firsts = [
        [each for each in side.origins if side.origins.keys().isdisjoint(each.parents)] for side in (a, b)
    ]
    return similarity(firsts[0][0], firsts[1][0]) if all(len(each) == 1 for each in firsts) else None
