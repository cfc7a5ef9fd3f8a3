"""A TFLite subgraph's tensors: their types, their quantization and, for constants, their bytes."""

from __future__ import annotations

import math
import struct
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ckptscope.errors import AGAIN, CorruptFileError, UnsupportedError
from ckptscope.model import (
    DecodedStorage,
    DType,
    Kind,
    MissingStorage,
    Quantization,
    RawStorage,
    Storage,
    Tensor,
    ValueType,
)
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.storage.base import Values
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import Diagnosis, lost_storage
from ckptscope.readers.tflite.flatbuffer import Table
from ckptscope.readers.tflite.schema import TYPE_NAMES
from ckptscope.sources import Source, Span

_SHAPE, _TYPE, _BUFFER, NAME, _QUANTIZATION, _SPARSITY, _SIGNATURE, _EXTERNAL = 0, 1, 2, 3, 4, 6, 7, 10
_SCALES, _ZERO_POINTS, _AXIS = 2, 3, 6
_DATA, _OFFSET, _SIZE = range(3)
_MAX_PADDING_NBYTES = 16


class Value(NamedTuple):
    name: str
    type: ValueType
    quantization: Quantization | None
    constant: Tensor | None
    buffer: int


def buffer_span(source: Source, buffer: Table) -> Span:
    """Not checked against the file's size. In a model over 2 GB, the bytes follow the FlatBuffer."""
    offset = buffer.number(_OFFSET, "Q")
    return (
        Span(source, offset, buffer.number(_SIZE, "Q")) if offset > 1 else Span(source, *buffer.extent(_DATA))
    )


def read_value(name: str, table: Table, buffers: list[Span], path: str) -> Value:
    where = f"{path}, tensor {name!r}"
    code, number = table.number(_TYPE, "B"), table.number(_BUFFER, "I")
    kind = TYPE_NAMES[code] if code < len(TYPE_NAMES) else f"tflite_type_{code}"
    dtype, dims = DTYPES.get(kind) or opaque(kind), table.numbers(_SHAPE, "i")
    declared = tuple(None if n < 0 else n for n in table.numbers(_SIGNATURE, "i") or dims)
    if number >= max(len(buffers), 1):
        raise CorruptFileError(f"refers to buffer {number:,} of {len(buffers):,}", where=where, hint=AGAIN)
    constant = None
    if table.number(_EXTERNAL, "I") or (buffers and buffers[number].nbytes):
        shape = checked_shape(dims, where=where)
        storage = _unsupported(table, where) or _storage(
            name, buffers[number], dtype, math.prod(shape), where
        )
        constant = Tensor(name, dtype, shape, storage)
    return Value(
        name, ValueType(dtype, declared), _quantization(table.table(_QUANTIZATION)), constant, number
    )


def _quantization(table: Table | None) -> Quantization | None:
    if table is None or not (scales := table.numbers(_SCALES, "f")):
        return None
    axis = table.number(_AXIS, "i") if len(scales) > 1 else None
    return Quantization(scales, table.numbers(_ZERO_POINTS, "q"), axis)


def _unsupported(table: Table, where: str) -> Storage | None:
    if not table.number(_EXTERNAL, "I") and table.table(_SPARSITY) is None:
        return None
    how = "in another file" if table.number(_EXTERNAL, "I") else "in a sparse layout"
    hint = "Only its name, type and shape can be shown."
    return MissingStorage(UnsupportedError(f"its values are kept {how}", where=where, hint=hint))


def _storage(name: str, span: Span, dtype: DType, count: int, where: str) -> Storage:
    source, end = span.source, span.offset + span.nbytes
    if end > source.size:
        fault = Diagnosis("cut-file", f"is cut short: it has {source.size:,} of at least {end:,} bytes")
        return lost_storage(fault, source.path, name)
    needed = 4 * (count + 2) if dtype.kind is Kind.STRING else dtype.nbytes(count)
    if span.nbytes < needed or (dtype.bits and span.nbytes > needed + _MAX_PADDING_NBYTES):
        message = f"expected {needed:,} bytes for {count:,} values of {dtype}, found {span.nbytes:,}"
        return MissingStorage(CorruptFileError(message, where=where, hint=AGAIN))
    if dtype.kind is Kind.STRING:
        return DecodedStorage(partial(_strings, span, count, where), count, span.nbytes)
    return RawStorage(span, dtype)


def _strings(span: Span, count: int, where: str) -> Values:
    """A count, the offset of each string and of the end (all i32), then the strings."""
    import numpy as np

    data = span.read()
    stated, *offsets = struct.unpack_from(f"<{count + 2}I", data)
    if stated != count or offsets != sorted(offsets) or offsets[-1] > len(data):
        raise CorruptFileError("its strings are damaged", where=where, hint=AGAIN)
    return np.array([data[start:stop] for start, stop in pairwise(offsets)], object)
