"""The one way in which analyses read values: map ranges of blocks to small results, and merge them.

Tensors are cut into the same ranges, and results are merged in the same order, whatever runs the tasks. So
an answer never depends on the number of jobs.
"""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, TypeVar

from ckptscope.errors import AccessError, CkptscopeError, FileChangedError, NotFoundError
from ckptscope.model import Kind, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.sparse import SparseStorage, aligned
from ckptscope.progress import OnProgress
from ckptscope.sources.checksum import Digest

BLOCK_SIZE = 1 << 19
"""Elements at a time: the passes over them stay in the cache, and are long enough for threads to overlap."""
TASK_SIZE = 1 << 22
"""Elements in a task: enough to hide the cost of sending it, few enough to cancel promptly."""
_MIN_COST = TASK_SIZE // 256
"""What the smallest tensor counts for, which bounds the results that one task holds."""
_MAX_THREADS = 8
"""By default. Beyond it, threads mostly wait for the interpreter's lock and for memory."""

Partial = TypeVar("Partial")
Blocks = Iterator[tuple[Values, ...]]
"""For each tensor of a job, a flat block of the same elements, valid until the next is asked for."""


class Reducer(ABC, Generic[Partial]):
    """What to compute. It and its results must pickle, and one reducer may run on many threads at once."""

    @abstractmethod
    def map(self, blocks: Blocks, start: int) -> Partial:
        """A small summary of consecutive blocks, the first of which begins at the flat index `start`."""

    @abstractmethod
    def merge(self, earlier: Partial, later: Partial) -> Partial:
        """The summary of two neighbouring ranges. It may reuse `earlier`."""


class SparseReducer(Reducer[Partial]):
    """One that need not go through the zeros that sparse tensors leave out."""

    @abstractmethod
    def map_entries(self, values: tuple[Values, ...], places: Values, zeros: int) -> Partial:
        """The summary of whole tensors that have these values at these flat indices, and so many more zeros.

        The first of the zeros that are left out is among the values.
        """


@dataclass(frozen=True, slots=True)
class Job(Generic[Partial]):
    reducer: Reducer[Partial]
    tensors: tuple[Tensor, ...]
    """One tensor, or several of one size to be read in step."""


class CancelledError(CkptscopeError):
    """The caller asked for a scan to stop."""


class _Range(NamedTuple):
    job: Job[Any]
    start: int
    stop: int


class _Mapped(NamedTuple):
    partial: Any
    digests: list[Digest]


_Task = list[_Range]
_Outcome = _Mapped | CkptscopeError


@dataclass(frozen=True)
class Scanner:
    """Where scans run, and who is told of them. Both callbacks are called on the caller's thread."""

    jobs: int | None = None
    """How many tasks run at once; by default, one a core."""
    executor: Executor | None = None
    """By default, threads that last for one scan."""
    on_progress: OnProgress | None = None
    """Takes the elements done and their total."""
    is_cancelled: Callable[[], bool] | None = None
    """Once it is true, the scan raises `CancelledError`."""
    is_distributed: bool = False
    """Whether tasks run on other machines, where a file may be out of reach though it is sound."""

    def reduce(self, reducer: Reducer[Partial], *tensors: Tensor) -> Partial:
        """The result of one job, or its error raised."""
        (result,) = self.scan([Job(reducer, tensors)])
        if isinstance(result, CkptscopeError):
            raise result
        return result

    def scan(self, jobs: Sequence[Job[Partial]]) -> Iterator[Partial | CkptscopeError]:
        """Each job's result in order, with checksums verified; or the error that stopped that job alone."""
        done, total = 0, sum(map(_readable_size, jobs))
        merged: _Outcome | None = None
        failed: set[int] = set()
        for task, outcomes in self._run(_tasks(jobs, failed)):
            for (job, start, stop), outcome in zip(task, outcomes, strict=True):
                merged = outcome if merged is None else _merge(job, merged, outcome)
                if isinstance(merged, CkptscopeError):
                    failed.add(id(job))
                done += stop - start
                if stop == _readable_size(job):
                    yield _verified(job, merged)
                    merged = None
            if self.on_progress is not None:
                self.on_progress(done, total)

    def _run(self, tasks: Iterator[_Task]) -> Iterator[tuple[_Task, list[_Outcome]]]:
        """Tasks with their outcomes, in order, with only a few in flight."""
        jobs = self.jobs or _default_jobs()
        first = list(islice(tasks, 2))
        tasks = map(self._unless_cancelled, chain(first, tasks))
        if self.executor is None and (jobs == 1 or len(first) < 2):
            yield from ((task, _map_task(task)) for task in tasks)
            return
        with ExitStack() as stack:
            executor = self.executor or stack.enter_context(ThreadPoolExecutor(jobs, "scan"))
            pending: deque[tuple[_Task, Future[list[_Outcome]]]] = deque()
            try:
                while True:
                    for task in islice(tasks, 2 * jobs - len(pending)):
                        pending.append((task, executor.submit(_map_task, task, self.is_distributed)))
                    if not pending:
                        return
                    task, future = pending.popleft()
                    yield self._unless_cancelled(task), future.result()
            finally:
                for _, future in pending:
                    future.cancel()

    def _unless_cancelled(self, task: _Task) -> _Task:
        if self.is_cancelled is not None and self.is_cancelled():
            raise CancelledError("the scan was cancelled")
        return task


