"""Every node's shapes, statistics and time, in memory that grows with neither values nor iterations."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from ckptscope.analysis.stats.describe import stats
from ckptscope.analysis.stats.moments import Moments, about_zero, measure, real_values
from ckptscope.model import Tensor, ValueType
from ckptscope.model.dtypes import from_numpy
from ckptscope.runtime.arrays import Array, is_float
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.observer import NodeEvent

_DEVICE_BLOCK_SIZE = 1 << 22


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
        for name, array in event.placed_outputs():
            # A quantized value has its own type, and the figures of its real values.
            declared = event.types.get(name.removeprefix(event.prefix)) or ValueType()
            kind = from_numpy(array.dtype)
            kind = declared.dtype if declared.dtype and declared.is_quantized else kind
            value = node.outputs.setdefault(name, TracedValue(name, kind.name, array.shape))
            value.shape = array.shape
            _extend(value.moments, array, event.backend)


def _extend(moments: Moments, array: Array, backend: Backend) -> None:
    if isinstance(array, np.ndarray) or array.itemsize > 4:  # Whose squares float64 may not hold.
        for block in Tensor.from_array("", backend.to_host(array)).blocks():
            moments.extend(measure(real_values(block), moments.count)[0])
        return
    flat = array.reshape(-1)
    for start in range(0, flat.size, _DEVICE_BLOCK_SIZE):
        moments.extend(_measure_on_device(flat[start : start + _DEVICE_BLOCK_SIZE], backend))


def _measure_on_device(block: Array, backend: Backend) -> Moments:
    """Eight numbers come to the host. The sums are taken about the mean, to keep the variance precise."""
    xp = backend.xp
    wide = block.astype(np.float64)
    is_finite = xp.isfinite(wide)
    counts = [mask.sum(dtype=np.float64) for mask in (is_finite, xp.isnan(wide), wide == 0)]
    extremes = [xp.where(is_finite, wide, np.inf).min(), xp.where(is_finite, wide, -np.inf).max()]
    centre = xp.where(is_finite, wide, 0).sum() / xp.maximum(counts[0], 1)
    offsets = xp.where(is_finite, wide - centre, 0)
    figures = xp.stack([*counts, *extremes, centre, offsets.sum(), (offsets * offsets).sum()])
    finite, nan, zeros, low, high, *sums = backend.to_host(figures).tolist()
    count, (origin, total, squares) = int(finite), map(Fraction, sums)
    moments = Moments(block.size, int(nan), block.size - count - int(nan), int(zeros))
    moments.low, moments.high = (low, high) if is_float(block.dtype) else (int(low), int(high))
    moments.total, moments.squares = about_zero(origin, count, total, squares)
    return moments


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
