"""State that the checkpoint does not hold: from the graph's initializers, and from the model's setup ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ckptscope.runtime.preparation import Prepared
from ckptscope.runtime.state import Cell, SessionState

Feeds: TypeAlias = Mapping[str, Any]


class StateInitializer:
    """`prepare` plans a run from its fetches and fed names, and `execute` carries one out as it stands."""

    def __init__(
        self,
        state: SessionState,
        prepare: Callable[[tuple[str, ...], tuple[str, ...]], Prepared],
        execute: Callable[[Prepared, Feeds], object],
    ) -> None:
        self._state = state
        self._prepare = prepare
        self._execute = execute
        self._is_set_up = not state.model.setup_ops

    def can_initialize(self, cell: Cell) -> bool:
        return self._state.init and cell.initializer is not None

    def provide(self, prepared: Prepared, feeds: Feeds) -> None:
        """Fill the tables, and the variables that the checkpoint lacks, as far as the model says how."""
        if self._state.init and (empty := [cell for cell in prepared.cells if not cell.has_value]):
            # One that the run assigns may be read first, as a moving average is.
            running = {node.name for node in prepared.findings.nodes}
            self.initialize((cell for cell in empty if cell.initializer not in running), feeds)
        if prepared.findings.uses_tables or (self._state.model.signatures and prepared.unset()):
            self._set_up()

    def initialize(self, cells: Iterable[Cell], feeds: Feeds) -> None:
        """Run their initializers, each after those of the variables that it reads."""
        seen: set[Cell] = set()
        pending: list[tuple[Cell | None, Prepared | None, Iterator[Cell]]] = [(None, None, iter(cells))]
        while pending:
            cell, prepared, needs = pending[-1]
            need = next(
                (c for c in needs if c not in seen and not c.has_value and self.can_initialize(c)), None
            )
            if need is not None:
                seen.add(need)
                planned = self._prepare((need.initializer or "",), tuple(feeds))
                pending.append((need, planned, iter(planned.cells)))
                continue
            pending.pop()
            if cell is not None and prepared is not None:
                self._run_initializer(cell, prepared, feeds)

    def _run_initializer(self, cell: Cell, prepared: Prepared, feeds: Feeds) -> None:
        # In old graphs one initializer runs those of the variables that it copies from.
        locked = [other for other in prepared.cells if other.has_value]
        try:
            for other in locked:
                other.locked = True
            with self._state.drawing_for(cell.name):
                self._execute(prepared, feeds)
        finally:
            for other in locked:
                other.locked = False

    def _set_up(self) -> None:
        if self._is_set_up:
            return
        model = self._state.model
        paths = {value: str(path) for value, path in model.assets.items()}
        prepared = self._prepare(model.setup_ops, tuple(paths))
        self.initialize(prepared.unset(), paths)
        self._execute(prepared, paths)
        self._is_set_up = True
