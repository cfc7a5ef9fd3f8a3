"""Running both models, and judging them: by their first differing layer, or by bounds on their outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from ckptscope.analysis.diff.run.accuracy import GOOD_SQNR, POOR_SQNR, Bounds, OutputAccuracy
from ckptscope.analysis.diff.run.agreement import Tolerance
from ckptscope.analysis.diff.run.data import Data, opened_data
from ckptscope.analysis.diff.run.divergence import DivergenceSearch
from ckptscope.analysis.diff.run.feeding import Layout, given_feeds, signature_of
from ckptscope.analysis.diff.run.kept_nodes import nodes_to_keep
from ckptscope.analysis.diff.run.layer_errors import LayerErrors
from ckptscope.analysis.diff.run.layer_matches import LayerMatch
from ckptscope.analysis.diff.run.measuring import Measuring
from ckptscope.analysis.diff.run.quantization import schemes_of, with_activation_scales
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.analysis.diff.run.report import Compared, Figures, Refusal, RunDiff
from ckptscope.analysis.diff.run.runner import Runner, Trace
from ckptscope.analysis.diff.run.trials import Trial, Trials, unlinked_inputs
from ckptscope.analysis.report import NotChecked
from ckptscope.analysis.run.exercises import EXERCISES, Exercise
from ckptscope.analysis.run.request import Inputs
from ckptscope.analysis.stats.distance import check_tolerances
from ckptscope.errors import CkptscopeError, NodeError, UnknownNameError, UsageError, unknown_name
from ckptscope.model import Model
from ckptscope.model.nesting import scopes
from ckptscope.model.walk import breadth_first
from ckptscope.progress import OnProgress
from ckptscope.runtime.backend import open_backend
from ckptscope.runtime.observer import progress_observer
from ckptscope.runtime.simulation import EPSILONS, Simulation

_SLACK = 30
"""How many times more error the layers may cause together than their costs add up to."""
_MISMATCH_DB = 10
_CLIPPED = 0.001
"""The share of a layer's values beyond which the inputs are unlike those that it was calibrated for."""
_EQUAL_SQNR = 100
"""A relative error of 1e-5, which is float32's rounding."""
_UNCALIBRATED = "they are far apart, but the random inputs exceed the ranges that B was calibrated for"
_UNEXPLAINED = "the layers that could be matched explain little of the outputs' error, so none is blamed"
_CONSTANT = "it is the same for every input, which shows nothing"
_INPUT = "no node computes it, so it shows nothing"
_NAN = "it is NaN in both models on some samples, which shows nothing"


@dataclass(frozen=True)
class Options:
    data: str | None = None
    layers: bool = False
    bounds: Bounds = field(default_factory=Bounds)
    simulate: str | None = None
    keep: Sequence[str] = ()


def diff_run(
    a: Model,
    b: Model | None,
    inputs: Inputs,
    *,
    fetches: Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    device: str = "cpu",
    options: Options | None = None,
    on_progress: OnProgress | None = None,
) -> RunDiff:
    """Without `rtol` and `atol`, whatever rounding cannot explain is a difference.

    A feed or a fetch may have its name from either model. `on_progress` gets the work done and its total.
    """
    options = options or Options()
    check_tolerances(rtol, atol)
    options.bounds.check()
    simulation, backend = _simulation(a, b, options, device), open_backend(device)
    a, b = with_activation_scales(a), with_activation_scales(b or a)
    notes = [backend.note] if backend.note else []
    with ExitStack() as stack, np.errstate(all="ignore"):
        data = (
            None if options.data is None else stack.enter_context(opened_data(options.data, inputs, (a, b)))
        )
        first = data.inputs(0) if data else inputs
        ours, theirs = (
            Runner(model, given, fetches, signature_of(model, inputs), backend, inputs.seed, own)
            for model, given, own in zip(
                (a, b), given_feeds(a, b, first, notes), (None, simulation), strict=True
            )
        )
        for text in fetches:
            if text not in ours.known_fetches and text not in theirs.known_fetches:
                message = f"neither model has a tensor named {text!r}"
                raise UnknownNameError(message, hint="`ckptscope graph` lists them.")
        tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
        result = _Comparison(ours, theirs, inputs, data, tolerance, options, on_progress).result()
    if result.outputs and all(each.a.node is None and each.b.node is None for each in result.outputs):
        result = replace(result, not_checked=[NotChecked(each.b.name, _INPUT) for each in result.outputs])
    return replace(result, notes=[*notes, *result.notes], simulated=options.simulate)


