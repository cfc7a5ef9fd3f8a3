"""Finding where a run first makes an Inf and a NaN, and where float16 would overflow.

Attention masks are -Inf on purpose. So an Inf is no finding when it comes from a constant or a feed that
looks like a mask. One that a node computes from mask-like inputs, such as `log(mask)`, looks just like the
log of a saturated softmax: it is a finding only if it goes on to make a NaN or to reach a fetched value.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ckptscope.analysis.stats.describe import Stats, stats
from ckptscope.model import Family, Model
from ckptscope.model.nesting import scopes
from ckptscope.runtime.arrays import HostArray, is_float
from ckptscope.runtime.observer import NodeEvent

FLOAT16_OVERFLOW = 65520.0
"""The least magnitude that rounds to Inf in float16."""
_MASK_VALUE = -1e9
"""Masks that avoid -Inf use this or less."""

_NEGATING = (Family.SIGN, Family.SUBTRACT, Family.MULTIPLY)

Origin = Literal["computed", "fed", "stored"]
_Named = list[tuple[str, HostArray]]


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: str
    shape: tuple[int, ...]
    stats: Stats


@dataclass(frozen=True)
class Occurrence:
    node: str
    """The node that made the value or, for a feed or an initializer, the first that read it."""
    op: str
    origin: Origin
    output: Operand
    inputs: tuple[Operand, ...]
    step: int
    iteration: int | None
    """In a loop, how many times the node had run before in this step."""

    @property
    def tensor(self) -> str:
        return self.output.name


@dataclass(frozen=True)
class Overflow:
    node: str
    tensor: str
    magnitude: float


@dataclass
class NonFinite:
    first_inf: Occurrence | None = None
    first_nan: Occurrence | None = None
    float16_overflows: dict[str, Overflow] = field(default_factory=dict)
    """The float32 tensors that float16 could not hold, in the order in which they were made."""

    @property
    def found(self) -> bool:
        return self.first_inf is not None or self.first_nan is not None


class NonFiniteFinder:
    """An observer. Call `end_step` after each run, with the names of what was fetched."""

    def __init__(self, model: Model, fed: Collection[str]) -> None:
        self.result = NonFinite()
        self._family = model.require_graph().family
        self._step = 1
        self._calls: dict[str, int] = {}
        self._variables = {variable.name for variable in model.variables}
        self._unchecked: dict[str, Origin] = dict.fromkeys(fed, "fed")
        for scope in scopes(model.require_graph()):
            for name in scope.graph.initializers:
                self._unchecked.setdefault(scope.prefix + name, "stored")
        self._candidates: dict[str, Occurrence | None] = {}
        """For each value with a harmless Inf so far, the node that computed it; None for a constant mask."""
        self._last_candidate: Occurrence | None = None

    def __call__(self, event: NodeEvent) -> None:
        self._calls[event.name] = self._calls.get(event.name, 0) + 1
        if any(event.prefix + name in self._unchecked for name in event.node.inputs):
            for name, array in _floats(event.input_arrays()):
                if origin := self._unchecked.pop(name, None):
                    self._examine(event, name, array, origin)
        for name, array in _floats(event.output_arrays()):
            is_stored = self._family(event.node) in (Family.CONSTANT, Family.VARIABLE)
            self._examine(event, name, array, "stored" if is_stored else "computed")
        for name, array in _floats(event.updated_arrays()):
            self._examine(event, name, array, "computed")

    def end_step(self, fetched: Iterable[str]) -> None:
        for name in fetched:
            self._note_first_inf(self._candidates.get(name))
        self._step += 1
        self._calls.clear()

    def _examine(self, event: NodeEvent, name: str, array: HostArray, origin: Origin) -> None:
        self._candidates.pop(name, None)
        finite = np.isfinite(array)
        is_finite = bool(finite.all())
        if array.dtype == np.float32:
            self._note_overflow(event, name, array if is_finite else array[finite])
        if is_finite or (self.result.first_inf and self.result.first_nan):
            return
        is_literal = origin == "stored" and array.size == 1 and name not in self._variables
        if self.result.first_nan is None and not is_literal and np.isnan(array).any():
            for source, _ in event.input_arrays():
                self._note_first_inf(self._candidates.get(source))
            self.result.first_nan = self._occurrence(event, name, array, origin)
        if self.result.first_inf is not None or not np.isinf(array).any():
            return
        if origin == "computed":
            self._examine_computed_inf(event, name, array)
        elif is_literal or self._is_constant_mask(name, array):
            self._candidates[name] = None
        else:
            self._note_first_inf(self._occurrence(event, name, array, origin))

    def _is_constant_mask(self, name: str, array: HostArray) -> bool:
        others = array[array != -np.inf]
        return _distinct(others) <= 1 and bool(np.isfinite(others).all()) and name not in self._variables

    def _examine_computed_inf(self, event: NodeEvent, name: str, array: HostArray) -> None:
        inputs = list(event.input_arrays())
        carriers = [(source, values) for source, values in _floats(inputs) if np.isinf(values).any()]
        # An Inf that comes through a body's arguments or results has another name there.
        behind = [self._candidates.get(source, self._last_candidate) for source, _ in carriers]
        candidate = next(filter(None, behind or ([self._last_candidate] if event.runs_bodies else [])), None)
        is_negative = bool((array[np.isinf(array)] == -np.inf).all())
        only_negates = self._family(event.node) in _NEGATING and all(_distinct(v) <= 2 for _, v in inputs)
        has_positive = any((values == np.inf).any() for _, values in carriers)
        if event.runs_bodies or (carriers and (is_negative or has_positive or only_negates)):
            self._candidates[name] = candidate
        elif self._family(event.node) is Family.FILL:
            self._candidates[name] = None
        elif is_negative and _is_masking(inputs):
            self._candidates[name] = self._last_candidate = self._occurrence(event, name, array, "computed")
        else:
            self._note_first_inf(candidate or self._occurrence(event, name, array, "computed"))

    def _note_first_inf(self, occurrence: Occurrence | None) -> None:
        self.result.first_inf = self.result.first_inf or occurrence

    def _note_overflow(self, event: NodeEvent, name: str, finite: HostArray) -> None:
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        if low <= _MASK_VALUE and high < FLOAT16_OVERFLOW:
            low = float(finite[finite > _MASK_VALUE / 2].min(initial=0))
        if (magnitude := max(-low, high)) >= FLOAT16_OVERFLOW:
            known = self.result.float16_overflows.get(name)
            if known is None or known.magnitude < magnitude:
                self.result.float16_overflows[name] = Overflow(event.name, name, magnitude)

    def _occurrence(self, event: NodeEvent, name: str, array: HostArray, origin: Origin) -> Occurrence:
        inputs = tuple(_operand(*pair) for pair in event.input_arrays()) if origin == "computed" else ()
        earlier_calls = self._calls[event.name] - 1
        return Occurrence(
            event.name,
            event.node.op,
            origin,
            _operand(name, array),
            inputs,
            self._step,
            earlier_calls or None,
        )


def _floats(arrays: Iterable[tuple[str, HostArray]]) -> _Named:
    """Those that can be non-finite."""
    return [(name, array) for name, array in arrays if is_float(array.dtype) or array.dtype.kind == "c"]


def _operand(name: str, array: HostArray) -> Operand:
    dtype = "string" if array.dtype.kind == "O" else array.dtype.name
    return Operand(name, dtype, array.shape, stats(array, distribution=False))


def _distinct(array: HostArray) -> int:
    """How many different values there are, counting no further than three."""
    count = 0
    while array.size and count < 3:
        array = array[array != array.flat[0]]
        count += 1
    return count


def _is_masking(inputs: _Named) -> bool:
    """Whether a node works on masks alone, or adds a mask that holds its type's lowest value."""
    for _, array in _floats(inputs):
        lowest = -65504.0 if array.dtype == np.float16 else -3.3e38
        if array.dtype.kind != "c" and (array <= lowest).any() and _distinct(array) <= 2:
            return True
    return (
        bool(inputs)
        and all(_distinct(array) <= 2 for _, array in inputs)
        and any(a.size > 1 for _, a in inputs)
    )
