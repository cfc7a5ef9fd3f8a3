"""Every node's shapes, statistics and time, in memory that grows with neither values nor iterations."""

from __future__ import annotations

from dataclasses import dataclass, field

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
