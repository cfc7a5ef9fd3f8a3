"""What a session remembers between runs: variables, constants, tables, the random stream."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ckptscope.errors import RunError
from ckptscope.model import Model, Node, Tensor, Variable
from ckptscope.runtime.arrays import Array, Handle, Value
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.kept import Kept
from ckptscope.runtime.memory import free_nbytes

if TYPE_CHECKING:
    from ckptscope.runtime.simulation import Simulation


class Cell(Handle):
    """A variable's current value, read from the checkpoint when it is first needed.

    Both kinds of TensorFlow variable flow through a graph as their cell. `Identity` passes it on, as
    TensorFlow passes on the buffer, so a node that is ordered after an update sees the new value.
    """

    def __init__(
        self, name: str, backend: Backend, variable: Variable | None = None, kept: Kept | None = None
    ) -> None:
        self.name = name
        self.variable = variable
        self.locked = False
        """While true, writes are dropped."""
        self._backend = backend
        self._value: Value = None
        self._is_stored, self._kept = True, kept

    @property
    def unread(self) -> Tensor | None:
        """Its stored values, for as long as it holds no others."""
        return self.variable.tensor if self._value is None and self.variable is not None else None

    @property
    def has_value(self) -> bool:
        return self._value is not None or (self.variable is not None and self.variable.tensor is not None)

    @property
    def initializer(self) -> str | None:
        return self.variable.initializer if self.variable else None

    def read(self) -> Value:
        if self._value is None:
            if self.variable is None or self.variable.tensor is None:
                raise RunError(
                    f"the variable {self.name!r} has no value: the checkpoint lacks it",
                    hint="Feed it, or use `init=True` to run the graph's own initializer for it.",
                )
            self.write(self._backend.load(self.variable.tensor), owned=True)
            self._is_stored = True
            if self._kept is not None:
                self._kept.add(self._value)
        return self._value

    def write(self, value: Value, *, owned: bool = False) -> None:
        """Replace the value. Arrays that were read before stay as they were."""
        if self.locked and not owned:
            return
        if isinstance(value, np.ndarray | np.generic):
            # A view or a read-only array may be a feed, which its owner can still change.
            mine = owned or (value.flags.owndata and value.flags.writeable)
            value = _frozen(np.asarray(value) if mine else np.array(value))
        if self._kept is not None:
            self._kept.discard(self._value)
        self._value, self._is_stored = self._backend.place(value), False

    def revert(self, *, keeps_stored: bool) -> None:
        """To what the checkpoint holds."""
        if self.variable and self.variable.tensor and not (self._is_stored and keeps_stored):
            self._value = None

    def contents(self) -> Value:
        return self.read()


@dataclass(eq=False)
class SessionState:
    model: Model
    backend: Backend
    init: bool
    """Whether what the checkpoint lacks starts as it would in a new training run."""
    seed: int
    max_iterations: int
    keep_constants: bool
    simulation: Simulation | None = None

    def __post_init__(self) -> None:
        self.variables = {variable.name: variable for variable in self.model.variables}
        self.resources: dict[Any, Any] = {}
        """Whatever ops keep between runs, such as tables, under keys of their choosing."""
        self._constants: dict[Tensor, Array] = {}
        self._cells: dict[str, Cell] = {}
        self.kept = Kept(self.backend)

    @cached_property
    def rng(self) -> np.random.Generator:
        """The one random stream. It is on the host, so that every device draws the same values."""
        return np.random.default_rng(self.seed)

    def restart(self) -> None:
        vars(self).pop("rng", None)
        for cell in self._cells.values():
            cell.revert(keeps_stored=self.keep_constants)

    @contextmanager
    def drawing_for(self, name: str) -> Iterator[None]:
        """A stream for each variable, so that its first value does not depend on what is fetched."""
        shared = self.rng
        self.rng = np.random.default_rng([self.seed, zlib.crc32(name.encode(errors="replace"))])
        try:
            yield
        finally:
            self.rng = shared

    def constant(self, tensor: Tensor) -> Array:
        """A stored tensor's values, read and uploaded once."""
        if not self.keep_constants and tensor.size > 1024:
            return self.backend.place(_frozen(self.backend.load(tensor)))
        if tensor not in self._constants:
            self._constants[tensor] = self.backend.keep(_frozen(self.backend.load(tensor)))
            if self.keep_constants:
                self.kept.add(self._constants[tensor])
        return self._constants[tensor]

    def streams(self, tensor: Tensor) -> bool:
        """Whether a large weight stays in its file: it is not to be kept, or would fill the memory."""
        if self.backend.is_device or self.simulation is not None or tensor in self._constants:
            return False
        return not self.keep_constants or tensor.nbytes > free_nbytes() // 2

    def cell(self, node: Node) -> Cell:
        """The cell of a variable's node. Nodes with the same `shared_name` have the same one."""
        key = sharing_key(node)
        if key not in self._cells:
            kept = self.kept if self.keep_constants else None
            self._cells[key] = Cell(node.name, self.backend, self._shared_variables.get(key), kept)
        return self._cells[key]

    @cached_property
    def _shared_variables(self) -> dict[str, Variable]:
        nodes = self.model.require_graph().by_name
        # Of several nodes that share a variable, the one that is tied to stored values comes last and wins.
        variables = sorted(self.model.variables, key=lambda variable: variable.tensor is not None)
        return {sharing_key(nodes[v.node]): v for v in variables if v.node in nodes}


_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The `shared_name` by which TensorFlow says that a resource is not shared."""


def sharing_key(node: Node) -> str:
    shared = node.attributes.get("shared_name")
    return shared if isinstance(shared, str) and shared not in ("", _ANONYMOUS) else node.name


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
