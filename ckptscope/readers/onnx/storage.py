"""The two layouts that ONNX adds to plain bytes: varints, and sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ckptscope.errors import CorruptFileError
from ckptscope.model import DType, Kind, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.raw import unpack_bits
from ckptscope.model.storage.sparse import Entries
from ckptscope.sources import Span

_CHUNK_NBYTES = 1 << 20
_MAX_VARINT_NBYTES = 10


def damaged(message: str, where: str) -> CorruptFileError:
    return CorruptFileError(message, where=where, hint="The file is damaged, or its exporter is faulty.")


def entry_count(dtype: DType, count: int) -> int:
    """The integer entries that hold `count` elements: 2- and 4-bit ones are packed into bytes first."""
    return dtype.nbytes(count) if dtype.bits in (2, 4) else count


@dataclass(frozen=True, slots=True)
class Integers:
    """Decodes `int32_data`, `int64_data` or `uint64_data`, where narrow floats are bit patterns."""

    entries: tuple[int, ...] | Span
    """The entries, or their packed varints."""
    dtype: DType
    count: int
    where: str

    def __call__(self) -> Values:
        import numpy as np

        unsigned = np.dtype(f"u{max(self.dtype.bits // 8, 1)}")
        if isinstance(self.entries, Span):
            codes = np.concatenate([chunk.astype(unsigned) for chunk in self._varints(self.entries)])
        else:
            codes = np.array([entry % (1 << 64) for entry in self.entries], np.uint64).astype(unsigned)
        if len(codes) != (wanted := entry_count(self.dtype, self.count)):
            raise damaged(f"expected {wanted:,} stored values, found {len(codes):,}", self.where)
        if self.dtype.bits in (2, 4):
            return unpack_bits(codes, self.dtype, self.count)
        if self.dtype.kind is Kind.BOOL:
            return codes.astype(np.bool_)
        return (codes & 0x3F if self.dtype.bits == 6 else codes).view(self.dtype.to_numpy())

    def _varints(self, span: Span) -> Iterator[Values]:
        import numpy as np

        at, end = span.offset, span.offset + span.nbytes
        while at < end:
            data = np.frombuffer(Span(span.source, at, min(_CHUNK_NBYTES, end - at)).read(), np.uint8)
            stops = np.flatnonzero(data < 0x80) + 1
            lengths = np.diff(stops, prepend=0)
            if not len(stops) or lengths.max() > _MAX_VARINT_NBYTES:
                raise damaged(f"a number after byte {at:,} has no end", self.where)
            starts = stops - lengths
            shifts = 7 * (np.arange(stops[-1]) - np.repeat(starts, lengths))
            digits = (data[: stops[-1]] & 0x7F).astype(np.uint64) << shifts.astype(np.uint64)
            yield np.bitwise_or.reduceat(digits, starts)
            at += int(stops[-1])


@dataclass(frozen=True, slots=True)
class Listed:
    """Decodes values that the parser has read already: strings, or a few floats."""

    entries: tuple[bytes, ...] | tuple[float, ...]
    stored_as: str
    dtype: DType

    def __call__(self) -> Values:
        import numpy as np

        entries: Values = np.array(self.entries, self.stored_as)
        # A complex number is two entries.
        return entries.view(self.dtype.to_numpy()) if self.dtype.kind is Kind.COMPLEX else entries


@dataclass(frozen=True, slots=True)
class Sparse:
    """The entries of a sparse tensor. Its indices are flat, `[n]`, or coordinates, `[n, rank]`."""

    values: Tensor
    indices: Tensor
    shape: tuple[int, ...]
    where: str

    def __call__(self) -> Entries:
        import numpy as np

        values = self.values.numpy().reshape(-1)
        indices = self.indices.numpy().astype(np.int64) if values.size else np.zeros(0, np.int64)
        bounds: Any = self.shape if indices.ndim == 2 else math.prod(self.shape)
        if (indices < 0).any() or (indices >= bounds).any():
            raise damaged(f"a sparse index is outside the shape {list(self.shape)}", self.where)
        return Entries(
            np.ravel_multi_index(list(indices.T), self.shape) if indices.ndim == 2 else indices, values
        )
