"""B minus A, as a tensor whose values are worked out as they are read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ckptscope.analysis.diff.pairs import Pair
from ckptscope.analysis.values.plane import as_floats, held
from ckptscope.model import Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.model.storage.base import Storage, Values
from ckptscope.sources.checksum import Digest


def b_minus_a(pair: Pair) -> Tensor | None:
    """In B's shape. None where the shapes do not fit."""
    if pair.permutation is None or pair.error is not None:
        return None
    a, b = held(pair.a.tensor).transposed(pair.permutation), held(pair.b.tensor)
    return Tensor(pair.a.name, DTYPES["float64"], b.shape, _Difference(a.storage, b.storage))


@dataclass(frozen=True, slots=True)
class _Difference(Storage):
    a: Storage
    b: Storage

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        with np.errstate(invalid="ignore"):
            difference: Values = as_floats(self.b.read(start, stop)) - as_floats(self.a.read(start, stop))
        return difference
