"""What two traces say: whether the models agree, and where they first differ."""

from __future__ import annotations

from ckptscope.analysis.diff.run.agreement import Agreement, Similarity, Tolerance, similarity
from ckptscope.analysis.diff.run.feeding import (
    SharedInput,
)
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.report import Compared, Divergence, RunDiff
from ckptscope.analysis.diff.run.root_cause import ancestry_of, main_step, masked_faults, root_cause
from ckptscope.analysis.diff.run.runner import Runner, Trace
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

    def result(self, inputs: list[SharedInput]) -> RunDiff:
        found = self._find()
        for _ in range(_MAX_ACCEPTED if self._allows_rounding else 0):
            if found is None or not self._is_rounding(found):
                break
            self._agreement.accept_as_rounding(found)
            found = self._find()
        outputs = self._output_pairs()
        measured = self._measure([*outputs, *filter(None, [found])])
        divergence = found and self._divergence(measured.pop())
        agreeing = [
            self._matches[each][0]
            for each in self._trace_b.activations
            if each in self._matches and each.node
        ]
        only_a = [] if self._a.is_guessed else self._uncompared(self._trace_a, outputs)
        only_b = [] if self._b.is_guessed else self._uncompared(self._trace_b, outputs)
        void = (each.b for each in measured if each.agrees and each.b.sketch.non_finite[0])
        unknown = [NotChecked(each.name, "it is NaN in both models, which shows nothing") for each in void]
        models = self._a.model, self._b.model
        return RunDiff(*models, inputs, measured, agreeing, divergence, only_a, only_b, unknown)

    def _find(self) -> Similarity | None:
        agreement, ours, theirs = self._agreement, self._trace_a.outputs, self._trace_b.outputs
        masked = masked_faults(theirs, agreement)
        wrong = [found for found in self._output_pairs() if not self._agrees(found)] + masked
        if not wrong:
            return None
        ancestry_a = ancestry_of([*ours, *(found.a for found in wrong)], agreement)
        ancestry_b = ancestry_of([found.b for found in wrong], agreement)
        return root_cause(agreement, ancestry_a, ancestry_b) or wrong[0]

    def _agrees(self, found: Similarity) -> bool:
        return any(match.a is found.a for match in self._matches.get(found.b, ()))

    def _output_pairs(self) -> list[Similarity]:
        """Outputs that agree, and then the rest, by closeness. A model may have more than the other."""
        ours, theirs = list(self._trace_a.outputs), list(self._trace_b.outputs)
        # Where a model's outputs are guesses or were not chosen, the other's may be any of its activations.
        open_a, open_b = _is_open(self._a, self._b), _is_open(self._b, self._a)
        pairs, left_a, left_b = [], dict.fromkeys(ours), dict.fromkeys(theirs)
        for outputs, is_open in ((theirs, open_a), (ours, open_b)):
            for each in outputs:
                matches = self._matches.get(each, []) if each in left_a or each in left_b else []
                ends = [match for match in matches if match.a in ours and match.b in theirs]
                for match in (ends or (matches if is_open else []))[:1]:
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

    def _divergence(self, at: Compared) -> Divergence:
        steps_a, steps_b = self._steps(at.a), self._steps(at.b)
        before = [parent for step in steps_b for parent in step.parents if parent in self._matches]
        read = {parent for step in steps_a for parent in step.parents}
        matches = [match for each in before for match in self._matches[each]]
        last = max(matches, key=lambda match: (match.a in read, match.b.number, match.a.number), default=None)
        return Divergence(
            at._replace(agrees=False), main_step(at.a, at.b), main_step(at.b, at.a), steps_a, steps_b, last
        )

    def _steps(self, last: Activation) -> list[Activation]:
        return list(ancestry_of([last], self._agreement).origins)[-_MAX_STEPS:] or [last]


def _is_open(runner: Runner, other: Runner) -> bool:
    return runner.is_guessed or (bool(other.known_fetches) and not runner.known_fetches)
