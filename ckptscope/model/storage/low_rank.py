"""A matrix plus a product of two thin ones, as LoRA and DoRA make it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ckptscope.errors import CkptscopeError
from ckptscope.model.storage.base import ConvertedStorage, Values
from ckptscope.model.tensor import BLOCK_SIZE, Tensor
from ckptscope.sources.checksum import Digest


class Update(NamedTuple):
    """`weight + factor * left @ right`, with the weight's first axis as rows."""

    left: Tensor
    right: Tensor
    factor: float
    lengths: Tensor | None = None
    """What each row is then scaled to or, with `by_column`, each column."""
    by_column: bool = False

    def applied_to(self, weight: Tensor) -> Tensor:
        """Lazily, and rounded to the weight's own type."""
        storage = LowRankStorage(weight.storage, weight, self) if weight.size else weight.storage
        return Tensor(weight.name, weight.dtype, weight.shape, storage)


@dataclass(frozen=True, slots=True, eq=False)
class LowRankStorage(ConvertedStorage):
    """It sums in float64, so that a value does not depend on which rows are read with it."""

    weight: Tensor
    update: Update

    @property
    def _width(self) -> int:
        return self.update.right.shape[1]

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        width, lengths = self._width, self.update.lengths
        first, last = start // width, -(-stop // width)
        stored = self.stored.read(first * width, last * width, digest).reshape(-1, width)
        step = max(BLOCK_SIZE // width, 1)
        with np.errstate(all="ignore"):
            for at in range(0, len(stored), step):
                rows = self.summed(first + at, stored[at : at + step])
                if lengths is not None and self.update.by_column:
                    rows *= _in_memory(lengths).reshape(-1) / _column_lengths(self)
                elif lengths is not None:
                    wanted = _in_memory(lengths).reshape(-1, 1)[first + at : first + at + len(rows)]
                    rows *= wanted / np.linalg.norm(rows, axis=1, keepdims=True)
                stored[at : at + step] = rows if stored.itemsize == 8 else rows.astype(np.float32)
        return stored.reshape(-1)[start - first * width : stop - first * width]

    def summed(self, first: int, stored: Values) -> Values:
        left, right, factor, *_ = self.update
        rows: Values = (_in_memory(left)[first : first + len(stored)] * factor) @ _in_memory(right)
        rows += stored.astype(rows.dtype)
        return rows

    @property
    def granule(self) -> int:
        return min(math.lcm(self.stored.granule, self._width), self.weight.size)

    @property
    def fault(self) -> CkptscopeError | None:
        parts = (self.weight, self.update.left, self.update.right, self.update.lengths)
        return next(filter(None, (each.storage.fault for each in parts if each)), None)


@lru_cache(maxsize=12)
def _in_memory(tensor: Tensor) -> Values:
    return tensor.numpy().astype("float64")


@lru_cache(maxsize=8)
def _column_lengths(storage: LowRankStorage) -> Values:
    import numpy as np

    width, size, granule = storage.update.right.shape[1], storage.weight.size, storage.granule
    squares, step = np.zeros(width), max(BLOCK_SIZE // granule, 1) * granule
    for start in range(0, size, step):
        stored = storage.stored.read(start, min(start + step, size)).reshape(-1, width)
        squares += np.square(storage.summed(start // width, stored)).sum(axis=0)
    return np.sqrt(squares)
