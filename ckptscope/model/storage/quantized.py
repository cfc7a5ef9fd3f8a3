"""The real values that quantized codes stand for: `(code - zero_point) * scale`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ckptscope.errors import CkptscopeError
from ckptscope.model.storage.base import ConvertedStorage, Values
from ckptscope.model.storage.strided import Elements, box_shape, boxes, c_axes, sliced_axes
from ckptscope.sources.checksum import Digest


@dataclass(frozen=True, slots=True, eq=False)
class QuantizedStorage(ConvertedStorage):
    """float32 values, from codes of any type that are stored in their order."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    """The values that share a scale and a zero point. The last block along an axis may be partial."""
    scales: Elements
    """One for each block, in C order; so are the zero points."""
    zero_points: Elements | None

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        values, done = np.empty(stop - start, np.float32) if out is None else out, 0
        np.copyto(values, self.stored.read(start, stop, digest), casting="unsafe")
        for box in boxes(self.shape, start, stop):
            part = values[done : done + math.prod(box_shape(box))].reshape(box_shape(box))
            done += part.size
            with np.errstate(all="ignore"):  # A scale may be infinite.
                if self.zero_points is not None:
                    part -= self._spread(self.zero_points, box)
                part *= self._spread(self.scales, box)
        return values

    def _spread(self, per_block: Elements, box: tuple[slice, ...]) -> Values:
        """The figures of the blocks that `box` touches, in a shape that broadcasts to it."""
        import numpy as np

        sizes = list(zip(box, self.block, strict=True))
        touched = [slice(part.start // size, (part.stop - 1) // size + 1) for part, size in sizes]
        axes = sliced_axes(c_axes(block_counts(self.shape, self.block)), touched)
        stored = per_block.gather(0, axes)
        figures = stored.astype(np.float32)
        if stored.dtype == np.float64 and (figures != stored).any():  # Slower, so only where it matters.
            figures = stored
        for axis, (part, size) in enumerate(sizes):
            if size > 1 and figures.shape[axis] > 1:
                figures = figures.take(np.arange(part.start, part.stop) // size - touched[axis].start, axis)
        return figures

    def verify(self, digest: Digest, name: str) -> None:
        self.stored.verify(digest, name)
        for each in (self.scales, self.zero_points):
            if each is not None and each.storage.has_checksum:
                each.verify(name)

    @property
    def fault(self) -> CkptscopeError | None:
        zero_points = self.zero_points.storage.fault if self.zero_points else None
        return self.stored.fault or self.scales.storage.fault or zero_points


def block_counts(shape: tuple[int, ...], block: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-size // step) for size, step in zip(shape, block, strict=True))
