"""Watching a run: tracing, hunting for NaN, progress and comparing two models are all observers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

from ckptscope.model import Family, Node, ValueType
from ckptscope.progress import OnProgress
from ckptscope.runtime.arrays import Array, HostArray, Value, is_array
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.declared import has_scales_by_axis, real_values
from ckptscope.runtime.state import Cell
from ckptscope.runtime.stored import Stored


class Stage(NamedTuple):
    """A value inside a node. With no labels to come `after`, it is made from the node's inputs."""

    label: str
    family: Family
    value: Value
    after: tuple[str, ...]


@dataclass(slots=True)
class NodeEvent:
    """A node has run. An observer that keeps no event lets its values be freed."""

    node: Node
    prefix: str
    """What goes before the names in this node's graph; "" at the top level."""
    inputs: Sequence[Value]
    outputs: list[Value]
    """The run goes on with any value that an observer puts in the place of one."""
    seconds: float
    """With the time of its bodies, whose nodes are reported before it."""
    runs_bodies: bool
    backend: Backend
    updated: Sequence[Cell] = ()
    """The variables that it changed. `inputs` has the values that they had before."""
    types: Mapping[str, ValueType] = field(default_factory=dict)
    """Those that the node's graph states."""
    stages: Sequence[Stage] = ()

    @property
    def name(self) -> str:
        return self.prefix + self.node.name

    def input_arrays(self) -> Iterator[tuple[str, HostArray]]:
        """The full name and real values of each input that is an array or a variable."""
        return self._arrays(self.node.inputs, self.inputs)

    def output_arrays(self) -> Iterator[tuple[str, HostArray]]:
        return self._arrays(self.node.outputs, self.outputs)

    def placed_outputs(self) -> Iterator[tuple[str, Array]]:
        """As `output_arrays`, but what is on a GPU stays there."""
        return self._arrays(self.node.outputs, self.outputs, moves=False)

    def updated_arrays(self) -> Iterator[tuple[str, HostArray]]:
        """By the variables' own names, as a body knows them only as arguments."""
        return ((f"{cell.name}:0", self.backend.to_host(cell.read())) for cell in self.updated)

    def _arrays(
        self, names: Sequence[str], values: Sequence[Value], *, moves: bool = True
    ) -> Iterator[tuple[str, Array]]:
        for name, value in zip(names, values, strict=False):
            if isinstance(value, Cell) and value.has_value:
                value = value.read()
            if name and is_array(value):
                declared = self.types.get(name) or ValueType()
                stays = not (moves or has_scales_by_axis(declared))
                yield self.prefix + name, real_values(value, declared) if stays else self.real(name, value)

    def real(self, name: str, value: Value) -> HostArray:
        """One of the node's arrays, on the host and not quantized."""
        value = np.asarray(value) if isinstance(value, Stored) else value
        values: HostArray = real_values(self.backend.to_host(value), self.types.get(name) or ValueType())
        return values


Observer: TypeAlias = Callable[[NodeEvent], None]
"""Called after each node that is not dead. An exception from it ends the run, and reaches the caller."""


def all_of(*observers: Observer | None) -> Observer | None:
    """One that tells each of these in turn; None if there are none."""
    given = list(filter(None, observers))

    def tell_each(event: NodeEvent) -> None:
        for observer in given:
            observer(event)

    return tell_each if given else None


def progress_observer(on_progress: OnProgress | None, total: int) -> Observer | None:
    """One that reports the nodes done. It stays below the total, as a loop runs its nodes more than once."""
    done = count(1)
    return None if on_progress is None else lambda event: on_progress(min(next(done), total - 1), total)
