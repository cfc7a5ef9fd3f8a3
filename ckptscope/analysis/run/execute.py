"""Carrying out a request, and reporting on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

from ckptscope.analysis.run.expectation import Comparison, compare
from ckptscope.analysis.run.movement import movement_of
from ckptscope.analysis.run.non_finite import NonFiniteFinder
from ckptscope.analysis.run.outputs import Output, outputs_of
from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import Fetch, RunRequest, default_outputs, resolve_feeds, resolve_fetch
from ckptscope.analysis.run.trace import Tracer
from ckptscope.errors import CkptscopeError, NodeError, UnknownNameError, UsageError, quote_names
from ckptscope.model import Model, Variable
from ckptscope.model.names import resolve
from ckptscope.progress import OnProgress
from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.backend import open_backend
from ckptscope.runtime.observer import all_of, progress_observer
from ckptscope.runtime.session import Session, prepare


def run_model(model: Model, request: RunRequest, on_progress: OnProgress | None = None) -> RunReport:
    """Run as asked. `on_progress` gets the nodes done and their total, and may raise to stop the run."""
    return _Runner(model, request, on_progress).run()


class _Runner:
    def __init__(self, model: Model, request: RunRequest, on_progress: OnProgress | None) -> None:
        self.model = model
        self.request = request
        self.on_progress = on_progress
        self.signature = model.signature(request.inputs.signature)
        self.backend = open_backend(request.device, memory_limit=request.device_memory)
        self.notes = [self.backend.note] if self.backend.note else []
        self.feeds = resolve_feeds(model, request.inputs)
        self.expected = self._resolve_expected()
        self.fetches = [
            self._fetch(text) for text in dict.fromkeys(request.fetches or self._default_fetches())
        ]
        self.targets = [resolve(model.require_graph(), name, node=True).name for name in request.targets]
        self.names = [*(fetch.name for fetch in self.fetches), *self.targets]
        self.first_report: RunReport | None = None

    def run(self) -> RunReport:
        session, inputs = self._session(), self.request.inputs
        missing = prepare(session, self.names, self.feeds).findings.missing_feeds if inputs.random else []
        try:
            return with_random_inputs(
                self.model, missing, self._attempt, given=self.feeds, dims=inputs.dims, seed=inputs.seed
            )
        except NodeError as failure:
            if self.first_report is None or not (self.request.trace or self.request.first_nan):
                raise
            self.first_report.failure = failure
            return self.first_report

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
        if self.signature is not None:
            return list(self.signature.outputs)
        ports = default_outputs(self.model)
        if ports[0].is_declared:
            return [port.name for port in ports]
        self.notes.append(f"fetching {ports[0].name}, the likeliest output; `fetch=` names another")
        return [ports[0].name]

    def _resolve_expected(self) -> list[tuple[Fetch, HostArray]]:
        """An expected array that names no tensor is an error, unless the fetches were chosen."""
        found = []
        for name, array in (self.request.expected or {}).items():
            try:
                found.append((self._fetch(name), array))
            except UnknownNameError as error:
                if not self.request.fetches:
                    error.where = "the expected arrays"
                    raise
        return found

    def _attempt(self, random_inputs: list[RandomInput]) -> RunReport:
        request, session = self.request, self._session()
        feeds = self.feeds | {item.name: item.value for item in random_inputs}
        prepared = prepare(session, self.names, feeds)
        report = RunReport(
            session.device, list(self.notes), random_inputs, node_count=prepared.findings.node_count
        )
        self.first_report = self.first_report or report
        variables = [cell.variable for cell in dict.fromkeys(prepared.cells) if cell.variable is not None]
        has_effects = bool(self.targets) or any(address.is_node for address in prepared.fetches)
        before = dict(_values_now(session, variables)) if has_effects else {}

        tracer = Tracer() if request.trace else None
        finder = NonFiniteFinder(self.model, feeds) if request.first_nan else None
        report.non_finite = None if finder is None else finder.result
        observer = all_of(
            tracer, finder, progress_observer(self.on_progress, report.node_count * request.steps)
        )
        started = perf_counter()
        try:
            while report.steps < request.steps:
                report.steps += 1
                values = session.run(self.names, feeds, observer=observer)
                if finder is not None:
                    finder.end_step(fetch.tensor for fetch in self.fetches)
                if report.steps == 1 and request.steps > 1:
                    report.first_outputs = self._outputs(values, [])
        finally:
            report.seconds = perf_counter() - started
            report.trace = None if tracer is None else list(tracer.nodes.values())

        report.outputs = self._outputs(values, report.notes)
        if has_effects:
            changes = (movement_of(v, before.get(v), after) for v, after in _values_now(session, variables))
            report.moved = [change for change in changes if change is not None]
        if request.expected is not None:
            report.comparisons = self._compare(report)
        return report

    def _outputs(self, values: Sequence[Any], notes: list[str]) -> list[Output]:
        outputs = []
        for fetch, value in zip(self.fetches, values, strict=False):
            address = self.model.address(fetch.tensor)
            made = list(outputs_of(fetch, value, address.scope.graph.types.get(address.local_name)))
            if not made:
                notes.append(f"{fetch.label} gave no values")
            outputs += made
        return outputs

    def _compare(self, report: RunReport) -> list[Comparison]:
        comparisons, used = [], set()
        for fetch in self.fetches:
            saved = [
                pair
                for pair in self.expected
                if (pair[0].tensor, pair[0].index) == (fetch.tensor, fetch.index)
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
        unused = [name for name in self.request.expected or () if name not in used]
        if not comparisons:
            raise UsageError(
                f"no expected array is named after a fetched tensor: {quote_names(unused) or 'it is empty'}",
                hint="Save each under its tensor's name, as -o does.",
            )
        if unused:
            report.notes.append(f"not fetched, so not compared: {quote_names(unused)}")
        return comparisons


def _values_now(session: Session, variables: Sequence[Variable]) -> Iterator[tuple[Variable, HostArray]]:
    values: Mapping[str, HostArray] = session.variables
    for variable in variables:
        try:
            yield variable, values[variable.name]
        except CkptscopeError:  # It has no value yet; if the run needs one, the run says so.
            continue
