"""The real values that quantized codes stand for: `(levels[code] - zero_point) * scale + offset`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError
from ckptscope.model.dtypes import DType
from ckptscope.model.storage.base import ConvertedStorage, Values
from ckptscope.model.storage.strided import Layout, box_shape, boxes
from ckptscope.sources.checksum import Digest

if TYPE_CHECKING:
    import numpy as np

_STEP = 1 << 17
"""Values that are worked on at once, which bounds the temporaries."""


@dataclass(frozen=True, slots=True, eq=False)
class QuantizedStorage(ConvertedStorage):
    """float32 values, from codes of any type that are stored in their order."""

    name: str
    codes: DType
    shape: tuple[int, ...]
    block: tuple[int, ...]
    """The values that share a scale. The last block along an axis may be partial."""
    scales: Layout
    """One for each block; so are the zero points and the offsets."""
    zero_points: Layout | None
    offsets: Layout | None
    levels: Layout | None
    """What each code stands for, where that is not its own value."""
    groups: Layout | None
    """For each position of the last axis, its block."""

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        values, done = np.empty(stop - start, np.float32) if out is None else out, 0
        self._convert(self.stored.read(start, stop, digest), values)
        steps = ((np.subtract, self.zero_points), (np.multiply, self.scales), (np.add, self.offsets))
        for box in boxes(self.shape, start, stop):
            part = values[done : done + math.prod(box_shape(box))].reshape(box_shape(box))
            done += part.size
            blocks = self._blocks(box)
            with np.errstate(all="ignore"):  # A scale may be infinite.
                for operation, per_block in steps:
                    if per_block is not None:
                        _apply(operation, part, per_block, blocks)
        return values

    def _convert(self, codes: Values, values: Values) -> None:
        import numpy as np

        if self.levels is not None:
            table = self.levels.gather([slice(None)]).astype(np.float32)
            self._check_range("code", codes, len(table))
        elif codes.itemsize == 1 and codes.dtype.kind not in "iub":
            table, codes = _byte_values(codes.dtype), codes.view(np.uint8)
        else:
            np.copyto(values, codes, casting="unsafe")
            return
        for at in range(0, len(codes), _STEP):
            table.take(codes[at : at + _STEP], out=values[at : at + _STEP], mode="wrap")

    def _blocks(self, box: tuple[slice, ...]) -> list[Values]:
        """For each axis of the box, the block that each position is in; just one if all are in the same."""
        import numpy as np

        blocks = [
            np.array([part.start // size])
            if part.start // size == (part.stop - 1) // size
            else np.arange(part.start, part.stop) // size
            for part, size in zip(box, self.block, strict=True)
        ]
        if self.groups is not None:
            blocks[-1] = self.groups.gather(box[-1:]).astype(np.intp)
            self._check_range("group index", blocks[-1], len(self.scales.axes[-1].picks))
        return blocks

    def _check_range(self, what: str, indices: Values, count: int) -> None:
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < count:
                message = f"has the {what} {index}, where only 0 to {count - 1} have a meaning"
                raise CorruptFileError(message, where=f"tensor {self.name!r}", hint=AGAIN)

    @property
    def _companions(self) -> list[Layout]:
        each = (self.scales, self.zero_points, self.offsets, self.levels, self.groups)
        return [layout for layout in each if layout is not None]

    def verify(self, digest: Digest, name: str) -> None:
        self.stored.verify(digest, name)
        for each in self._companions:
            if each.elements.storage.has_checksum:
                each.elements.verify(name)

    @property
    def fault(self) -> CkptscopeError | None:
        faults = (each.elements.storage.fault for each in self._companions)
        return self.stored.fault or next(filter(None, faults), None)


def _apply(operation: np.ufunc, part: Values, per_block: Layout, blocks: list[Values]) -> None:
    """Change each value of `part` by the figure of its block."""
    import numpy as np

    touched = [slice(int(each.min()), int(each.max()) + 1) for each in blocks]
    stored = per_block.gather(touched)
    figures = stored.astype(np.float32)
    if stored.dtype == np.float64 and (figures != stored).any():  # Slower, so only where it matters.
        figures = stored
    picks = [each - span.start for each, span in zip(blocks, touched, strict=True)]
    spread = [axis for axis, each in enumerate(picks) if (each != np.arange(len(each))).any()]
    rows = max(_STEP * len(part) // part.size, 1)
    for at in range(0, len(part), rows):
        some = figures if len(picks[0]) == 1 else figures.take(picks[0][at : at + rows], 0)
        for axis in filter(None, spread):
            some = some.take(picks[axis], axis, mode="wrap")
        operation(part[at : at + rows], some, out=part[at : at + rows])


@cache
def _byte_values(dtype: np.dtype[Any]) -> Values:
    """The value of each byte in one of ml_dtypes' types, as looking it up is much faster than a cast."""
    import numpy as np

    with np.errstate(invalid="ignore"):
        return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class MappedStorage(ConvertedStorage):
    """A function of each value, as float32: for scales and zero points that are stored in another form."""

    function: Callable[[Values], Values]

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        with np.errstate(all="ignore"):
            return self.function(self.stored.read(start, stop, digest).astype(np.float32))


def block_counts(shape: tuple[int, ...], block: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-size // step) for size, step in zip(shape, block, strict=True))
