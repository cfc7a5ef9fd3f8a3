"""Reading a run checkpoint by checkpoint, once or again and again, with at most two of them open."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ckptscope.analysis.inspect.entries import entries_of, matching
from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.analysis.timeline.findings import blow_ups, first_non_finite, first_non_finite_scalar, trouble
from ckptscope.analysis.timeline.history import Point, Timeline, Track
from ckptscope.analysis.timeline.measuring import measure_step
from ckptscope.analysis.timeline.spikes import spikes
from ckptscope.errors import CkptscopeError, FileChangedError, NotFoundError, UnsupportedError, quote_names
from ckptscope.model import Kind, Model, Problem, Role
from ckptscope.readers import open_model
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.training_run import Fingerprint, TrainingRun, fingerprint

_PROGRESS_PER_CHECKPOINT = 1000


@dataclass(slots=True)
class _Reading:
    """What came of one checkpoint. One with no points was left out."""

    path: str
    fingerprint: Fingerprint | None
    step: int = 0
    points: dict[str, Point] | None = None
    problems: list[Problem] = field(default_factory=list)


class _Open(NamedTuple):
    reading: _Reading
    model: Model


def timeline_of(
    path: str | os.PathLike[str] = ".", *, match: Sequence[str] | None = None, scanner: Scanner | None = None
) -> Timeline:
    """The history of the run that `path` is the folder or a part of. `match` has globs for the tensors."""
    with Watcher(path, match=match) as watcher:
        timeline = watcher.refresh(scanner)
    if timeline.checkpoints or timeline.scalars:
        return timeline
    if timeline.problems:
        raise NotFoundError(timeline.problems[0].message, hint=timeline.problems[0].hint)
    raise NotFoundError(
        "holds no numbered checkpoints and no logged scalars",
        where=timeline.folder,
        hint="Name the folder that a training run saves to.",
    )


class Watcher(AbstractContextManager["Watcher"]):
    """Follows a live run. It keeps the newest checkpoint open, to compare with even once it is deleted."""

    def __init__(self, path: str | os.PathLike[str] = ".", *, match: Sequence[str] | None = None) -> None:
        self._run = TrainingRun(path)
        self._match = match
        self._readings: dict[str, _Reading] = {}
        self._tracks: dict[str, Track] = {}
        """Without their points."""
        self._roles: dict[str, Role] | None = None
        self._held: _Open | None = None

    def refresh(self, scanner: Scanner | None = None) -> Timeline:
        """All that is known by now. Only what is new or was saved again is read."""
        checkpoints = self._run.checkpoints()
        previous: Claim | None = None
        is_stale = False
        for at, checkpoint in enumerate(checkpoints):
            mark, reading = fingerprint(checkpoint), self._readings.get(checkpoint.path)
            if mark is None and reading is not None and reading.points is not None:
                continue  # It is being deleted.
            is_new = reading is None or reading.fingerprint != mark or mark is None
            if reading is None or is_new or is_stale:
                part = _share_of(scanner or Scanner(), at, len(checkpoints))
                reading = self._read(checkpoint, mark, previous, part)
            if reading.points is not None:
                previous, is_stale = checkpoint, is_new
        there = {checkpoint.path for checkpoint in checkpoints}
        self._readings = {
            p: each for p, each in self._readings.items() if p in there or each.points is not None
        }
        if self._roles is None and previous is not None:
            self._roles = _roles_by_graph(previous)
        return self._timeline()

    def _read(
        self, checkpoint: Claim, mark: Fingerprint | None, previous: Claim | None, scanner: Scanner
    ) -> _Reading:
        known, reading = self._readings.get(checkpoint.path), _Reading(checkpoint.path, mark)
        try:
            model = self._open_whole(checkpoint)
        except CkptscopeError as error:
            if known is not None and known.points is not None:
                return known  # It was whole once, so it is being deleted or saved again.
            why = "" if isinstance(error, UnsupportedError) else ", which is unfinished or damaged"
            message = f"left out {checkpoint.name}{why}: {error.summary}"
            reading.problems.append(Problem("unfinished", message, is_warning=True))
        else:
            try:
                reading.step = model.step or 0
                self._measure(reading, model, self._predecessor(reading.step, previous), scanner)
            except BaseException:
                model.close()
                raise
            self._hold(_Open(reading, model))
        self._readings[checkpoint.path] = reading
        return reading

    def _open_whole(self, checkpoint: Claim) -> Model:
        model = self._run.open(checkpoint)
        if faults := [problem for problem in model.problems if not problem.is_warning]:
            model.close()
            raise CkptscopeError(faults[0].message, hint=faults[0].hint)
        return model

    def _predecessor(self, step: int, previous: Claim | None) -> Model | None:
        """The nearest earlier checkpoint that is still held, or still there."""
        held, listed = self._held, None if previous is None else self._readings[previous.path]
        if (
            held is not None
            and held.reading.step < step
            and (listed is None or listed.step <= held.reading.step)
        ):
            return held.model
        if previous is not None and listed is not None:
            with suppress(CkptscopeError):
                model = self._open_whole(previous)
                self._hold(_Open(listed, model))
                return model
        return None

    def _measure(self, reading: _Reading, model: Model, earlier: Model | None, scanner: Scanner) -> None:
        entries = matching(entries_of(model, real=True), self._match)
        entries = [
            each
            for each in entries
            if each.tensor.dtype.kind is not Kind.STRING and not each.tensor.dtype.is_state
        ]
        for entry in entries:
            self._tracks[entry.tensor.name] = Track(entry.name, entry.role, entry.tensor.size, ())
        tensors = [entry.tensor for entry in entries]
        results = measure_step(reading.step, tensors, {} if earlier is None else earlier.weights, scanner)
        errors = {name: each for name, each in results.items() if isinstance(each, CkptscopeError)}
        if any(isinstance(error, FileChangedError) for error in errors.values()):
            message = f"left out {model.path}, which is still being written"
            reading.fingerprint, reading.problems = None, [Problem("unfinished", message, is_warning=True)]
            return
        reading.points = {name: each for name, each in results.items() if isinstance(each, Point)}
        if errors:
            message = f"{model.path}: left out {quote_names(errors)}, which cannot be read"
            hint = "`ckptscope check` of that checkpoint tells why."
            kind = problem_of(next(iter(errors.values()))).kind
            reading.problems.append(Problem(kind, message, hint, tuple(errors)))

    def _hold(self, newest: _Open | None) -> None:
        if self._held is not None:
            self._held.model.close()
        self._held = newest

    def _timeline(self) -> Timeline:
        readings = {each.step: each for each in self._readings.values() if each.points is not None}
        steps = sorted(readings)
        points: dict[str, list[Point]] = {name: [] for name in sorted(self._tracks, key=natural_key)}
        for step in steps:
            for name, point in (readings[step].points or {}).items():
                points[name].append(point)
        roles = self._roles or {}
        tracks = {
            name: replace(self._tracks[name], points=each, role=roles.get(name, self._tracks[name].role))
            for name, each in points.items()
            if each
        }
        scalars = self._run.logs.scalars()
        first = first_non_finite(tracks, steps)
        problems = [problem for each in self._readings.values() for problem in each.problems]
        if self._run.others:
            message = f"left out {quote_names(self._run.others, 3)}, of another series"
            problems.append(
                Problem("other-series", message, "Name one to follow its series.", is_warning=True)
            )
        blown, leaps = blow_ups(tracks, None if first is None else first.step), spikes(scalars)
        return Timeline(
            str(self._run.folder),
            {step: readings[step].path for step in steps},
            scalars,
            tracks,
            first,
            first_non_finite_scalar(scalars),
            blown,
            leaps,
            trouble(first, blown, leaps, scalars, steps),
            [name for name, track in tracks.items() if track.is_unchanged],
            [*problems, *self._run.logs.problems],
        )

    def close(self) -> None:
        self._hold(None)

    def __exit__(self, *exception: object) -> None:
        self.close()


def _roles_by_graph(checkpoint: Claim) -> dict[str, Role]:
    """A graph knows better than names do, but is slow to read, so one serves for the whole run."""
    with suppress(CkptscopeError), open_model(checkpoint.path) as model:
        return {name: model.role(name) for name in model.tensors}
    return {}


def _share_of(scanner: Scanner, at: int, count: int) -> Scanner:
    """A scanner that reports the progress of one checkpoint as a part of all of them."""
    report, unit = scanner.on_progress, _PROGRESS_PER_CHECKPOINT
    if report is None:
        return scanner
    return replace(
        scanner,
        on_progress=lambda done, total: report(at * unit + unit * done // max(total, 1), count * unit),
    )
