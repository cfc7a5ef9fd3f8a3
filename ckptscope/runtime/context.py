"""What an adapter is given besides its inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from ckptscope.model import Family, Function, Node, Tensor, ValueType
from ckptscope.runtime.arrays import Array, ArrayModule, Value
from ckptscope.runtime.declared import has_scales_by_axis, real_values
from ckptscope.runtime.observer import Stage
from ckptscope.runtime.plan import DISCARD, Step
from ckptscope.runtime.state import Cell, SessionState
from ckptscope.runtime.stored import Stored

_WORTH_REUSING = 1 << 14
Body: TypeAlias = Callable[..., tuple[Value, ...]]
"""What an attribute that is a graph or a function arrives as: arguments to a tuple of results."""


class Run(Protocol):
    state: SessionState

    def expansion(self, step: Step, function: Function, attributes: Mapping[str, Any]) -> Body: ...

    def check_iterations(self, loop: str, count: int) -> None: ...


class OpContext:
    __slots__ = ("_run", "_step", "stages", "xp")

    def __init__(self, run: Run, step: Step) -> None:
        self._run = run
        self._step = step
        self.xp: ArrayModule = np
        """The module whose arrays the inputs are. An output may be of this module or of numpy."""
        self.stages: list[Stage] | None = None
        """None unless the run is observed."""

    def stage(self, label: str, family: Family, value: Array, *after: str) -> Array:
        """Show an observer a value inside a node that does several ops' work, `after` earlier ones."""
        if self.stages is not None:
            self.stages.append(Stage(label, family, value, after))
        return value

    @property
    def node(self) -> Node:
        """Under the name by which the adapter knows its op."""
        node, name = self._step.node, self._step.op.name
        return node if name in ("", node.op) else node._replace(op=name)

    def input_type(self, position: int) -> ValueType:
        """As the graph states it."""
        return self._type(self._step.node.inputs, position)

    def output_type(self, position: int = 0) -> ValueType:
        return self._type(self._step.node.outputs, position)

    def real(self, position: int, value: Value) -> Value:
        """What the input at this position stands for, if it is quantized."""
        if not has_scales_by_axis(declared := self.input_type(position)):
            return real_values(value, declared)
        return self.state.backend.place(real_values(self.host(value), declared))

    def _type(self, names: tuple[str, ...], position: int) -> ValueType:
        return (self._step.types.get(names[position]) if position < len(names) else None) or ValueType()

    @property
    def opsets(self) -> Mapping[str, int]:
        return self._step.opsets

    @property
    def output_count(self) -> int:
        return len(self._step.outputs)

    def wants(self, position: int) -> bool:
        """Whether anything reads this output. An adapter may give None for one that nothing reads."""
        outputs = self._step.outputs
        return position < len(outputs) and outputs[position] != DISCARD

    @property
    def state(self) -> SessionState:
        return self._run.state

    @property
    def cache(self) -> dict[Any, Any]:
        """This node's own storage between runs, for what follows from its attributes."""
        return self._step.cache

    def constant(self, tensor: Tensor) -> Any:
        """A tensor attribute's values, wherever they are kept; `Stored` if every reader takes that."""
        step = self._step
        if step.may_stream and not (step.is_node and self.stages is not None) and self.state.streams(tensor):
            return Stored.of(tensor)
        return self.state.constant(tensor)

    def spare(self, *inputs: Array) -> Array | None:
        """The one of its first inputs, if any, that their elementwise result may be written into."""
        for at in self._step.spare if self.stages is None else ():
            if at < len(inputs) and type(own := inputs[at]) is np.ndarray and own.size >= _WORTH_REUSING:
                shape = np.broadcast_shapes(*(each.shape for each in inputs))
                if own.dtype.kind == "f" and own.shape == shape and all(e.dtype == own.dtype for e in inputs):
                    return own
        return None

    def host(self, value: Value) -> Value:
        """Any value or variable as numpy arrays. On a GPU this waits for the device."""
        return self.state.backend.to_host(value.read() if isinstance(value, Cell) else value)

    def asarray(self, value: Value) -> Value:
        """Any value or variable as arrays of `xp`."""
        if self.xp is np:
            return self.host(value)
        return self.state.backend.to_device(value.read() if isinstance(value, Cell) else value)

    def gather(self, values: list[Value]) -> list[Value]:
        """Values from bodies or handles, all brought to one side, which `xp` then stands for."""
        values = [value.read() if isinstance(value, Cell) else value for value in values]
        self.xp = self.state.backend.choose(values)
        return self.asarray(values)

    def body(self, function: Function, attributes: Mapping[str, Any]) -> Body:
        """A function that is not the model's, such as the standard's definition of this op.

        It is planned once for each `function` object, and its nodes are not observed.
        """
        return self._run.expansion(self._step, function, attributes)

    def check_iterations(self, count: int) -> None:
        """Call before each iteration, with the number done: this stops a loop that never ends."""
        self._run.check_iterations(self._step.name, count)