@contextmanager
def open_scanner(
    jobs: int | None = None,
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[Scanner]:
    """A scanner on local threads or, given a scheduler's address, on that Dask cluster."""
    if scheduler is None:
        yield Scanner(jobs, on_progress=on_progress)
        return
    from ckptscope.analysis.scan.cluster import connect

    with connect(scheduler) as cluster:
        yield Scanner(jobs or cluster.threads(), cluster, on_progress, is_distributed=True)


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_THREADS)


def _readable_size(job: Job[Any]) -> int:
    """A job that is known to fail is one empty range, however large its tensors claim to be."""
    readable = all(
        tensor.storage.fault is None and tensor.dtype.kind is not Kind.OPAQUE for tensor in job.tensors
    )
    return job.tensors[0].size if readable else 0


def _tasks(jobs: Iterable[Job[Any]], failed: Container[int]) -> Iterator[_Task]:
    """Large tensors are cut up, and small ones travel together.

    Once a job's `id` is in `failed`, the rest of it is skipped: it may have claimed terabytes.
    """
    task: _Task = []
    cost = 0
    for job in jobs:
        size = _readable_size(job)
        granule = math.lcm(*(tensor.storage.granule for tensor in job.tensors))
        step = max(size, 1) if _sparse(job) else max(TASK_SIZE // granule, 1) * granule
        for start in range(0, max(size, 1), step):
            if start and id(job) in failed:
                task.append(_Range(job, size, size))
                break
            stop = min(start + step, size)
            task.append(_Range(job, start, stop))
            cost += max(stop - start, _MIN_COST)
            if cost >= TASK_SIZE:
                yield task
                task, cost = [], 0
    if task:
        yield task


def _map_task(task: _Task, is_distributed: bool = False) -> list[_Outcome]:
    """A file that is out of reach ends the scan: that says nothing about its tensors."""
    outcomes = []
    for job, start, stop in task:
        outcomes.append(outcome := _map_range(job, start, stop))
        is_far = is_distributed or any(tensor.storage.is_remote for tensor in job.tensors)
        if is_far and start < stop and isinstance(outcome, AccessError | NotFoundError | FileChangedError):
            raise outcome
    return outcomes


def _map_range(job: Job[Any], start: int, stop: int) -> _Outcome:
    digests = [Digest() for _ in job.tensors]
    try:
        for tensor in job.tensors:
            tensor.check_readable()
        if isinstance(job.reducer, SparseReducer) and (storages := _sparse(job)):
            values, places = aligned(storages)
            return _Mapped(job.reducer.map_entries(values, places, stop - len(places)), digests)
        blocks = _in_step(
            [
                tensor.blocks_between(start, stop, digest, BLOCK_SIZE)
                for tensor, digest in zip(job.tensors, digests, strict=True)
            ]
        )
        partial = job.reducer.map(blocks, start)
        deque(blocks, maxlen=0)  # The checksum needs every block, even if the reducer did not.
    except CkptscopeError as error:
        return error.with_traceback(None)  # Its frames would keep the buffers alive.
    return _Mapped(partial, digests)


def _sparse(job: Job[Any]) -> list[SparseStorage]:
    """None, unless the job can be done from the stored entries."""
    storages = [
        each.storage
        for each in job.tensors
        if isinstance(each.storage, SparseStorage) and each.dtype.kind is not Kind.STRING and each.size
    ]
    return storages if len(storages) == len(job.tensors) and isinstance(job.reducer, SparseReducer) else []


def _in_step(streams: list[Iterator[Values]]) -> Blocks:
    """Blocks of equal length, from streams that may cut theirs at different places."""
    held = [next(stream, None) for stream in streams]
    while len(blocks := [block for block in held if block is not None]) == len(streams):
        count = min(map(len, blocks))
        yield tuple(block[:count] for block in blocks)
        held = [
            block[count:] if len(block) > count else next(stream, None)
            for block, stream in zip(blocks, streams, strict=True)
        ]


def _merge(job: Job[Any], earlier: _Outcome, later: _Outcome) -> _Outcome:
    if isinstance(earlier, CkptscopeError):
        return earlier
    if isinstance(later, CkptscopeError):
        return later
    for digest, continued in zip(earlier.digests, later.digests, strict=True):
        digest.extend(continued)
    return _Mapped(job.reducer.merge(earlier.partial, later.partial), earlier.digests)


def _verified(job: Job[Partial], outcome: _Outcome) -> Partial | CkptscopeError:
    if isinstance(outcome, CkptscopeError):
        return outcome
    try:
        for tensor, digest in zip(job.tensors, outcome.digests, strict=True):
            tensor.storage.verify(digest, tensor.name)
    except CkptscopeError as error:
        return error
    result: Partial = outcome.partial
    return result
