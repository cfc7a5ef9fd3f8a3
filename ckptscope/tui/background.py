"""Reading and computing, off the thread that draws the screen."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from textual.dom import DOMNode

from ckptscope.analysis.scan.scanner import CancelledError, Scanner
from ckptscope.errors import CkptscopeError, unexpected

_T = TypeVar("_T")
_WAIT_SECONDS = 0.3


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
            result = await asyncio.to_thread(_run_catching, work, task)
        except CkptscopeError as error:
            on_error(error)
        except asyncio.CancelledError:
            task.is_cancelled = True
            raise
        else:
            on_done(result)

    owner.run_worker(run, group=group, exclusive=True)  # type: ignore[arg-type]
    return task


def started(work: Callable[[], _T]) -> Future[_T]:
    """Work that the first screen needs. If it is quick it is waited for, and its error is raised here.

    Its thread does not keep the program alive, so that a slow opening can be quit.
    """
    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001  It is raised again where the result is asked for.
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if wait([future], _WAIT_SECONDS).done:
        future.result()
    return future


def _run_catching(work: Callable[[Task], _T], task: Task) -> _T:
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
        raise unexpected(error) from error
