"""Tensors with their axes in another order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations

import numpy as np

from ckptscope.analysis.values.selection import flat_boxes
from ckptscope.model import Storage, Tensor
from ckptscope.model.storage import Values
from ckptscope.sources.checksum import Digest

Dims = tuple[int, ...]
Permutation = tuple[int, ...]

_BAND_SIZE = 1 << 21
"""Elements that a thread transposes at once."""
_MAX_AXES = 6
"""Beyond it, there are too many orders to try."""
_USUAL = ((3, 2, 0, 1), (2, 3, 1, 0), (0, 3, 1, 2), (0, 2, 3, 1))
"""HWIO to OIHW, NHWC to NCHW, and back."""


def identity(rank: int) -> Permutation:
    return tuple(range(rank))


def inverse(permutation: Permutation) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def layouts(rank: int) -> tuple[Permutation, Permutation, Permutation]:
    """For a batch of images: no change, channels from last to first, and from first to last."""
    axes = identity(rank)
    return (axes, (0, rank - 1, *axes[1:-1]), (0, *axes[2:], 1)) if rank > 2 else (axes, axes, axes)


def permuted(shape: Dims, permutation: Permutation) -> Dims:
    return tuple(shape[axis] for axis in permutation)


def squeezed(shape: Dims) -> Dims:
    return tuple(size for size in shape if size != 1)


def shape_class(shape: Dims) -> Dims:
    """What is the same for all shapes that transposing, and adding axes of size 1, can reach."""
    return tuple(sorted(squeezed(shape)))


def moved_axes(shape: Dims, permutation: Permutation) -> Permutation:
    """The same for permutations that put the values in the same order."""
    return tuple(axis for axis in permutation if shape[axis] != 1)


def keeps_order(shape: Dims, permutation: Permutation) -> bool:
    return moved_axes(shape, permutation) == moved_axes(shape, identity(len(shape)))


@lru_cache(maxsize=4096)
def ways_to(a: Dims, b: Dims) -> tuple[Permutation, ...]:
    """The distinct ways to transpose shape `a` into `b`, axes of size 1 apart; the usual ones first."""
    if shape_class(a) != shape_class(b):
        return ()
    fitting = [way for way in _orders(len(a)) if squeezed(permuted(a, way)) == squeezed(b)]
    distinct: dict[Permutation, Permutation] = {}
    for way in sorted(fitting, key=lambda way: permuted(a, way) != b):
        distinct.setdefault(moved_axes(a, way), way)
    return tuple(distinct.values())


def _orders(rank: int) -> Iterator[Permutation]:
    yield identity(rank)
    yield from (way for way in _USUAL if len(way) == rank)
    if rank <= _MAX_AXES:
        yield from permutations(range(rank))


def aligned(a: Tensor, b: Tensor, permutation: Permutation) -> tuple[Tensor, Tensor]:
    """The tensors with one transposed, so that their flat values correspond as `a.transpose(...)` and `b`.

    A band of rows of the result is a strip of columns in the file, so the side is chosen that makes the
    strips wider. The result of transposing has no checksum: see `needs_verifying`.
    """
    if keeps_order(a.shape, permutation) or not a.size:
        return a, b
    if (_is_read_whole(b), squeezed(b.shape)[0]) >= (_is_read_whole(a), squeezed(a.shape)[0]):
        return _transposed(a, permutation), b
    return a, _transposed(replace(b, shape=permuted(a.shape, permutation)), inverse(permutation))


def needs_verifying(result: Tensor) -> Tensor | None:
    """The stored tensor whose checksum is passed over by reading this result of `aligned`."""
    storage = result.storage
    if isinstance(storage, _Transposed) and storage.source.storage.has_checksum:
        return storage.source if storage.granule < result.size else None
    return None


def _is_read_whole(tensor: Tensor) -> bool:
    return tensor.storage.granule >= tensor.size


def _transposed(tensor: Tensor, permutation: Permutation) -> Tensor:
    if tensor.storage.fault is not None:
        return tensor
    return replace(
        tensor, shape=permuted(tensor.shape, permutation), storage=_Transposed(tensor, permutation)
    )


@dataclass(frozen=True, slots=True)
class _Transposed(Storage):
    source: Tensor
    permutation: Permutation

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        values = np.empty(stop - start, self.source.dtype.to_numpy()) if out is None else out
        shape, back, at = permuted(self.source.shape, self.permutation), inverse(self.permutation), 0
        for box in flat_boxes(tuple(map(range, shape)), start, stop):
            index = tuple(slice(box[axis].start, box[axis].stop) for axis in back)
            part = self.source[index].transpose(self.permutation)
            values[at : at + part.size].reshape(part.shape)[...] = part
            at += part.size
        return values

    @property
    def granule(self) -> int:
        """Whole rows, as the ends of rows would each cost another pass over the file."""
        if self.source.size <= _BAND_SIZE or _is_read_whole(self.source):
            return self.source.size
        shape = permuted(self.source.shape, self.permutation)
        row = next(size for at in range(len(shape)) if (size := math.prod(shape[at + 1 :])) <= _BAND_SIZE)
        return _BAND_SIZE // row * row
