"""Sessions: a model's graph, with its variables' current values."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, overload

import numpy as np

from ckptscope.errors import CkptscopeError, RunError, UsageError, unknown_name
from ckptscope.model import Model, Signature, ValueType, Variable
from ckptscope.model.nesting import Address, resolve
from ckptscope.runtime.arrays import Handle, HostArray, Value, is_array
from ckptscope.runtime.backend import Backend, open_backend
from ckptscope.runtime.feeds import FeedError, convert_feed
from ckptscope.runtime.observer import Observer
from ckptscope.runtime.plan import Findings, Plan
from ckptscope.runtime.planner import Planner
from ckptscope.runtime.refusal import refuse_if_blocked
from ckptscope.runtime.registry import find_op
from ckptscope.runtime.scheduler import Run
from ckptscope.runtime.state import Cell, SessionState

DEFAULT_MAX_ITERATIONS = 1_000_000


class Iterations(list[Any]):
    """A value from inside a loop: one item for each time that it was computed."""


@dataclass(frozen=True)
class Prepared:
    """A planned run."""

    plan: Plan
    findings: Findings
    fetches: tuple[Address, ...]
    feeds: Mapping[str, Address]
    """By the name that the user gave."""
    cells: tuple[Cell, ...]
    """The variables that it touches."""


class Session:
    """Runs any part of a model's graph. The model's files are never written to.

    `device` is `cpu`, `cuda`, `cuda:N` or `auto`, and `device_memory` limits the bytes held on a GPU.
    With `init`, a variable that the checkpoint lacks gets its value from the graph's own initializer.
    `seed` fixes all random ops. A loop stops with an error after `max_iterations`. Without
    `keep_weights`, constants are read for each use and then freed, so the model need not fit in memory.
    """

    def __init__(
        self,
        model: Model,
        device: str | Backend = "cpu",
        *,
        init: bool = False,
        seed: int = 0,
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        keep_weights: bool = True,
        device_memory: int | None = None,
    ) -> None:
        self.model = model
        self._graph = model.require_graph()
        self._backend = (
            open_backend(device, memory_limit=device_memory) if isinstance(device, str) else device
        )
        self._state = SessionState(
            model, self._backend, seed=seed, max_iterations=max_iterations, keep_constants=keep_weights
        )
        self._init = init
        self._is_set_up = not model.setup_ops
        self._lock = threading.RLock()
        self._prepare = lru_cache(maxsize=32)(self._plan)

    @property
    def device(self) -> str:
        return self._backend.name

    @cached_property
    def variables(self) -> Mapping[str, HostArray]:
        """Each variable's value now, by its name with or without `:0`, or by its checkpoint key."""
        return _Variables(self)

    @overload
    def run(
        self, fetches: str, feeds: Mapping[str, Any] | None = ..., *, observer: Observer | None = ...
    ) -> Any: ...
    @overload
    def run(
        self,
        fetches: Sequence[str],
        feeds: Mapping[str, Any] | None = ...,
        *,
        observer: Observer | None = ...,
    ) -> list[Any]: ...
    def run(
        self,
        fetches: str | Sequence[str],
        feeds: Mapping[str, Any] | None = None,
        *,
        observer: Observer | None = None,
    ) -> Any:
        """The value of each fetch, computing only what they need.

        A tensor gives a numpy array and an operation None. A sequence gives a list, and so does a
        value inside a loop, with one item an iteration.
        """
        if isinstance(fetches, str):
            return self.run([fetches], feeds, observer=observer)[0]
        feeds = feeds or {}
        with self._lock, self._backend.activate(), np.errstate(all="ignore"):
            prepared = self._prepare(tuple(fetches), tuple(feeds))
            values, bad_feeds = self._convert(prepared, feeds)
            if not (bad_feeds or prepared.findings.missing_feeds or prepared.findings.obstacles):
                self._provide_state(prepared, feeds)
            unset = [cell.name for cell in self._unset(prepared) if not (self._init and _initializer(cell))]
            refuse_if_blocked(prepared.findings, bad_feeds, unset, where=self.model.path)
            run = Run(self._state, values, observer)
            run.execute(prepared.plan, {})
            return [self._result(fetch, run, prepared.findings) for fetch in prepared.fetches]

    def run_signature(self, name: str, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs of a SavedModel's signature. Feeds and results go by the signature's keys."""
        signature = find_signature(self.model, name)
        for key in feeds.keys() - signature.inputs.keys():
            raise unknown_name(f"input of signature {name!r}", key, signature.inputs)
        results = self.run(
            list(signature.outputs.values()), {signature.inputs[k]: v for k, v in feeds.items()}
        )
        return dict(zip(signature.outputs, results, strict=True))

    def _plan(self, fetches: tuple[str, ...], feeds: tuple[str, ...]) -> Prepared:
        fed = {name: resolve(self._graph, name) for name in feeds}
        seen: dict[str, str] = {}
        for name, address in fed.items():
            if address.is_node:
                raise UsageError(f"{name!r} is an operation with no output, so it cannot be fed")
            if seen.setdefault(address.name, name) != name:
                raise UsageError(
                    f"{name!r} and {seen[address.name]!r} are the same tensor", hint="Feed it once."
                )
        addresses = tuple(map(self._fetch_address, fetches))
        planner = Planner(self._graph, addresses, fed.values())
        plan = planner.plan()
        names = {variable.node for variable in self.model.variables}
        cells = tuple(self._state.cell(node) for node in planner.findings.nodes if node.name in names)
        return Prepared(plan, planner.findings, addresses, fed, cells)

    def _fetch_address(self, name: str) -> Address:
        """As `resolve`, except that a node that updates a variable, named without `:0`, is an operation."""
        address = resolve(self._graph, name)
        graph = address.scope.graph
        if address.is_node or name.endswith(address.local_name) or address.local_name not in graph.producers:
            return address
        node = graph.producers[address.local_name]
        op = find_op(graph.dialect, node.domain, node.op, self._graph.opsets.get(node.domain, 0))
        return Address(address.scope, node.name, is_node=True) if op is not None and op.writes else address

    def _convert(self, prepared: Prepared, feeds: Mapping[str, Any]) -> tuple[dict[str, Value], list[str]]:
        values, faults = {}, []
        for name, address in prepared.feeds.items():
            graph, local = address.scope.graph, address.local_name
            is_input = not address.scope.path and local in graph.inputs
            try:
                value = convert_feed(feeds[name], self._fed_type(address), check_shape=is_input)
            except FeedError as error:
                faults.append(f"the feed for {address.name!r} {error}")
            else:
                values[address.name] = self._backend.settle(value)
        return values, faults

    def _fed_type(self, address: Address) -> ValueType:
        """A variable is fed its values, whatever the type of its handle."""
        if (variable := self._variables_by_name.get(address.name)) is not None:
            return ValueType(variable.dtype)
        return address.scope.graph.type_of(address.local_name)

    @cached_property
    def _variables_by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.model.variables}

    def _unset(self, prepared: Prepared) -> list[Cell]:
        """The variables that the run would read before they have a value."""
        unset = (cell for cell in dict.fromkeys(prepared.cells) if not cell.has_value)
        return [cell for cell in unset if f"{cell.name}:0" not in prepared.findings.initialized]

    def _provide_state(self, prepared: Prepared, feeds: Mapping[str, Any]) -> None:
        """Fill the tables, and the variables that the checkpoint lacks, as far as the model says how."""
        if self._init:
            self._initialize(self._unset(prepared), feeds, set())
        if not self._is_set_up and (
            prepared.findings.uses_tables or (self.model.signatures and self._unset(prepared))
        ):
            self._is_set_up = True
            try:
                self.run(
                    self.model.setup_ops, {value: str(path) for value, path in self.model.assets.items()}
                )
            except BaseException:
                self._is_set_up = False
                raise

    def _initialize(self, cells: Iterable[Cell], feeds: Mapping[str, Any], seen: set[Cell]) -> None:
        for cell in cells:
            if cell.has_value or cell in seen or not (initializer := _initializer(cell)):
                continue
            seen.add(cell)
            others = [c for c in self._prepare((initializer,), tuple(feeds)).cells if c is not cell]
            self._initialize(others, feeds, seen)
            # In old graphs one initializer runs those of the variables that it copies from.
            locked = [other for other in others if other.has_value]
            try:
                for other in locked:
                    other.locked = True
                self.run([initializer], feeds)
            finally:
                for other in locked:
                    other.locked = False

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


class _Variables(Mapping[str, HostArray]):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._variables = {variable.node: variable for variable in session.model.variables}

    def __getitem__(self, name: str) -> HostArray:
        variable = self._variables.get(name.removesuffix(":0"))
        if variable is None:
            stored = (v for v in self._variables.values() if v.key == name and v.full_shape is None)
            variable = next(stored, None)
        if variable is None:
            raise unknown_name("variable", name, self._variables)
        session = self._session
        with session._lock, session._backend.activate(), np.errstate(all="ignore"):
            cell = session._state.cell(session._graph.by_name[variable.node])
            if session._init:
                session._initialize([cell], {}, set())
            return session._export(cell)

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def _initializer(cell: Cell) -> str | None:
    return cell.variable.initializer if cell.variable else None


def find_signature(model: Model, name: str) -> Signature:
    if name not in model.signatures:
        raise unknown_name("signature", name, model.signatures, where=model.path)
    return model.signatures[name]


def prepare(session: Session, fetches: Sequence[str], feeds: Iterable[str] = ()) -> Prepared:
    """What a run would need and do, with nothing computed."""
    return session._prepare(tuple(fetches), tuple(feeds))
