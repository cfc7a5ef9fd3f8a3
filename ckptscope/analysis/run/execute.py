"""Carrying out a request, and reporting on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from ckptscope.analysis.graph.ports import likely_outputs
from ckptscope.analysis.run.activations import ActivationSaver, layer_output, matching_values
from ckptscope.analysis.run.expectation import Comparison, compare
from ckptscope.analysis.run.feed_values import Numbered
from ckptscope.analysis.run.feeding import Given, resolve_feeds
from ckptscope.analysis.run.movement import movement_of
from ckptscope.analysis.run.non_finite import NonFiniteFinder
from ckptscope.analysis.run.outputs import Output, outputs_of
from ckptscope.analysis.run.random_inputs import RandomInput, sizes_in_graph, with_random_inputs
from ckptscope.analysis.run.ranking import with_ranks
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import Fetch, RunRequest, default_fetches, default_outputs, resolve_fetch
from ckptscope.analysis.run.trace import Describer, Tracer
from ckptscope.analysis.run.trained import with_variables
from ckptscope.errors import CkptscopeError, NodeError, UnknownNameError, UsageError, quote_names
from ckptscope.model import Family, Model, Tensor, Variable
from ckptscope.model.names import resolve
from ckptscope.model.nesting import Address
from ckptscope.model.walk import origin
from ckptscope.progress import OnProgress
from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.backend import open_backend
from ckptscope.runtime.dry_run import dry_session
from ckptscope.runtime.observer import Observer, all_of, progress_observer
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import Session, prepare, run_leniently

_T = TypeVar("_T")
_USUAL_BATCHES = (2, 4, 8, 10, 16, 32, 50, 64, 100, 128, 256)


def run_model(model: Model, request: RunRequest, on_progress: OnProgress | None = None) -> RunReport:
    """Run as asked. `on_progress` gets the nodes done and their total, and may raise to stop the run."""
    return _Runner(model, request, on_progress).run()


class _Runner:
    def __init__(self, model: Model, request: RunRequest, on_progress: OnProgress | None) -> None:
        request.inputs.check_options()
        self.model = model
        self.request = request
        self.on_progress = on_progress
        self.signature = model.signature(request.inputs.signature)
        self.backend = open_backend(request.device, memory_limit=request.device_memory)
        self.notes = [self.backend.note] if self.backend.note else []
        self.optional: list[str] = []
        """The fetches that were not named, and may be in a branch that is not taken."""
        self.expected = self._resolve_expected()
        texts = (name for text in request.fetches or self._default_fetches() for name in self._expanded(text))
        self.fetches = [self._fetch(text) for text in dict.fromkeys(texts)]
        self.targets = [resolve(model.require_graph(), name, node=True).name for name in request.targets]
        self.names = [*(fetch.name for fetch in self.fetches), *self.targets]
        self.given = resolve_feeds(model, request.inputs, self.names)
        self.first_report: RunReport | None = None

    def run(self) -> RunReport:
        session, inputs, given = self._session(), self.request.inputs, self.given
        missing = prepare(session, self.names, given.values).findings.missing_feeds if inputs.random else []
        if self.request.activations and not self.request.fetches:
            self.names += self._further_outputs(session, [*given.values, *(feed.name for feed in missing)])
        try:
            return self._with_random(given, missing, self._attempt)
        except NodeError as error:
            failure = error
        if (batched := self._with_built_in_batch(missing)) is not None:
            self.given, self.first_report = batched, None
            return self.run()
        if self.first_report is None or not (
            self.request.trace or self.request.first_nan or self.request.described
        ):
            failure.hint = " ".join(
                [*(f"{note[0].upper()}{note[1:]}." for note in given.notes), failure.hint or ""]
            )
            raise failure
        self.first_report.failure = failure
        return self.first_report

    def _with_random(
        self, given: Given, missing: Sequence[MissingFeed], attempt: Callable[[list[RandomInput]], _T]
    ) -> _T:
        dims, seed = self.request.inputs.dims, self.request.inputs.seed
        return with_random_inputs(self.model, missing, attempt, given=given.values, dims=dims, seed=seed)

    def _with_built_in_batch(self, missing: Sequence[MissingFeed]) -> Given | None:
        """A graph may declare any batch size, and yet reshape to one. Its shapes alone tell which."""
        if not self.given.singles:
            return None
        session = dry_session(self.model)

        def fits(given: Given) -> bool:
            def attempt(made: list[RandomInput]) -> object:
                return session.run(self.names, given.values | {each.name: each.value for each in made})

            with suppress(CkptscopeError):
                return self._with_random(given, missing, attempt) is not None
            return False

        sizes = dict.fromkeys(
            n for n in (*sizes_in_graph(self.model), *_USUAL_BATCHES) if n <= _USUAL_BATCHES[-1]
        )
        return None if fits(self.given) else next(filter(fits, map(self.given.with_batch, sizes)), None)

    def _further_outputs(self, session: Session, fed: Sequence[str]) -> list[str]:
        """The likely outputs that these feeds allow."""
        ports = likely_outputs(self.model) if self.signature is None else []
        plans = ((port.name, prepare(session, [port.name], fed).findings) for port in ports)
        names = [name for name, found in plans if not (found.missing_feeds or found.unsupported)]
        self.optional += names
        return names

    def _expanded(self, text: str) -> list[str]:
        """A name that has a `*` or a `?` in it is a glob, unless a tensor has that name."""
        try:
            self._fetch(text)
        except UnknownNameError:
            if not {"*", "?"} & {*text}:
                if (output := layer_output(self.model, text, self.request.inputs.signature)) is None:
                    raise
                self.notes.append(f"{text} is a layer; its output is {output}")
                return [output]
            self.optional += (found := matching_values(self.model, text))
            return found
        return [text]

    def _session(self) -> Session:
        request = self.request
        return Session(
            self.model,
            self.backend,
            init=request.init,
            seed=request.inputs.seed,
            max_iterations=request.max_iterations,
            keep_weights=request.steps > 1,
        )

    def _fetch(self, text: str) -> Fetch:
        return resolve_fetch(self.model, self.signature, text)

    def _default_fetches(self) -> list[str]:
        if self.expected:
            return [fetch.label for fetch, _ in self.expected]
        if self.request.targets:
            return []
        found = default_fetches(self.model, self.signature)
        if self.signature is None and not default_outputs(self.model)[0].is_declared:
            self.notes.append(f"fetching {found[0]}, the likeliest output; `fetch=` names another")
        return found

    def _resolve_expected(self) -> list[tuple[Fetch, HostArray]]:
        """An expected array that names no tensor is an error, unless the fetches were chosen."""
        found = []
        for name, array in (self.request.expected or {}).items():
            try:
                found.append((self._fetch(self._meant(name)), array))
            except UnknownNameError as error:
                if not self.request.fetches:
                    error.where = "the expected arrays"
                    raise
        return found

    def _meant(self, name: str) -> str:
        """The output that an array with no name of the model's is for."""
        if not isinstance(name, Numbered):
            return name
        with suppress(UnknownNameError):
            return (name and self._fetch(name).label) or self._only_output()
        outputs = default_fetches(self.model, self.signature)
        return outputs[name.position] if name.position < len(outputs) else name

    def _only_output(self) -> str:
        outputs = self.request.fetches or default_fetches(self.model, self.signature)
        if len(outputs) != 1:
            message = f"one array is expected, but the run gives {quote_names(outputs)}"
            raise UsageError(message, hint="Name one with `fetch=`, or save them all in an .npz file.")
        return outputs[0]

    def _attempt(self, random_inputs: list[RandomInput]) -> RunReport:
        request, session = self.request, self._session()
        feeds = self.given.values | {item.name: item.value for item in random_inputs}
        prepared = prepare(session, self.names, feeds)
        report = RunReport(
            session.device,
            [*self.notes, *self.given.notes],
            random_inputs,
            is_top_asked=request.asks_for_top,
            node_count=prepared.findings.node_count,
        )
        self.first_report = self.first_report or report
        variables = [cell.variable for cell in dict.fromkeys(prepared.cells) if cell.variable is not None]
        has_effects = bool(self.targets) or any(address.is_node for address in prepared.fetches)
        before = dict(_values_now(session, variables)) if has_effects else {}

        tracer = Tracer() if request.trace else None
        describer = Describer(request.described, feeds) if request.described else None
        if describer is not None:
            report.described, report.fed_shapes = describer.stats, describer.shapes
        finder = NonFiniteFinder(self.model, feeds) if request.first_nan else None
        report.non_finite = None if finder is None else finder.result
        progress = progress_observer(self.on_progress, report.node_count * request.steps)
        started = perf_counter()
        try:
            while report.steps < request.steps:
                report.steps += 1
                with self._saving(feeds, report.steps == request.steps) as saver:
                    values = run_leniently(
                        session,
                        self.optional,
                        self.names,
                        feeds,
                        all_of(tracer, describer, finder, saver, progress),
                    )
                if finder is not None:
                    finder.end_step(fetch.tensor for fetch in self.fetches)
                if report.steps == 1 and request.steps > 1:
                    report.first_outputs = self._outputs(values, [])
        finally:
            report.seconds = perf_counter() - started
            report.trace = None if tracer is None else list(tracer.nodes.values())

        report.outputs = with_ranks(self.model, request, self._outputs(values, report.notes))
        if request.keeps_variables:
            report.trained = with_variables(self.model, dict(_values_now(session, variables)))
        if has_effects:
            changes = (movement_of(v, before.get(v), after) for v, after in _values_now(session, variables))
            report.moved = [change for change in changes if change is not None]
        if request.expected is not None:
            report.comparisons = self._compare(report)
        return report

    @contextmanager
    def _saving(self, feeds: Mapping[str, Any], is_last: bool) -> Iterator[Observer | None]:
        if self.request.activations is None or not is_last:
            yield None
            return
        with self.request.activations() as save:
            for name, value in feeds.items():
                if isinstance(value, np.ndarray) and value.dtype.kind != "O":
                    save(Tensor.from_array(name, value))
            yield ActivationSaver(self.model.require_graph(), save, feeds)

    def _outputs(self, values: Sequence[Any], notes: list[str]) -> list[Output]:
        outputs = []
        for fetch, value in zip(self.fetches, values, strict=False):
            address = self.model.address(fetch.tensor)
            is_repeated = self.given.repeats > 1 and not _is_stored(address)
            if is_repeated and self.request.expected is None and not self.targets:
                value = _one_of(value, self.given.repeats)
            made = list(outputs_of(fetch, value, address.scope.graph.types.get(address.local_name)))
            if not made and fetch.label not in self.optional:
                notes.append(f"{fetch.label} gave no values")
            outputs += made
        return outputs

    def _compare(self, report: RunReport) -> list[Comparison]:
        comparisons, used = [], set()
        for fetch in self.fetches:
            saved = [
                pair
                for pair in self.expected
                if (pair[0].tensor, pair[0].indices) == (fetch.tensor, fetch.indices)
            ]
            output = next((each for each in report.outputs if each.tensor.name == fetch.label), None)
            for named, array in saved:
                used.add(named.label)
                if output is None:
                    comparisons.append(Comparison(fetch.label, 0, 0, mismatch="did not give one array"))
                else:
                    tolerance = {"rtol": self.request.rtol, "atol": self.request.atol}
                    got = output.real if output.real and array.dtype.kind == "f" else output
                    comparisons.append(compare(fetch.label, got.tensor.numpy(), array, **tolerance))
            if not saved:
                report.notes.append(f"{fetch.label} is not compared: the expected file has no array for it")
        unused = [name for name in map(self._meant, self.request.expected or ()) if name not in used]
        if not comparisons:
            raise UsageError(
                f"no expected array is named after a fetched tensor: {quote_names(unused) or 'it is empty'}",
                hint="Save each under its tensor's name, as -o does.",
            )
        if unused:
            report.notes.append(f"not fetched, so not compared: {quote_names(unused)}")
        return comparisons


def _is_stored(address: Address) -> bool:
    """Whether it is a weight or a constant, whose first axis is no batch."""
    scope, value, _ = origin(address.scope, address.local_name)
    node = scope.graph.producers.get(value)
    if node is None:
        return value in scope.graph.initializers
    return scope.graph.family(node) in (Family.CONSTANT, Family.VARIABLE, Family.READ)


def _one_of(value: Any, repeats: int) -> Any:
    """The answer for a sample that was repeated, if all its rows agree."""
    if not isinstance(value, np.ndarray) or value.shape[:1] != (repeats,):
        return value
    if value.dtype.kind != "f":
        return value[:1] if (value == value[:1]).all() else value
    return value[:1] if np.allclose(value, value[:1], 1e-4, 1e-6, equal_nan=True) else value


def _values_now(session: Session, variables: Sequence[Variable]) -> Iterator[tuple[Variable, HostArray]]:
    values: Mapping[str, HostArray] = session.variables
    for variable in variables:
        try:
            yield variable, values[variable.name]
        except CkptscopeError:  # It has no value yet; if the run needs one, the run says so.
            continue
