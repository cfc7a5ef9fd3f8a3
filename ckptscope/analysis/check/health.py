"""Whether a model is sound: its files, its checksums, its values and its graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ckptscope.analysis.check.checked_tensors import CheckedTensor, checked_tensors
from ckptscope.analysis.check.completeness import absent_values, empty_weights
from ckptscope.analysis.check.config import adapter_faults, config_faults
from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.check.pickles import Pickles
from ckptscope.analysis.check.report import Health
from ckptscope.analysis.check.screening import Screen, Screening
from ckptscope.analysis.check.value_faults import finite_faults, is_deliberate, non_finite_faults
from ckptscope.analysis.report import NotChecked
from ckptscope.analysis.scan.scanner import Job, Scanner
from ckptscope.errors import (
    AGAIN,
    AccessError,
    ChecksumError,
    CkptscopeError,
    FileChangedError,
    UnsupportedError,
    UsageError,
)
from ckptscope.model import Model, Problem, Role, Tensor
from ckptscope.readers.common.diagnose import ExplainedChecksumError
from ckptscope.readers.locating.locate import path_text
from ckptscope.sources import location_of

_UNREAD = ("unsupported", "unreadable-file", "unchecked-graph")
"""The kinds of problem that say what could not be done here, and nothing of the model."""
_MAX_FAILED_READS = 8
"""Each costs a server that has gone away several tries."""


def check_unopened(named: object, error: CkptscopeError) -> Health:
    """A pickle that does harm is a fault, model or not. Without one, the reason for not opening is raised."""
    try:
        pickles = Pickles.of(named, None)
    except CkptscopeError:
        raise error from None
    if not pickles.findings:
        raise error
    path = str(location_of(path_text(named)))
    not_checked = [NotChecked(path, error.message), *pickles.not_checked]
    return Health(path, pickles.findings, 0, 0, 0, 0, (), (), None, not_checked, pickles)


def check_model(
    model: Model, *, named: object = None, restore_into: Model | None = None, scanner: Scanner | None = None
) -> Health:
    """Read every value once, in blocks, and list all that is wrong. `named` is the path as given."""
    if unread := model.config_problem:  # Its framework needs the config.
        problems = (replace(each, is_warning=False) if each == unread else each for each in model.problems)
        model = replace(model, problems=tuple(problems))
    pickles = Pickles.of(named, model)
    restoration, unseen = None, []
    if restore_into is not None:
        from ckptscope.analysis.check.restore.plan import plan_restore

        restoration = plan_restore(model, restore_into)
        unseen = [NotChecked(restore_into.path, each.message) for each in restore_into.unlisted_losses()]
    checked = checked_tensors(model)
    jobs = [Job(Screen(item.is_variance), (item.tensor,)) for item in checked]
    checks = _TensorChecks(model)
    checks.add_all(checked, (scanner or Scanner()).scan(jobs))
    objections = model.checker.run() if model.checker else ()
    read = checks.read
    return Health(
        model.path,
        [
            *pickles.findings,
            *empty_weights(model),
            *config_faults(model),
            *adapter_faults(model),
            *checks.findings,
            *_unrestored(model),
            *map(_as_finding, objections),
        ],
        tensors=max(len(model.tensors), len(checked)),
        read=len(read),
        verified=sum(tensor.storage.has_checksum for tensor in read),
        nbytes=sum(tensor.nbytes for tensor in read),
        deliberate=checks.deliberate,
        unsaved=_unsaved(model),
        accepted_by=(model.checker.name or None) if model.checker and not objections else None,
        not_checked=[
            *checks.not_checked,
            *_unread(model, objections),
            *pickles.not_checked,
            *absent_values(model),
            *unseen,
        ],
        pickles=pickles,
        restoration=restoration,
    )


class _TensorChecks:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._in_frozen_graph = model.graph is not None and not model.variables
        problems = [problem for problem in model.problems if problem.kind != "missing-variable"]
        self._causes = {name: each for each in problems if not each.is_warning for name in each.tensors}
        self._told = {problem.message for problem in problems}
        self.findings = [_as_finding(problem) for problem in problems]
        self.read: dict[Tensor, None] = {}
        self.not_checked = _unread(model, model.unlisted_losses())
        self.deliberate: list[str] = []

    def add_all(self, items: Sequence[CheckedTensor], results: Iterable[Screening | CkptscopeError]) -> None:
        failures = 0
        for done, (item, result) in enumerate(zip(items, results, strict=True), 1):
            if not isinstance(result, CkptscopeError):
                self._add_read(item, result)
                failures = 0
                continue
            self._add_unreadable(item, result)
            failures += isinstance(result, AccessError) and item.tensor.storage.fault is None
            if failures == _MAX_FAILED_READS:
                reason = f"it was not tried, after {failures} reads in a row had failed"
                self.not_checked += (NotChecked(each.name, reason) for each in items[done:])
                return

    def _add_read(self, item: CheckedTensor, found: Screening) -> None:
        weight = self._model.quantized.get(item.name)
        stored = (key for key in (weight.stored if weight else [item.name]) if key in self._model.tensors)
        self.read.update(dict.fromkeys(map(self._model.tensors.__getitem__, stored)))
        if is_deliberate(item, found, in_frozen_graph=self._in_frozen_graph):
            self.deliberate.append(item.name)
        else:
            self.findings += (*non_finite_faults(item, found), *finite_faults(item, found))

    def _cause_of(self, name: str) -> Problem | None:
        weight = self._model.quantized.get(name)
        return next(filter(None, map(self._causes.get, (name, *(weight.stored if weight else ())))), None)

    def _add_unreadable(self, item: CheckedTensor, error: CkptscopeError) -> None:
        name = item.name
        if item.tensor.storage.fault is None and isinstance(error, FileChangedError | UsageError):
            raise error  # It says nothing of the model.
        cause = error.cause if isinstance(error, ExplainedChecksumError) else self._cause_of(name)
        if cause is not None and cause.message not in self._told:
            self._told.add(cause.message)
            self.findings.append(_as_finding(cause))
        because = None if cause is None else cause.message
        if isinstance(error, ChecksumError):
            self.findings.append(
                Finding("checksum", name, error.message, None if cause else AGAIN, cause=because)
            )
        elif isinstance(error, UnsupportedError | AccessError) and (cause is None or cause.kind in _UNREAD):
            if not item.tensor.dtype.is_state:
                self.not_checked.append(NotChecked(name, error.message))
            message = f"is not checked: {error.message}"
            self.findings.append(Finding("unchecked", name, message, is_warning=True, cause=because))
        else:
            self.findings.append(Finding("lost", name, error.message, error.hint, cause=because))


def _as_finding(problem: Problem) -> Finding:
    is_warning = problem.is_warning or problem.kind in _UNREAD
    return Finding(problem.kind, None, problem.message, problem.hint, is_warning)


def _unread(model: Model, problems: Iterable[Problem]) -> list[NotChecked]:
    return [
        NotChecked(name, each.message)
        for each in problems
        if each.kind in _UNREAD
        for name in each.tensors or [model.path]
    ]


def _unrestored(model: Model) -> Iterator[Finding]:
    """The graph's variables that restoring would fail on."""
    for problem in model.problems:
        if problem.kind == "missing-variable":
            yield Finding(problem.kind, None, problem.message, problem.hint)
            absent = {v.key: None for v in model.variables if v.key is not None and v.tensor is None}
            message = "the graph restores it, but the checkpoint lacks it"
            yield from (Finding(problem.kind, key, message, cause=problem.message) for key in absent)


def _unsaved(model: Model) -> list[str]:
    if not any(variable.tensor is not None for variable in model.variables):
        return []
    return [v.node for v in model.variables if v.key is None and v.trainable and v.role is Role.PARAMETER]
