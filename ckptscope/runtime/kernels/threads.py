"""Sharing slow elementwise work among the cores, which BLAS leaves idle between products."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

_MAX_THREADS = 8
_LEAST_SHARE = 1 << 16
"""Elements for a thread: waking one takes as long as working on fewer."""


def in_parts(work: Callable[[slice], object], count: int, size: int) -> None:
    """Call `work` on slices of `range(count)`, which has `size` elements. `OMP_NUM_THREADS` binds it."""
    parts = min(count, size // _LEAST_SHARE, _thread_count()) if size >= 2 * _LEAST_SHARE else 1
    first, *others = (slice(count * at // parts, count * (at + 1) // parts) for at in range(max(parts, 1)))
    pending = [_pool(os.getpid()).submit(copy_context().run, work, each) for each in others]
    work(first)
    for each in pending:
        each.result()


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, _MAX_THREADS, max(int(asked), 1) if asked.isdecimal() else cores)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MAX_THREADS - 1, "kernel")
