"""A Dask cluster as an executor that never waits for workers that are not there."""

from __future__ import annotations

import logging
import pickle
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from ckptscope.errors import AccessError, CkptscopeError, UsageError, missing_extra

_ANSWER_SECONDS = 10.0
_WORKER_WAIT_SECONDS = 15.0
"""For a worker to join a cluster that has none, as when its last one is restarted."""
_SILENCE_SECONDS = 20.0
_POLL_SECONDS, _FETCH_SECONDS = 0.25, 10.0
_ADDRESS = re.compile(r"((tcp|tls)://)?(\[[0-9a-f:.]+\]|[\w.-]+):[0-9]{1,5}", re.I)


class Cluster(Executor):
    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._version: str = import_module("ckptscope").__version__

    def threads(self) -> int:
        """Those of all workers, once there is one."""
        deadline = time.monotonic() + _WORKER_WAIT_SECONDS
        while True:
            try:
                threads: dict[str, int] = self._client.nthreads(callback_timeout=_ANSWER_SECONDS)
            except Exception:  # noqa: BLE001  What Dask raises depends on how far its reconnecting has got.
                raise self._error("the scheduler stopped answering", "Check that it still runs.") from None
            if threads:
                return sum(threads.values())
            if time.monotonic() > deadline:
                raise self._error("the cluster has no workers", f"Start one: dask worker {self._address}")
            time.sleep(_POLL_SECONDS)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # Being nested, this travels as code, and the work as bytes: the scheduler needs no ckptscope.
        def ckptscope_scan(version: str, pickled: bytes) -> bytes | str:
            try:
                ckptscope = import_module("ckptscope")
            except ImportError:
                return "no ckptscope"
            if ckptscope.__version__ != version:
                return f"ckptscope {ckptscope.__version__}"
            try:
                return pickle.dumps(pickle.loads(pickled)())
            except ckptscope.CkptscopeError as error:
                return pickle.dumps(error)

        pickled = pickle.dumps(partial(function, *args, **kwargs))
        with self._failing_clearly():
            task = self._client.submit(ckptscope_scan, self._version, pickled, pure=False)
        return _Submitted(task, self._result_of)

    def _result_of(self, task: Any) -> Any:
        with self._failing_clearly():
            heard: dict[tuple[str, float], float] = {}
            while (answer := _answer_if_ready(task)) is None:
                self.threads()  # Unlike `scheduler_info`, it has a time limit and notices a dead scheduler.
                heard = self._heartbeats(heard)
        if isinstance(answer, str):
            hint = "Install the same ckptscope, with the same extras, on every worker."
            raise self._error(f"a worker has {answer}, where ckptscope {self._version} is needed", hint)
        result = pickle.loads(answer)
        if isinstance(result, CkptscopeError):
            hint = "Every worker needs the same files at the same path, or credentials for the URL."
            raise self._error(f"a worker failed: {result.summary}", f"{hint} {result.hint or ''}".strip())
        return result

    def _heartbeats(self, heard: dict[tuple[str, float], float]) -> dict[tuple[str, float], float]:
        """Since when each worker's latest heartbeat has been known. A frozen worker keeps its tasks."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        beats, now = ((name, each["last_seen"]) for name, each in workers.items()), time.monotonic()
        heard = {beat: heard.get(beat, now) for beat in beats}
        for (name, _), since in heard.items():
            if now - since > _SILENCE_SECONDS:
                message = f"the worker {name} has not answered for {_SILENCE_SECONDS:.0f} seconds"
                raise self._error(message, "Restart it or stop it, and try again.")
        return heard

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except CkptscopeError:
            raise
        except Exception as error:
            self.threads()
            hint = "See the workers' logs. They need the same versions of Python and Dask as this machine."
            raise self._error(f"the cluster failed: {type(error).__name__}: {error}", hint) from error

    def _error(self, message: str, hint: str) -> AccessError:
        return AccessError(message, where=self._address, hint=hint)


class _Submitted(Future[Any]):
    """Dask's future, with as much of the standard one as a scan uses."""

    def __init__(self, task: Any, result_of: Callable[[Any], Any]) -> None:
        super().__init__()
        self._task = task
        self._result_of = result_of

    def result(self, timeout: float | None = None) -> Any:
        return self._result_of(self._task)

    def cancel(self) -> bool:
        with suppress(Exception):  # With the scheduler gone, there is nothing to release.
            self._task.release()
        return True


def _answer_if_ready(task: Any) -> Any:
    with suppress(TimeoutError):  # The time limit covers fetching a finished result too.
        return task.result(timeout=_FETCH_SECONDS if task.done() else _POLL_SECONDS)
    return None


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    if not _ADDRESS.fullmatch(address):
        raise UsageError(f"{address!r} is not a scheduler's address", hint="Write it as tcp://HOST:PORT.")
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("`scheduler=`", "cluster") from None
    for name in ("distributed", "distributed.client", "tornado.application"):  # They log what they raise.
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        client = Client(address, timeout=_ANSWER_SECONDS, set_as_default=False, name="ckptscope")
    except Exception as error:
        hint = "Check the address, and that `dask scheduler` runs there."
        raise AccessError(f"cannot reach the scheduler: {error}", where=address, hint=hint) from error
    try:
        yield Cluster(client, address)
    finally:
        with suppress(Exception):  # It must not hide why the scan ended.
            client.close(timeout=_ANSWER_SECONDS)
