"""Constants that store only some values: each axis, or axis of a block, is dense or a compressed list."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.model import DType, RawStorage, Storage
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.sparse import Entries, SparseStorage
from ckptscope.readers.tflite.flatbuffer import Table
from ckptscope.sources import Source, Span

_ORDER, _BLOCKED_AXES, _LEVELS = range(3)
_FORMAT, _SIZE, _SEGMENTS, _INDICES = 0, 1, 2, 4
_INDEX_TYPES = {1: ("<i4", 4), 2: ("<u2", 2), 3: ("u1", 1)}


class _Vector(NamedTuple):
    span: Span
    dtype: str

    def read(self) -> Values:
        import numpy as np

        return np.frombuffer(self.span.read(), self.dtype).astype(np.int64)


class _Level(NamedTuple):
    size: int
    lists: tuple[_Vector, _Vector] | None
    """Where each parent's entries start, and their positions."""


def sparse_storage(table: Table, values: Span, dtype: DType, shape: tuple[int, ...], where: str) -> Storage:
    order, blocked = table.numbers(_ORDER, "i"), table.numbers(_BLOCKED_AXES, "i")
    levels = [_level(each, values.source, where) for each in table.tables(_LEVELS)]
    count = len(shape) + len(blocked)
    if sorted(order) != [*range(count)] or len(levels) != count or not {*blocked} <= {*range(len(shape))}:
        raise _misfit(where, "its axes are not those of its shape")
    decode = partial(_entries, RawStorage(values, dtype), shape, order, blocked, levels, where)
    return SparseStorage(decode, math.prod(shape), where)


def _misfit(where: str, why: str) -> CorruptFileError:
    return CorruptFileError(f"its sparse layout is invalid: {why}", where=where, hint=AGAIN)


def _level(table: Table, source: Source, where: str) -> _Level:
    def vector(field: int) -> _Vector:
        kind, holder = _INDEX_TYPES.get(table.number(field, "B")), table.table(field + 1)
        if kind is None or holder is None:
            raise _misfit(where, "it lacks its indices")
        start, count = holder.extent(0)
        return _Vector(source.span(start, count * kind[1], "sparse indices"), kind[0])

    is_dense = not table.number(_FORMAT, "b")
    return _Level(table.number(_SIZE, "i"), None if is_dense else (vector(_SEGMENTS), vector(_INDICES)))


def _entries(
    stored: RawStorage,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    blocked: tuple[int, ...],
    levels: list[_Level],
    where: str,
) -> Entries:
    import numpy as np

    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for number, axis in enumerate(blocked, len(shape)):
        block = levels[order.index(number)].size
        if block < 1 or sizes[axis] % block:
            raise _misfit(where, "its blocks do not divide its shape")
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.lists is None:
            if len(places) * sizes[axis] > stored.span.source.size * 2:
                raise _misfit(where, "it has more places than the file has values")
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).reshape(-1)
            continue
        starts, indices = (each.read() for each in level.lists)
        counts = np.diff(starts)
        fits = len(counts) == len(places) and counts.sum() == len(indices) and (counts >= 0).all()
        if not fits or (counts > sizes[axis]).any() or ((indices < 0) | (indices >= sizes[axis])).any():
            raise _misfit(where, "its indices do not fit its shape")
        places = np.repeat(places, counts) + indices * strides[axis]
    if stored.span.nbytes < stored.dtype.nbytes(len(places)):
        raise _misfit(where, f"it has too few bytes for {len(places):,} values")
    return Entries(places, stored.read(0, len(places)))
