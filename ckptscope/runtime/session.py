"""Sessions: a model's graph, with its variables' current values."""

from __future__ import annotations

import os
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ckptscope.arguments import check_arguments
from ckptscope.errors import CkptscopeError, RunError, unknown_name
from ckptscope.model import Model, Variable
from ckptscope.model.nesting import Address
from ckptscope.readers import open_model
from ckptscope.runtime.arrays import Handle, HostArray, Value, is_array
from ckptscope.runtime.backend import Backend, open_backend
from ckptscope.runtime.initialization import StateInitializer
from ckptscope.runtime.observer import Observer
from ckptscope.runtime.plan import Findings
from ckptscope.runtime.preparation import Prepared, convert_feeds, plan_run
from ckptscope.runtime.refusal import UnsupportedNodeReached, refusal
from ckptscope.runtime.scheduler import Run
from ckptscope.runtime.state import SessionState
from ckptscope.runtime.variable_values import VariableValues

if TYPE_CHECKING:
    from ckptscope.runtime.simulation import Simulation

DEFAULT_MAX_ITERATIONS = 1_000_000


class Iterations(list[Any]):
    """A value from inside a loop: one item for each time that it was computed."""


class Session:
    """Runs any part of a model's graph. The model's files are never written to.

    `device` is `cpu`, `cuda`, `cuda:N` or `auto`, and `device_memory` limits the bytes held on a GPU.
    With `init`, a variable that the checkpoint lacks gets its value from the graph's own initializer,
    and such a mutable table starts empty.
    `seed` fixes all random ops. A loop stops with an error after `max_iterations`. Without
    `keep_weights`, constants are read for each use and then freed, so the model need not fit in memory.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        device: str | Backend = "cpu",
        *,
        init: bool = False,
        seed: int = 0,
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        keep_weights: bool = True,
        device_memory: int | None = None,
    ) -> None:
        check_arguments({"seed": seed, "max_iterations": max_iterations}, device_memory=device_memory)
        check_arguments({} if isinstance(device, Backend) else {"device": device}, init=init)
        check_arguments(keep_weights=keep_weights)
        self.model = model = model if isinstance(model, Model) else open_model(model)
        self._graph = model.require_graph()
        self._backend = (
            open_backend(device, memory_limit=device_memory) if isinstance(device, str) else device
        )
        self._state = SessionState(
            model,
            self._backend,
            init=init,
            seed=seed,
            max_iterations=max_iterations,
            keep_constants=keep_weights,
        )
        self._lock = threading.RLock()
        self._prepare = lru_cache(maxsize=32)(partial(plan_run, self._state))
        self._initializer = StateInitializer(self._state, self._prepare, self._execute)

    @property
    def device(self) -> str:
        return self._backend.name

    @cached_property
    def variables(self) -> Mapping[str, HostArray]:
        """Each variable's value now, by its name with or without `:0`, or by its checkpoint key."""
        return VariableValues(self.model, self._read_variable)

    @overload
    def run(
        self, fetches: str, feeds: Mapping[str, Any] | None = ..., *, observer: Observer | None = ...
    ) -> Any: ...
    @overload
    def run(
        self,
        fetches: Sequence[str] | None,
        feeds: Mapping[str, Any] | None = ...,
        *,
        observer: Observer | None = ...,
    ) -> list[Any]: ...
    def run(
        self,
        fetches: str | Sequence[str] | None,
        feeds: Mapping[str, Any] | None = None,
        *,
        observer: Observer | None = None,
    ) -> Any:
        """The value of each fetch, computing only what they need.

        A tensor gives a numpy array and an operation None. A sequence gives a list, and so does a
        value inside a loop, with one item an iteration. None fetches the graph's outputs or, where it
        declares none, the likeliest one.
        """
        check_arguments(fetches=fetches, feeds=feeds)
        if fetches is None:
            graph, signature = self._graph, self.model.signature()
            keys = signature.inputs if signature else {}
            feeds = {keys.get(name, name): value for name, value in (feeds or {}).items()}
            fetches = graph.outputs or [value for value, _ in graph.dialect.guess_outputs(graph)[:1]]
        if isinstance(fetches, str):
            return self.run([fetches], feeds, observer=observer)[0]
        feeds = feeds or {}
        with self._working():
            prepared = self._prepare(tuple(fetches), tuple(feeds))
            run = self._execute(prepared, feeds, observer, provide=True)
            return [self._result(fetch, run, prepared.findings) for fetch in prepared.fetches]

    def run_signature(self, name: str, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs of a SavedModel's signature. Feeds and results go by the signature's keys."""
        check_arguments({"name": name, "feeds": feeds})
        signature = self.model.signature(name)
        assert signature is not None
        for key in feeds.keys() - signature.inputs.keys():
            raise unknown_name(f"input of signature {name!r}", key, signature.inputs)
        results = self.run(
            list(signature.outputs.values()), {signature.inputs[k]: v for k, v in feeds.items()}
        )
        return dict(zip(signature.outputs, results, strict=True))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock, self._backend.activate(), np.errstate(all="ignore"):
            try:
                yield
            except MemoryError as error:
                raise self._backend.out_of_memory(
                    " for the feeds, weights or results", self.model.path
                ) from error

    def _execute(
        self,
        prepared: Prepared,
        feeds: Mapping[str, Any],
        observer: Observer | None = None,
        *,
        provide: bool = False,
    ) -> Run:
        values, bad_feeds = convert_feeds(self._state, prepared, feeds)
        findings, where = prepared.findings, self.model.path
        if bad_feeds or findings.is_blocked:
            unset = [cell.name for cell in prepared.unset() if not self._initializer.can_initialize(cell)]
            raise refusal(findings, bad_feeds, unset, where=where)
        if provide:
            self._initializer.provide(prepared, feeds)
        if unset := [cell.name for cell in prepared.unset()]:
            raise refusal(findings, (), unset, where=where)
        run = Run(self._state, values, observer)
        try:
            run.execute(prepared.plan, {})
        except UnsupportedNodeReached:
            raise refusal(findings, (), (), where=where) from None
        return run

    def _read_variable(self, variable: Variable) -> HostArray:
        with self._working():
            cell = self._state.cell(self._graph.by_name[variable.node])
            self._initializer.initialize([cell], {})
            return self._export(cell)

    def _result(self, fetch: Address, run: Run, findings: Findings) -> Any:
        if fetch.is_node:
            return None
        values = run.fetched[fetch.name]
        if not values and fetch.name not in findings.looped:
            raise RunError(
                f"{fetch.name!r} was not computed: it is in a branch that these feeds do not take",
                hint="Feed values that take that branch, or feed its condition.",
            )
        try:
            results = Iterations(map(self._export, values))
        except CkptscopeError as error:
            error.where = error.where or repr(fetch.name)
            raise
        return results if fetch.name in findings.looped else results[0]

    def _export(self, value: Value) -> Any:
        """A value as the caller's own, sharing no memory with a weight or a feed."""
        if isinstance(value, Handle):
            return self._export(value.contents())
        if isinstance(value, list):
            return [self._export(item) for item in value]
        if not is_array(value):
            return value
        array = self._backend.to_host(value)
        return array if array.flags.owndata and array.flags.writeable else array.copy()


def prepare(session: Session, fetches: Sequence[str], feeds: Iterable[str] = ()) -> Prepared:
    """What a run would need and do, with nothing computed."""
    return session._prepare(tuple(fetches), tuple(feeds))


def simulate(session: Session, simulation: Simulation | None) -> Session:
    """Before its first run, make a session round its values."""
    session._state.simulation = simulation
    return session


def restart(session: Session) -> Session:
    """Undo what its runs changed. Its plans and the weights that it has read are kept."""
    session._state.restart()
    return session


def run_leniently(
    session: Session,
    optional: Container[str],
    fetches: Sequence[str],
    feeds: Mapping[str, Any],
    observer: Observer | None,
) -> list[Any]:
    """As `Session.run`, but an `optional` fetch in a branch that is not taken gives None."""
    with session._working():
        prepared = session._prepare(tuple(fetches), tuple(feeds))
        run = session._execute(prepared, feeds, observer, provide=True)
        return [
            session._result(each, run, prepared.findings)
            if run.fetched[each.name] or name not in optional
            else None
            for name, each in zip(fetches, prepared.fetches, strict=True)
        ]
