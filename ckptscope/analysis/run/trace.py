"""Every node's shapes, statistics and time, in memory that grows with neither values nor iterations."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ckptscope.analysis.stats.describe import stats
from ckptscope.analysis.stats.moments import Moments, measure, real_values
from ckptscope.model import Tensor, ValueType
from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.observer import NodeEvent


@dataclass
class TracedValue:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """The last one that it had."""
    moments: Moments = field(default_factory=Moments)
    """Over every time that its node ran."""

    @property
    def figures(self) -> dict[str, float | None]:
        m = self.moments
        finite = (m.low, m.high, m.mean(), m.std()) if m.finite else (None,) * 4
        counts = {"count": m.count, "nan": m.nan, "inf": m.inf, "zeros": m.zeros}
        return {**counts, **dict(zip(("min", "max", "mean", "std"), finite, strict=True))}


@dataclass
class TracedNode:
    name: str
    op: str
    runs_bodies: bool
    """If so, its time includes that of the nodes in them."""
    calls: int = 0
    seconds: float = 0.0
    outputs: dict[str, TracedValue] = field(default_factory=dict)


class Tracer:
    def __init__(self) -> None:
        self.nodes: dict[str, TracedNode] = {}
        """In the order in which they first ran."""

    def __call__(self, event: NodeEvent) -> None:
        node = self.nodes.setdefault(event.name, TracedNode(event.name, event.node.op, event.runs_bodies))
        node.calls += 1
        node.seconds += event.seconds
        for name, array in event.output_arrays():
            self._add(node, name, array, event.types.get(name.removeprefix(event.prefix)) or ValueType())

    def _add(self, node: TracedNode, name: str, array: HostArray, declared: ValueType) -> None:
        """A quantized value has its own type, and the figures of its real values."""
        tensor = Tensor.from_array(name, array)
        dtype = declared.dtype if declared.dtype and declared.is_quantized else tensor.dtype
        value = node.outputs.setdefault(name, TracedValue(name, dtype.name, tensor.shape))
        value.shape = tensor.shape
        for block in tensor.blocks():
            value.moments.extend(measure(real_values(block), value.moments.count)[0])


class Describer:
    """The whole statistics of some values, as they last were, and the shapes of the feeds."""

    def __init__(self, names: Collection[str], feeds: Mapping[str, Any]) -> None:
        self._names = names
        arrays = {}
        for name, value in feeds.items():
            with suppress(ValueError):  # The run tells what is wrong with a ragged list.
                arrays[name] = np.asarray(value)
        self.shapes = {name: each.shape for name, each in arrays.items()}
        self.stats = {
            name: stats(each) for name, each in arrays.items() if name in names and each.dtype.kind in "biuf"
        }

    def __call__(self, event: NodeEvent) -> None:
        if any(event.prefix + name in self._names for name in event.node.outputs):
            self.stats.update(
                (name, stats(each)) for name, each in event.output_arrays() if name in self._names
            )
