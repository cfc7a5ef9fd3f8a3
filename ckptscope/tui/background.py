"""Reading and computing, off the thread that draws the screen."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import TypeVar

from textual.dom import DOMNode

from ckptscope.analysis.scan import CancelledError, Scanner
from ckptscope.errors import CkptscopeError

_T = TypeVar("_T")


class Task:
    """What work on a thread shares with the screen: how far it is, and whether it is still wanted."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.fraction: float | None = None

    def check(self) -> None:
        if self.is_cancelled:
            raise CancelledError("it was cancelled")

    def advance(self, done: int, total: int) -> None:
        self.check()
        self.fraction = done / total if total else None

    @property
    def scanner(self) -> Scanner:
        # One job leaves a core, and the interpreter's lock, to the screen.
        return Scanner(jobs=1, on_progress=self.advance, is_cancelled=lambda: self.is_cancelled)


def in_background(
    owner: DOMNode,
    group: str,
    work: Callable[[Task], _T],
    on_done: Callable[[_T], object],
    on_error: Callable[[CkptscopeError], object],
    *,
    delay: float = 0,
) -> Task:
    """Run `work` on a thread, after `delay` seconds, and then one of the callbacks on the screen's thread.

    It cancels the owner's earlier work of the same group, of which nothing more is heard.
    """
    task = Task()

    async def run() -> None:
        try:
            await asyncio.sleep(delay)
            result = await asyncio.to_thread(_guarded, work, task)
        except CkptscopeError as error:
            on_error(error)
        except asyncio.CancelledError:
            task.is_cancelled = True
            raise
        else:
            on_done(result)

    owner.run_worker(run, group=group, exclusive=True)  # type: ignore[arg-type]
    return task


def _guarded(work: Callable[[Task], _T], task: Task) -> _T:
    """Whatever goes wrong becomes a message."""
    try:
        return work(task)
    except CkptscopeError:
        raise
    except MemoryError:
        raise CkptscopeError("out of memory", hint="Ask for a smaller part.") from None
    except Exception as error:
        if os.environ.get("CKPTSCOPE_DEBUG"):
            raise
        raise CkptscopeError(
            f"unexpected {type(error).__name__}: {error}",
            hint="This is a bug in ckptscope; please report it.",
        ) from error
