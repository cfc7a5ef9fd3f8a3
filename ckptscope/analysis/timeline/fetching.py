"""Tensors of the graph, computed at each checkpoint from the same feeds."""

from __future__ import annotations

from dataclasses import replace

from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import RunRequest
from ckptscope.analysis.timeline.history import Fetched, NonFinite, Timeline, Trouble
from ckptscope.errors import CkptscopeError, UsageError
from ckptscope.model import Problem
from ckptscope.progress import OnProgress
from ckptscope.readers import open_model


class Fetcher:
    """Each checkpoint is run once, however often a live run's timeline is given."""

    def __init__(self, request: RunRequest, graph: str | None = None) -> None:
        self._request, self._graph = request, graph
        self._found: dict[tuple[int, str], dict[str, Fetched]] = {}
        self.first_report: RunReport | None = None
        """For what the run chose on the user's behalf."""

    def added_to(self, timeline: Timeline, on_progress: OnProgress | None = None) -> Timeline:
        """A checkpoint that cannot be run is among the problems, unless none can."""
        errors = {}
        for at, (step, path) in enumerate(timeline.checkpoints.items()):
            if on_progress is not None:
                on_progress(at, len(timeline.checkpoints))
            try:
                self._found[step, path] = self._found.get((step, path)) or self._run(step, path)
            except CkptscopeError as error:
                errors[step] = error
        if errors and not self._found:
            raise errors[max(errors)]
        fetched: dict[str, list[Fetched]] = {}
        for key in timeline.checkpoints.items():
            for name, point in self._found.get(key, {}).items():
                fetched.setdefault(name, []).append(point)
        problems = (
            Problem("not-run", f"step {s} was not run: {e.summary}", e.hint) for s, e in errors.items()
        )
        first, trouble = _first_non_finite(fetched), timeline.trouble
        if first is not None and (trouble is None or first.step < trouble.step):
            trouble = Trouble(first.step, first.last_finite_step)
        problems_now = (*timeline.problems, *problems)
        return replace(
            timeline, fetched=fetched, first_non_finite_fetch=first, trouble=trouble, problems=problems_now
        )

    def _run(self, step: int, path: str) -> dict[str, Fetched]:
        with open_model(path, graph=self._graph) as model:
            report = run_model(model, self._request)
        if not report.outputs:
            raise UsageError(
                "the fetches give no values", where=path, hint="Name a tensor, not an operation."
            )
        self.first_report = self.first_report or replace(report, outputs=[])
        return {each.tensor.name: Fetched(step, (each.real or each).stats) for each in report.outputs}


def _first_non_finite(fetched: dict[str, list[Fetched]]) -> NonFinite | None:
    """A tensor that has Inf from the start, as a mask may, is meant to."""
    found = [
        (point, name)
        for name, points in fetched.items()
        for point in points
        if point.stats.nan or (point.stats.inf and not points[0].stats.inf)
    ]
    if not found:
        return None
    step = min(point.step for point, _ in found)
    first = [(point, name) for point, name in found if point.step == step]
    earlier = (point.step for points in fetched.values() for point in points if point.step < step)
    has_nan = any(point.stats.nan for point, _ in first)
    return NonFinite(step, tuple(name for _, name in first), has_nan, max(earlier, default=None))
