"""A box of stored elements in any order of axes: a slice, a transpose, PyTorch's views, Fortran order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckptscope.model.dtypes import DType
from ckptscope.model.storage.base import ArrayStorage, Storage, Values
from ckptscope.sources.checksum import Digest

VERIFIED_SLICE_NBYTES = 16 << 20
"""Up to this size, a local tensor is read whole for a slice, so that its checksum can be verified."""
_MAX_VERIFIED_LOCAL_NBYTES = 1 << 30
_MAX_READ = 1 << 20
"""Elements in one read."""
_LOCAL_GAP, _REMOTE_GAP = 1 << 13, 1 << 16
"""Unwanted elements that cost less to read than a second request does."""
_PASS_NBYTES = 32 << 20
"""Any run of a transposed tensor's rows is spread over all of its bytes, so the runs had better be long."""


class Axis(NamedTuple):
    picks: range | Values
    """The positions that are taken. Those in an array ascend or descend."""
    stride: int
    """The stored elements from one position to the next."""

    def taking(self, part: range | Values) -> Axis:
        """Some of its positions, by their ascending indices."""
        if isinstance(part, range):
            return Axis(self.picks[part.start : part.stop : part.step], self.stride)
        assert isinstance(self.picks, range)
        return Axis(self.picks.start + self.picks.step * part, self.stride)


