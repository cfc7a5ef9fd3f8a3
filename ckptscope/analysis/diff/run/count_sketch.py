"""A few hundred numbers that stand for an array: the distance between two sketches is that of their arrays.

Each value is added, with a random sign, to one of the numbers. So unlike a sample, a sketch cannot miss a
fault in a single channel or at a border.
"""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ckptscope.analysis.pairing.axes import Dims
from ckptscope.analysis.pairing.sketch import reduced_shape
from ckptscope.model.storage.base import Values
from ckptscope.runtime.arrays import is_float

_SIZE = 512
_PERIOD = 65521
"""After this many positions of an axis, a prime, the weights repeat."""
_SAMPLE_SIZE = 4096
_MIN_VARIATION = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class CountSketch:
    """NaN and Inf count as zero in the figures."""

    shape: Dims
    by_axis: Values
    """That of a transposed array is this, transposed."""
    in_order: Values
    """The same for a reshaped array."""
    norm: float
    non_finite: tuple[int, int, int]
    """How many values are NaN, Inf and -Inf."""
    is_float: bool
    is_informative: bool
    """False for values that agree even after a fault: integers, constants, and saturated probabilities."""


def blank_sketch(array: Values) -> CountSketch:
    """Its shape and kind alone."""
    zeros = np.zeros([1] * array.ndim)
    return CountSketch(array.shape, zeros, zeros.reshape(1), 0.0, (0, 0, 0), is_float(array.dtype), False)


def count_sketch(array: Values) -> CountSketch:
    if not array.size:
        return blank_sketch(array)
    values = as_real(array)
    non_finite, norm = (0, 0, 0), norm_of(values)
    if not math.isfinite(norm):
        nan, high, low = (
            int(np.count_nonzero(test(values))) for test in (np.isnan, np.isposinf, np.isneginf)
        )
        non_finite, values = (nan, high, low), np.where(np.isfinite(values), values, 0)
        largest = float(np.abs(values).max()) or 1.0
        norm = largest * norm_of(values / largest)
    is_inexact = is_float(array.dtype) or array.dtype.kind == "c"
    is_informative = is_inexact and _is_varied(values)
    return CountSketch(
        array.shape, _fold(values), _fold(values.reshape(-1)), norm, non_finite, is_inexact, is_informative
    )


def as_real(array: Values) -> Values:
    if array.dtype.kind == "O":
        return np.fromiter(map(zlib.crc32, array.flat), np.float64, array.size).reshape(array.shape)
    if array.dtype.kind == "c":
        return np.asarray(array.real + math.e * array.imag)
    return np.asarray(array, array.dtype if array.itemsize >= 4 else np.float32, order="C")


def norm_of(values: Values) -> float:
    flat = values.reshape(-1)
    return math.sqrt(np.einsum("i,i->", flat, flat, dtype=np.float64))


def _is_varied(values: Values) -> bool:
    flat = values.reshape(-1)
    seen = flat[np.arange(min(len(flat), _SAMPLE_SIZE)) * _PERIOD % len(flat)].astype(np.float64)
    size = np.linalg.norm(seen)
    is_saturated = np.abs(seen).max() <= 1 and np.linalg.norm(seen - seen.round()) <= _MIN_VARIATION * size
    is_constant = len(seen) > 1 and np.linalg.norm(seen - seen.mean()) <= _MIN_VARIATION * size
    return not (is_saturated or is_constant)


def _fold(values: Values) -> Values:
    target = reduced_shape(values.shape, _SIZE)
    for axis in sorted(range(values.ndim), key=lambda axis: target[axis] / values.shape[axis]):
        if target[axis] < values.shape[axis]:
            values = _fold_axis(values, axis, target[axis])
    return values.astype(np.float64)


def _fold_axis(values: Values, axis: int, count: int) -> Values:
    """Position `p` of the axis goes to `p % count`."""
    length = values.shape[axis]
    stacked = values.reshape(math.prod(values.shape[:axis]), length, -1)
    folded = np.zeros((len(stacked), count, stacked.shape[2]))
    step = _PERIOD // count * count
    for start in range(0, length, step):
        part = stacked[:, start : start + step]
        weights = _weights()[start % _PERIOD :][: part.shape[1]]
        rounds, rest = divmod(len(weights), count)
        whole = part[:, : rounds * count].reshape(len(part), rounds, count, part.shape[2])
        folded += np.einsum("arcb,rc->acb", whole, weights[: rounds * count].reshape(rounds, count))
        folded[:, :rest] += part[:, rounds * count :] * weights[rounds * count :, None]
    return folded.reshape(*values.shape[:axis], count, *values.shape[axis + 1 :])


@lru_cache(maxsize=1)
def _weights() -> Values:
    """Two periods. Their sizes vary a little, so that no run of equal values cancels out."""
    random = np.random.default_rng(0)
    return np.tile(random.choice([-1.0, 1.0], _PERIOD) * random.uniform(0.7, 1.3, _PERIOD), 2)
