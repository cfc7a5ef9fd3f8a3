"""Tensors that are a strided view of stored elements: PyTorch's views, numpy's Fortran order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ckptscope.model import DType, RawStorage, Storage
from ckptscope.model.storage import Values
from ckptscope.model.tensor import VERIFIED_SLICE_NBYTES
from ckptscope.sources.checksum import Digest

_MAX_READ = 1 << 20
"""Elements in one read."""
_LOCAL_GAP, _REMOTE_GAP = 1 << 11, 1 << 16
"""Unwanted elements that cost less to read than a second request does."""
_PASS_NBYTES = 32 << 20
"""Any run of a transposed tensor's rows is spread over all of its bytes, so the runs had better be long."""
_MAX_VERIFIED_LOCAL_NBYTES = 1 << 30


class Elements:
    """Stored elements that views share, and whose checksum covers them all."""

    def __init__(self, storage: Storage, dtype: DType, count: int) -> None:
        self.storage = storage
        self.dtype = dtype
        self.count = count
        self._is_verified = False

    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Storage:
        """`offset` and `strides` count elements, and must stay inside."""
        size = math.prod(shape)
        dense = c_strides(shape)
        is_dense = not size or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))
        if (is_dense and size == self.count) or self.storage.fault is not None:
            return self.storage
        return _View(self, offset, (size,), (1,)) if is_dense else _View(self, offset, shape, strides)

    def is_verified_for(self, nbytes: int) -> bool:
        """Whether a part of this size is verified: not where that would take reading far more than it."""
        most = VERIFIED_SLICE_NBYTES if self.storage.is_remote else _MAX_VERIFIED_LOCAL_NBYTES
        return self.storage.has_checksum and self.dtype.nbytes(self.count) <= max(most, 2 * nbytes)

    def verify(self, name: str) -> None:
        """Read them all, the first time only."""
        if self._is_verified:
            return
        digest = Digest()
        for start in range(0, self.count, _MAX_READ):
            self.storage.read(start, min(start + _MAX_READ, self.count), digest)
        self.storage.verify(digest, name)
        self._is_verified = True


def c_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def extent(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from a view's first to its last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


@dataclass(frozen=True, slots=True)
class _View(Storage):
    elements: Elements
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        values = np.empty(stop - start, self.elements.dtype.to_numpy()) if out is None else out
        if start == stop:
            return values
        if self.strides == (1,):
            return self.elements.storage.read(self.offset + start, self.offset + stop, None, values)
        done = 0
        for index, shape in boxes(self.shape, start, stop):
            offset = sum(at * stride for at, stride in zip(index, self.strides, strict=True))
            box = values[done : done + math.prod(shape)].reshape(shape)
            strides = self.strides[-len(shape) :]
            order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
            self._fill(box.transpose(order), self.offset + offset, tuple(strides[axis] for axis in order))
            done += box.size
        return values

    def _fill(self, box: Values, offset: int, strides: tuple[int, ...]) -> None:
        """Read a box whose axes are ordered by falling stride, with near rows read together."""
        from numpy.lib.stride_tricks import as_strided

        stride, row = strides[0], extent(box.shape[1:], strides[1:])
        if row > _MAX_READ:
            for at in range(len(box)):
                self._fill(box[at], offset + at * stride, strides[1:])
            return
        is_near = stride - row <= (_REMOTE_GAP if self.is_remote else _LOCAL_GAP)
        step = (_MAX_READ - row) // max(stride, 1) + 1 if is_near else 1
        is_run = not is_near and box.ndim == 2 and strides[1] == 1
        for at in range(0, len(box), step):
            part, first = box[at : at + step], offset + at * stride
            stored = self.elements.storage.read(first, first + (len(part) - 1) * stride + row)
            if not is_run:  # As plain bytes, since numpy's striding refuses bfloat16 and the like.
                steps = [each * stored.itemsize for each in strides]
                plain = stored if stored.dtype.hasobject else stored.view(f"V{stored.itemsize}")
                stored = as_strided(plain, part.shape, steps).view(box.dtype)
            part[...] = stored

    def verify(self, digest: Digest, name: str) -> None:
        if self.has_checksum:
            self.elements.verify(name)

    @property
    def has_checksum(self) -> bool:
        return self.elements.is_verified_for(self.elements.dtype.nbytes(math.prod(self.shape)))

    @property
    def granule(self) -> int:
        stored = self.elements.storage
        if self.strides == (1,) and isinstance(stored, RawStorage):
            return 1
        return _PASS_NBYTES * 8 // (self.elements.dtype.bits or 512)

    @property
    def stored_nbytes(self) -> int | None:
        return self.elements.storage.stored_nbytes

    @property
    def is_remote(self) -> bool:
        return self.elements.storage.is_remote


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Elements `start` to `stop` of C order as whole boxes: each one's first index and last dimensions."""
    sizes = c_strides(shape)
    while start < stop:
        index = [start // size % n for size, n in zip(sizes, shape, strict=True)]
        axis = next(a for a, size in enumerate(sizes) if start % size == 0 and size <= stop - start)
        count = min(shape[axis] - index[axis], (stop - start) // sizes[axis])
        yield tuple(index), (count, *shape[axis + 1 :])
        start += count * sizes[axis]
