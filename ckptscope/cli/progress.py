"""Progress bars: on stderr, only on a terminal, and only once the work has lasted a moment."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ckptscope.cli.output import is_terminal
from ckptscope.escaping import safe
from ckptscope.progress import OnProgress

if TYPE_CHECKING:
    from ckptscope.analysis.scan.scanner import Scanner

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar(label: str) -> Iterator[OnProgress]:
    """Gives a function to call with the work done and its total. The bar vanishes at the end."""
    shown_from = time.monotonic() + _QUIET_SECONDS
    wanted = is_terminal(sys.stderr)
    update: OnProgress | None = None

    def on_progress(done: int, total: int) -> None:
        nonlocal update
        if update is None and wanted and done < total and time.monotonic() >= shown_from:
            update = stack.enter_context(_visible_bar(label))
        if update is not None:
            update(done, total)

    with ExitStack() as stack:
        yield on_progress


@contextmanager
def _visible_bar(label: str) -> Iterator[OnProgress]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(safe(label))
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def scanning(label: str, jobs: int | None = None, scheduler: str | None = None) -> Iterator[Scanner]:
    """A scanner that obeys --jobs and --scheduler, and shows its progress."""
    from ckptscope.analysis.scan.scanner import open_scanner

    with progress_bar(label) as on_progress, open_scanner(jobs, scheduler, on_progress) as scanner:
        yield scanner