def _simulation(a: Model, b: Model | None, options: Options, device: str) -> Simulation | None:
    if (b is None) == (options.simulate is None):
        raise UsageError(
            "give either a second model or `simulate=`", hint="A simulation needs one model only."
        )
    if options.simulate is None:
        if options.keep:
            raise UsageError("`keep=` is for a simulation", hint="Add `simulate=`, or leave it out.")
        return None
    if options.simulate not in EPSILONS:
        raise unknown_name("precision", options.simulate, EPSILONS, where="`simulate=`")
    if device != "cpu":
        raise UsageError("a simulation runs on the CPU", hint="Leave out `device=`.")
    graph = a.require_graph()
    names = [scope.prefix + node.name for scope in scopes(graph) for node in scope.graph.nodes]
    for glob in options.keep:
        if not any(map(Simulation(options.simulate, graph.dialect, [glob]).keeps, names)):
            raise unknown_name("node", glob, names, where="`keep=`")
    return Simulation(options.simulate, graph.dialect, options.keep)


class _Comparison:
    def __init__(
        self,
        a: Runner,
        b: Runner,
        inputs: Inputs,
        data: Data | None,
        tolerance: Tolerance | None,
        options: Options,
        on_progress: OnProgress | None,
    ) -> None:
        self._a, self._b, self._data, self._tolerance = a, b, data, tolerance
        self._options, self._on_progress, self._trials = options, on_progress, Trials(a, b, inputs)
        self._is_random = inputs.random and not (data or a.given or b.given) and bool(a.missing or b.missing)
        is_quantized = options.simulate == "int8" or schemes_of(a.model) != schemes_of(b.model)
        self._is_lossy = is_quantized and tolerance is None

    def result(self) -> RunDiff:
        options, is_int8 = self._options, self._options.simulate == "int8"
        if self._data or options.layers or options.bounds.are_given or self._is_lossy or is_int8:
            return self._by_figures()
        result = self._exact()
        if options.simulate and result.divergence:
            return replace(result, keep=self._by_figures(result).keep)
        return result

    def _exact(self) -> RunDiff:
        """Each kind of input in turn, until one shows a fault. One that shows nothing is passed over."""
        results, layouts, failures = list[RunDiff](), self._trials.layouts, []
        for exercise in EXERCISES if self._is_random else (None,):
            try:
                layout, result = self._in_best_layout(layouts, exercise)
            except NodeError as failure:
                failures.append(failure)
                continue
            results.append(result)
            if result.has_fault:
                break
            layouts = layouts if result.not_checked else [layout]
        if not results:
            raise failures[0]
        conclusive = [each for each in results if each.has_fault or not each.not_checked]
        result = results[-1] if results[-1].has_fault else (conclusive or results)[0]
        if not result.has_fault and result.inputs and _are_constant(conclusive):
            result = replace(result, not_checked=[NotChecked(e.b.name, _CONSTANT) for e in result.outputs])
        return replace(
            result, tried=[each.random_inputs for each in conclusive or results if self._is_random]
        )

    def _in_best_layout(self, layouts: Sequence[Layout], exercise: Exercise | None) -> tuple[Layout, RunDiff]:
        """Where the declared shapes leave the inputs' layouts open, each is tried until the models agree."""
        results, failures = [], []
        for layout in layouts:
            try:
                result = self._trials.attempt(
                    (self._a.given, self._b.given), layout, exercise, self._searched
                )
            except (NodeError, UsageError) as failure:
                failures.append(failure)
                continue
            if not result.has_fault or any(each.b.weights for each in result.agreeing):
                return layout, result
            results.append((layout, result))
        if not results:
            raise failures[0]
        return results[0]

    def _searched(self, trial: Trial) -> RunDiff:
        progress = progress_observer(self._on_progress, self._a.node_count + self._b.node_count)
        traces, refusals = list[Trace](), []
        for side, runner, feeds in (("a", self._a, trial.a), ("b", self._b, trial.b)):
            try:
                traces.append(runner.trace(feeds, progress))
            except NodeError as error:
                refusals.append(Refusal(side, error))
        if not refusals:
            search = DivergenceSearch(self._a, self._b, traces[0], traces[1], self._tolerance)
            result = search.result(trial.shared)
            self._check_shared(result, trial)
            return replace(result, random_inputs=trial.random)
        # On sizes that are too small, one model may go on with nothing where the other stops.
        if (
            not traces
            or not traces[0].outputs
            or not all(math.prod(e.sketch.shape) for e in traces[0].outputs)
        ):
            raise refusals[0].error
        models = self._a.model, self._b.model
        return RunDiff(*models, trial.shared, [], [], None, [], [], [], trial.random, refusal=refusals[0])

    def _check_shared(self, result: RunDiff, trial: Trial) -> None:
        """A difference shows nothing if it comes from inputs for which each model got its own values."""
        if result.divergence is None:
            return
        random, at = {each.name for each in trial.random}, result.divergence.at
        ours = _inputs_behind(at.a) & random - {each.a for each in trial.shared}
        theirs = _inputs_behind(at.b) & random - {each.b for each in trial.shared}
        if ours and theirs:
            raise unlinked_inputs(sorted(ours), sorted(theirs))

    def _by_figures(self, exact: RunDiff | None = None) -> RunDiff:
        """Large random values would only show that a quantized model was not calibrated for them."""
        options, data = self._options, self._data
        exercises = (
            [replace(EXERCISES[2], number=2 * at) for at in range(1, 5)] if self._is_lossy else EXERCISES
        )
        labels = data.labels if data else range(len(exercises) if self._is_random else 1)
        layout = min(self._trials.layouts, key=self._error_in) if self._trials.layouts[1:] else 0

        def trial(at: int) -> Trial:
            return self._trial(at, layout, exercises[at] if self._is_random else None)

        measuring = Measuring(self._a, self._b, labels, trial, self._on_progress)
        if self._b.simulation and options.simulate == "int8":
            measuring.calibrate(self._b.simulation.ranges)
        if not data and exact is None and not (self._is_lossy or options.bounds.are_given):
            exact = self._exact()
            if exact.refusal:
                return exact
        try:
            layers = measuring.measure(by_layer=options.layers)
        except NodeError:
            if (refused := self._searched(trial(measuring.current))).refusal:
                return refused
            raise
        bounds = options.bounds if options.bounds.are_given or not self._is_lossy else Bounds(POOR_SQNR)
        has_failed = bounds.are_given and not all(map(bounds.hold, measuring.outputs.values()))
        if has_failed and bool(self._a.known_fetches) != bool(self._b.known_fetches):
            raise UsageError(
                "only one model has the fetched tensor, and no output of the other is near it",
                hint="Name the other model's tensor too, with a second `fetch=`.",
            )
        worst = trial(measuring.worst)
        if not bounds.are_given:
            result = exact or self._searched(worst)
            has_failed = result.divergence is not None
        is_poor = has_failed or (
            bounds != options.bounds and any(e.noise.sqnr < GOOD_SQNR for e in measuring.outputs.values())
        )
        if is_poor and layers is None and (self._is_lossy or options.simulate):
            layers = measuring.measure(by_layer=True)
        # A layer that costs much more alone than all do together was matched with the wrong value.
        least = min((each.worst_sqnr for each in measuring.outputs.values()), default=math.inf) - _MISMATCH_DB
        ranked = (
            [each for each in layers.by_cost() if each.cost and each.cost.sqnr >= least] if layers else []
        )
        if is_uncalibrated := has_failed and self._is_out_of_range(layers):
            has_failed, bounds = False, Bounds(-math.inf)
        if is_unexplained := bool(
            layers and ranked and not _layers_explain(layers, measuring.outputs.values())
        ):
            ranked = []
        if bounds.are_given:
            result = self._bounded(worst, has_failed, ranked[0].at if ranked else None)
        measured, is_default = layers.layers if layers else None, bounds != options.bounds
        figures = Figures(len(labels), measuring.outputs, bounds, measured, ranked, is_default)
        result = replace(
            result,
            feeds=worst.a,
            figures=figures,
            shows_layers=options.layers,
            notes=[_UNEXPLAINED] * is_unexplained,
        )
        if is_uncalibrated:
            result = replace(result, not_checked=[NotChecked("the outputs", _UNCALIBRATED)])
        elif bounds.are_given:
            opaque = (NotChecked(name, "it holds no numbers") for name in measuring.unmeasured)
            unbounded = self._unbounded(result, figures)
            result = replace(result, not_checked=[*unbounded, *opaque, *result.not_checked])
        elif data and not result.not_checked:
            unchecked = [
                NotChecked(name, _NAN if each.has_nan else _CONSTANT)
                for (_, name), each in figures.outputs.items()
                if each.has_nan or figures.are_constant
            ]
            result = replace(result, not_checked=unchecked)
        if is_poor and layers and self._b.simulation:
            result = replace(result, keep=nodes_to_keep(self._a, self._b, worst, layers, options.bounds))
        return result

    def _is_out_of_range(self, layers: LayerErrors | None) -> bool:
        """Whether the loss may come from random inputs that are unlike those it was calibrated for."""
        is_unasked = self._is_random and not (self._options.bounds.are_given or self._options.simulate)
        return (
            is_unasked
            and layers is not None
            and any((each.clipped or 0) > _CLIPPED for each in layers.layers)
        )

    def _trial(self, at: int, layout: Layout, exercise: Exercise | None) -> Trial:
        a, b = self._a, self._b
        if self._data is None:
            return self._trials.attempt((a.given, b.given), layout, exercise, self._runnable)
        with _naming_sample(self._data.labels[at]):
            given = given_feeds(a.model, b.model, self._data.inputs(at), [])
            return self._trials.attempt(given, layout, None, lambda trial: trial)

    def _runnable(self, trial: Trial) -> Trial:
        self._a.try_sizes(trial.a)
        return trial

    def _error_in(self, layout: Layout) -> float:
        try:
            trial = self._trial(0, layout, EXERCISES[2] if self._is_random else None)
            measuring = Measuring(self._a, self._b, [0], lambda at: trial, None)
            measuring.measure(by_layer=False)
        except (NodeError, UsageError):
            return math.inf
        return sum(each.noise.ratio for each in measuring.outputs.values())

    def _bounded(self, trial: Trial, has_failed: bool, worst: LayerMatch | None) -> RunDiff:
        """The place of a failure is its costliest layer or, in a model that should be equal, its first."""
        traces = self._a.trace(trial.a, None), self._b.trace(trial.b, None)
        search = DivergenceSearch(self._a, self._b, *traces, self._tolerance)
        if has_failed and worst is None and not self._is_lossy:
            result = search.result(trial.shared)
        else:
            result = search.result_at(trial.shared, worst if has_failed else None)
        self._check_shared(result, trial)
        return replace(result, random_inputs=trial.random, not_checked=list(search.unpaired()))

    def _unbounded(self, result: RunDiff, figures: Figures) -> Iterator[NotChecked]:
        """The outputs of which the bounds show nothing."""
        bounds, outputs = self._options.bounds, figures.outputs
        if not outputs or (bounds.min_top1 is not None and all(e.top1 is None for e in outputs.values())):
            yield NotChecked(
                "the outputs", "none has classes to agree on" if outputs else "none holds numbers"
            )
            return
        is_constant = figures.are_constant or (bool(result.inputs) and _are_constant([result]))
        for (_, name), each in outputs.items():
            if each.has_nan or not each.noise.signal:
                yield NotChecked(name, "it is NaN or all zeros in A, which shows nothing")
            elif is_constant:
                yield NotChecked(name, _CONSTANT)
            elif each.is_mostly_equal and bounds.min_top1 is None and each.top1 != 1:
                yield NotChecked(name, f"{each.top1:.1%} of its integers are equal; `min_top1=` bounds that")
            elif bounds.are_given and bounds.min_sqnr is None and each.top1 is None:
                if each.worst_sqnr < _EQUAL_SQNR:
                    yield NotChecked(
                        name, "it differs, and has no classes to agree on; `min_sqnr=` bounds it"
                    )
            elif not bounds.are_given and POOR_SQNR <= each.noise.sqnr < GOOD_SQNR:
                reason = (
                    f"{each.noise.sqnr:.1f} dB may or may not be enough; `min_sqnr=` or `min_top1=` decides"
                )
                yield NotChecked(name, reason)


