"""Whether a model is sound: its files, its checksums, its values and its graph."""

from __future__ import annotations

from collections.abc import Iterator

from ckptscope.analysis.check.checked_tensors import CheckedTensor, checked_tensors
from ckptscope.analysis.check.finding import Finding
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
    LimitError,
    UnsupportedError,
    UsageError,
)
from ckptscope.model import Model, Problem, Role, Tensor
from ckptscope.readers.common.diagnose import ExplainedChecksumError


def check_model(model: Model, *, restore_into: Model | None = None, scanner: Scanner | None = None) -> Health:
    """Read every value once, in blocks, and list all that is wrong."""
    restoration, unseen = None, []
    if restore_into is not None:
        from ckptscope.analysis.check.restore.plan import plan_restore

        restoration = plan_restore(model, restore_into)
        unseen = [NotChecked(restore_into.path, each.message) for each in restore_into.unlisted_losses()]
    checked = checked_tensors(model)
    jobs = [Job(Screen(item.is_variance), (item.tensor,)) for item in checked]
    checks = _TensorChecks(model)
    for item, result in zip(checked, (scanner or Scanner()).scan(jobs), strict=True):
        if isinstance(result, CkptscopeError):
            checks.add_unreadable(item, result)
        else:
            checks.add_read(item, result)
    objections = model.checker.run() if model.checker else ()
    read = checks.read
    return Health(
        model.path,
        [*checks.findings, *_unrestored(model), *map(_as_finding, objections)],
        tensors=len(model.tensors),
        read=len(read),
        verified=sum(tensor.storage.has_checksum for tensor in read),
        nbytes=sum(tensor.nbytes for tensor in read),
        deliberate=checks.deliberate,
        unsaved=_unsaved(model),
        accepted_by=model.checker.name if model.checker and not objections else None,
        not_checked=[*checks.not_checked, *unseen],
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
        self.not_checked: list[NotChecked] = []
        self.deliberate: list[str] = []

    def add_read(self, item: CheckedTensor, found: Screening) -> None:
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

    def add_unreadable(self, item: CheckedTensor, error: CkptscopeError) -> None:
        name = item.name
        if item.tensor.storage.fault is None and isinstance(
            error, FileChangedError | AccessError | UsageError
        ):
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
        elif isinstance(error, UnsupportedError | LimitError) and (
            cause is None or cause.kind == "unsupported"
        ):
            if not item.tensor.dtype.is_state:
                self.not_checked.append(NotChecked(name, error.message))
            message = f"is not checked: {error.message}"
            self.findings.append(Finding("unchecked", name, message, is_warning=True, cause=because))
        else:
            self.findings.append(Finding("lost", name, error.message, error.hint, cause=because))


def _as_finding(problem: Problem) -> Finding:
    """A type that cannot be read here is no fault of the model."""
    is_warning = problem.is_warning or (problem.kind == "unsupported" and bool(problem.tensors))
    return Finding(problem.kind, None, problem.message, problem.hint, is_warning)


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