class Elements:
    """Stored elements that views share, and whose checksum covers them all."""

    def __init__(self, storage: Storage, dtype: DType, count: int) -> None:
        self.storage, self.dtype, self.count = storage, dtype, count
        self._is_verified = False

    def view(self, offset: int, axes: Sequence[Axis], *, verify: bool | None = None) -> Storage:
        """The axes must stay inside. By default, it is verified unless that reads far more than it."""
        size = math.prod(len(axis.picks) for axis in axes)
        if self.storage.fault is not None or (size == self.count and (not size or _is_dense(axes))):
            return self.storage
        is_verified = self.is_verified_for(self.dtype.nbytes(size)) if verify is None else verify
        return StridedStorage(self, offset, tuple(axes), is_verified and self.storage.has_checksum)

    def is_verified_for(self, nbytes: int) -> bool:
        most = VERIFIED_SLICE_NBYTES if self.storage.is_remote else _MAX_VERIFIED_LOCAL_NBYTES
        return self.storage.has_checksum and self.dtype.nbytes(self.count) <= max(most, 2 * nbytes)

    def verify(self, name: str) -> None:
        """Read them all, the first time only."""
        if self._is_verified:
            return
        digest, step = Digest(), max(_MAX_READ // self.storage.granule, 1) * self.storage.granule
        for start in range(0, self.count, step):
            self.storage.read(start, min(start + step, self.count), digest)
        self.storage.verify(digest, name)
        self._is_verified = True

    def gather(self, offset: int, axes: Sequence[Axis], out: Values | None = None) -> Values:
        """The values of a box, unverified, in an array that has these axes."""
        import numpy as np

        shape = [len(axis.picks) for axis in axes]
        out = np.empty(shape, self.dtype.to_numpy()) if out is None else out.reshape(shape)
        if not out.size:
            return out
        storage = self.storage
        if storage.granule >= self.count:
            storage = ArrayStorage(storage.read(0, self.count))
        steps = [-1 if picks[0] > picks[-1] else 1 for picks, _ in axes]
        order = sorted(range(len(axes)), key=lambda at: -axes[at].stride)
        ascending = [Axis(axes[at].picks[:: steps[at]], axes[at].stride) for at in order]
        box = np.flip(np.atleast_1d(out), tuple(at for at, step in enumerate(steps) if step < 0))
        _fill(box.transpose(order or [0]), storage, offset, ascending or c_axes((1,)))
        return out


class Layout(NamedTuple):
    """Where a tensor's values lie among stored elements."""

    elements: Elements
    offset: int
    axes: Sequence[Axis]

    def gather(self, box: Sequence[slice]) -> Values:
        return self.elements.gather(self.offset, sliced_axes(self.axes, box))


@dataclass(frozen=True, slots=True, eq=False)
class StridedStorage(Storage):
    elements: Elements
    offset: int
    axes: tuple[Axis, ...]
    has_checksum: bool = False
    """Whether all the elements are read to verify it."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.picks) for axis in self.axes)

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        if start < stop and _is_dense(self.axes):
            first = self.offset + _reach(self.axes, 0)
            return self.elements.storage.read(first + start, first + stop, None, out)
        values, done = np.empty(stop - start, self.elements.dtype.to_numpy()) if out is None else out, 0
        for box in boxes(self.shape, start, stop):
            part = values[done : done + math.prod(box_shape(box))]
            done += self.elements.gather(self.offset, sliced_axes(self.axes, box), part).size
        return values

    def verify(self, digest: Digest, name: str) -> None:
        if self.has_checksum:
            self.elements.verify(name)

    @property
    def granule(self) -> int:
        """Whole rows, as the ends of rows would each cost another pass over the file."""
        size, strides = math.prod(self.shape), [stride for picks, stride in self.axes if len(picks) > 1]
        if self.elements.storage.granule >= self.elements.count:
            return max(size, 1)
        if not size or strides == sorted(strides, reverse=True):
            return 1
        most = _PASS_NBYTES // max(self.elements.dtype.nbytes(1) or 64, 4)
        row = next(row for row in c_strides(self.shape) if row <= most)
        return min(most // row * row, size)

    @property
    def stored_nbytes(self) -> int | None:
        return self.elements.storage.stored_nbytes

    @property
    def is_remote(self) -> bool:
        return self.elements.storage.is_remote


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def c_axes(shape: Sequence[int]) -> list[Axis]:
    return list(map(Axis, map(range, shape), c_strides(shape)))


def sliced_axes(axes: Sequence[Axis], box: Sequence[slice]) -> list[Axis]:
    return [Axis(picks[part], stride) for (picks, stride), part in zip(axes, box, strict=True)]


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Elements `start` to `stop` of C order as whole boxes: a row's end, whole rows, and a row's start."""
    sizes = c_strides(shape)
    while start < stop:
        index = [start // size % n for size, n in zip(sizes, shape, strict=True)]
        axis = next(a for a, size in enumerate(sizes) if start % size == 0 and size <= stop - start)
        count = min(shape[axis] - index[axis], (stop - start) // sizes[axis])
        lengths = (*[1] * axis, count, *shape[axis + 1 :])
        yield tuple(slice(at, at + length) for at, length in zip(index, lengths, strict=True))
        start += count * sizes[axis]


def box_shape(box: Sequence[slice]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _reach(axes: Sequence[Axis], end: int) -> int:
    """The offset of the first element, with `end` 0, or of the last, with -1."""
    return sum(int(picks[end]) * stride for picks, stride in axes)


def _is_dense(axes: Sequence[Axis]) -> bool:
    """Whether the elements follow each other in the storage."""
    size = 1
    for picks, stride in reversed(axes):
        if len(picks) > 1 and not (isinstance(picks, range) and picks.step * stride == size):
            return False
        size *= len(picks)
    return True


def _fill(box: Values, storage: Storage, offset: int, axes: Sequence[Axis]) -> None:
    """Read a box whose axes ascend and are ordered by falling stride, with near rows read together."""
    (rows, stride), *inner = axes
    gap = _REMOTE_GAP if storage.is_remote else _LOCAL_GAP
    low, high = _reach(inner, 0), _reach(inner, -1) + 1
    if high - low > min(_MAX_READ, gap * (box.size // len(rows))):
        for at, row in enumerate(rows):
            _fill(box[at], storage, offset + int(row) * stride, inner)
        return
    is_row_dense, step = _is_dense(inner), max(stride, 1)
    for begin, end in _runs(rows, most=max(_MAX_READ // step, 1), apart=(gap + high - low) // step):
        first, last = offset + int(rows[begin]) * stride, offset + int(rows[end - 1]) * stride
        values = storage.read(first + low, last + high)
        if is_row_dense and end - begin == 1:
            box[begin] = values.reshape(box.shape[1:]) if inner else values[0]
        else:
            box[begin:end] = _picked(values, [Axis(rows[begin:end], stride), *inner])


def _picked(values: Values, axes: Sequence[Axis]) -> Values:
    """The box whose first and last elements are those of `values`."""
    from numpy.lib.stride_tricks import as_strided

    spans = [picks if isinstance(picks, range) else range(picks[0], picks[-1] + 1) for picks, _ in axes]
    steps = [span.step * axis.stride * (len(span) > 1) for span, axis in zip(spans, axes, strict=True)]
    # As plain bytes, since numpy's striding refuses bfloat16 and the like.
    plain = values if values.dtype.hasobject else values.view(f"V{values.itemsize}")
    box = as_strided(plain, list(map(len, spans)), [step * values.itemsize for step in steps])
    for at, (picks, _) in enumerate(axes):
        if not isinstance(picks, range):
            box = box[(*[slice(None)] * at, picks - picks[0])]
    return box.view(values.dtype)


def _runs(rows: range | Values, *, most: int, apart: int) -> Iterator[tuple[int, int]]:
    """Cut `rows` into runs that span at most `most` rows, with neighbours at most `apart` rows apart."""
    if isinstance(rows, range):
        length = max(most // rows.step, 1) if 0 < rows.step <= apart else 1
        yield from ((begin, min(begin + length, len(rows))) for begin in range(0, len(rows), length))
        return
    import numpy as np

    breaks = np.flatnonzero((np.diff(rows) > apart) | (np.diff(rows // most) > 0)) + 1
    yield from zip([0, *breaks.tolist()], [*breaks.tolist(), len(rows)], strict=True)
