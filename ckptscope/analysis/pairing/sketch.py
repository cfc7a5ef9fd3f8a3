"""Small summaries of tensors that survive a transpose, by which they are recognised under other names."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Dims
from ckptscope.analysis.scan.scanner import Blocks, Job, Reducer, Scanner
from ckptscope.analysis.scan.scratch import converted, scratch
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values

_SAMPLE_SIZE = 256
_ODD = np.uint32(0x9E3779B1)


class Sketch(NamedTuple):
    fingerprint: int
    """The same for the same values, as float32, in any order."""
    sample: Values
    """Finite float32 values at a grid of positions. That of a transposed tensor is the transposed sample."""

    @property
    def is_zero(self) -> bool:
        return self.fingerprint == 0

    @property
    def is_flat(self) -> bool:
        """Whether it looks like zeros or ones, which say nothing of what a tensor is."""
        return self.sample.size < 2 or bool(self.sample.min() == self.sample.max())


def sketch_all(tensors: Sequence[Tensor], scanner: Scanner) -> list[Sketch | None]:
    """None for a tensor that cannot be read."""
    results = scanner.scan([Job(_Sketcher(tensor.shape), (tensor,)) for tensor in tensors])
    return [
        None
        if isinstance(result, CkptscopeError)
        else Sketch(result.fingerprint, result.sample.reshape(reduced_shape(tensor.shape, _SAMPLE_SIZE)))
        for tensor, result in zip(tensors, results, strict=True)
    ]


@lru_cache(maxsize=1024)
def reduced_shape(shape: Dims, size: int) -> Dims:
    """A shape of about `size` elements at most. An axis's length depends on its old one, not on its place."""
    counts, room, long_axes = {0: 0, 1: 1}, float(size), sorted(length for length in shape if length > 1)
    for at, length in enumerate(long_axes):
        counts.setdefault(length, min(length, max(int(room ** (1 / (len(long_axes) - at)) + 1e-9), 1)))
        room /= counts[length]
    return tuple(map(counts.__getitem__, shape))


@lru_cache(maxsize=1024)
def sampled_positions(shape: Dims) -> list[Values]:
    """Along each axis."""
    counts = zip(shape, reduced_shape(shape, _SAMPLE_SIZE), strict=True)
    return [np.linspace(0, size - 1, count).round().astype(np.int64) for size, count in counts]


def sample_of(tensor: Tensor) -> Values:
    """A sketch's sample, with little else read. Zeros for a tensor that cannot be read."""
    try:
        values = np.asarray(tensor[np.ix_(*sampled_positions(tensor.shape))])
    except CkptscopeError:
        return np.zeros(reduced_shape(tensor.shape, _SAMPLE_SIZE), np.float32)
    return np.nan_to_num(_as_float32(values.reshape(-1)), nan=0, posinf=0, neginf=0).reshape(values.shape)


@lru_cache(maxsize=1024)
def _grid(shape: Dims) -> Values:
    """The flat positions of a sample, in ascending order."""
    positions = np.zeros((), np.int64)
    for axis, picks in enumerate(sampled_positions(shape)):
        positions = positions[..., None] + picks * math.prod(shape[axis + 1 :])
    return positions.reshape(-1)


@dataclass(frozen=True)
class _Sketcher(Reducer[Sketch]):
    shape: Dims

    def map(self, blocks: Blocks, start: int) -> Sketch:
        positions, fingerprint, parts = _grid(self.shape), 0, [np.empty(0, np.float32)]
        for (block,) in blocks:
            values = _as_float32(block)
            first, last = positions.searchsorted((start, start + len(block)))
            parts.append(values[positions[first:last] - start])
            fingerprint += _hash_sum(values)
            start += len(block)
        sample = np.concatenate(parts)
        sample[~np.isfinite(sample)] = 0
        return Sketch(fingerprint, sample)

    def merge(self, earlier: Sketch, later: Sketch) -> Sketch:
        return Sketch(earlier.fingerprint + later.fingerprint, np.concatenate([earlier.sample, later.sample]))


def _as_float32(block: Values) -> Values:
    if block.dtype.kind == "O":
        return np.fromiter(map(zlib.crc32, block), np.float32, len(block))
    with np.errstate(all="ignore"):
        return converted(
            "sketched", block.real + block.imag if block.dtype.kind == "c" else block, np.float32
        )


def _hash_sum(values: Values) -> int:
    """It overwrites the values."""
    bits, shifted = values.view(np.uint32), scratch("shifted", len(values), np.uint32)
    for _ in range(2):
        bits ^= np.right_shift(bits, 15, out=shifted)
        bits *= _ODD
    return int(bits.sum(dtype=np.uint64))