def _layers_explain(layers: LayerErrors, outputs: Iterable[OutputAccuracy]) -> bool:
    """Whether the outputs' error could come from these layers, were each as costly as the worst."""
    worst = max(each.cost.ratio for each in layers.layers if each.cost)
    return not _SLACK * len(layers.layers) * worst < min((each.noise.ratio for each in outputs), default=0)


@contextmanager
def _naming_sample(label: str | int) -> Iterator[None]:
    try:
        yield
    except CkptscopeError as error:
        error.where = error.where or f"sample {label}"
        raise


def _inputs_behind(last: Activation) -> set[str]:
    return {each.name for each in breadth_first([last], lambda each: each.parents) if each.node is None}


def _are_constant(results: Sequence[RunDiff]) -> bool:
    """Whether no output comes from the inputs or, over several trials, changes with them."""
    if not results or all(each.a.is_constant for each in results[0].outputs):
        return bool(results)
    if len(results) < 2 or any(_has_agreeing_scores(results[0], each) for each in results[0].outputs):
        return False
    columns = zip(*(result.outputs for result in results), strict=False)
    return all(each.summary.is_like(own[0].summary) for own in columns for each in own)


def _has_agreeing_scores(result: RunDiff, output: Compared) -> bool:
    """Whether an output is a class or is saturated, and the last layers before it agree."""
    if output.a.sketch.is_informative or not output.a.sketch.norm:
        return False
    agreeing = {each.b for each in result.agreeing}

    def hidden_by(each: Activation) -> tuple[Activation, ...]:
        return () if each in agreeing and each.sketch.is_informative else each.parents

    return all(each in agreeing or not each.weights for each in breadth_first([output.b], hidden_by))
