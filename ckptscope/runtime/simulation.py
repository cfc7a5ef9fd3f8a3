"""Running a float graph as if it had been converted to a narrower type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from ckptscope.model import Dialect, Family, OpFacts
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import HostArray, Value
from ckptscope.runtime.plan import Step

EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "int8": 0.0}
_LAYERS = (Family.MATMUL, Family.CONV, Family.RECURRENT, Family.LOOKUP)
_JOINING = (Family.ADD, Family.SUBTRACT, Family.MULTIPLY, Family.CONCAT)


@dataclass
class Simulation:
    """Values stay float32, and are rounded as they enter and leave each node that is not kept."""

    precision: str
    dialect: Dialect
    keep: Sequence[str] = ()
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For int8, the least and the greatest value of each activation, by its full name."""

    def keeps(self, node: str) -> bool:
        return any(node == glob or fnmatchcase(node, glob) for glob in self.keep)

    def inputs(self, step: Step, values: list[Value]) -> list[Value]:
        if not self._rounds(step):
            return values
        arrays = {at: each for at, value in enumerate(values) if (each := _floats(value)) is not None}
        arrays = {at: each for at, each in arrays.items() if at not in step.host and at not in step.cells}
        rounded = (
            self._quantized(step, arrays)
            if self.precision == "int8"
            else {at: self._cast(x) for at, x in arrays.items()}
        )
        return [rounded.get(at, value) for at, value in enumerate(values)]

    def outputs(self, step: Step, values: list[Value]) -> list[Value]:
        if self.precision == "int8" or not self._rounds(step):
            return values
        return [
            self._cast(each) if isinstance(each, np.ndarray) and _floats(each) is not None else each
            for each in values
        ]

    def _rounds(self, step: Step) -> bool:
        """A weight's own nodes leave it to the node that reads it."""
        if "is_rounded" not in step.cache:
            family = self.dialect.op_facts(step.node.op, step.node.domain).family
            is_idle = step.op.passes_inputs_through or family in (
                Family.CONSTANT,
                Family.READ,
                Family.IDENTITY,
            )
            step.cache["is_rounded"] = not (is_idle or step.bodies or self.keeps(step.name))
        return bool(step.cache["is_rounded"])

    def _cast(self, values: HostArray) -> HostArray:
        return values.astype(DTYPES[self.precision].to_numpy()).astype(values.dtype)

    def _quantized(self, step: Step, arrays: Mapping[int, HostArray]) -> dict[int, HostArray]:
        """Converters fuse a bias, a norm and an activation into a layer, so only layers' inputs round."""
        facts, names = self.dialect.facts(step.node), [step.prefix + name for name in step.node.inputs]
        active = [at for at in arrays if names[at] in self.ranges]
        kernels = [at for at, each in arrays.items() if at not in active and each.ndim > 1]
        is_layer = facts.family in _LAYERS or (facts.family is Family.OTHER and active and kernels)
        if not (is_layer or facts.family is Family.POOL or (facts.family in _JOINING and active[1:])):
            return {}
        found = {at: _asymmetric(arrays[at], *self.ranges[names[at]]) for at in active}
        return found | {
            at: _symmetric(arrays[at], self._channels(facts, at, arrays[at])) for at in kernels if is_layer
        }

    def _channels(self, facts: OpFacts, position: int, kernel: HostArray) -> int:
        letters = facts.layout(position, kernel.ndim) or ""
        if "o" in letters and kernel.shape[letters.index("o")] > 1:
            return letters.index("o")
        is_first = self.dialect.channels_first or facts.family is Family.LOOKUP
        return 0 if is_first else kernel.ndim - 1 - (kernel.shape[-1] == 1 and kernel.ndim > 2)


def _floats(value: Value) -> HostArray | None:
    """A variable's too."""
    value = value.read() if getattr(value, "has_value", False) else value
    return value if isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64) else None


def _asymmetric(values: HostArray, low: float, high: float) -> HostArray:
    low, high = min(low, 0.0), max(high, 0.0)
    scale = (high - low) / 255 or 1.0
    zero = round(-low / scale)
    return np.asarray(np.rint(values / scale).clip(-zero, 255 - zero) * scale, values.dtype)


def _symmetric(kernel: HostArray, axis: int) -> HostArray:
    others = tuple(at for at in range(kernel.ndim) if at != axis)
    scales = np.abs(kernel).max(axis=others, keepdims=True, initial=1e-30) / 127
    return np.asarray(np.rint(kernel / scales) * scales, kernel.dtype)
