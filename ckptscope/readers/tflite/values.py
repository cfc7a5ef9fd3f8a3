"""A TFLite subgraph's tensors: their types, their quantization and, for constants, their bytes."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.model import (
    DecodedStorage,
    DType,
    Kind,
    MissingStorage,
    Quantization,
    QuantizedWeight,
    RawStorage,
    Storage,
    Tensor,
    ValueType,
)
from ckptscope.model.storage.base import Values, too_expanded
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import Diagnosis, lost_storage
from ckptscope.readers.common.undecodable import refused, unknown_scheme
from ckptscope.readers.tflite.flatbuffer import Table
from ckptscope.readers.tflite.schema import tensor_type
from ckptscope.readers.tflite.sparsity import sparse_storage
from ckptscope.sources import Source, Span

_SHAPE, _TYPE, _BUFFER, NAME, _QUANTIZATION, _SPARSITY, _SIGNATURE, _EXTERNAL = 0, 1, 2, 3, 4, 6, 7, 10
_SCALES, _ZERO_POINTS, _DETAILS_TYPE, _DETAILS, _AXIS = range(2, 7)
_IS_VARIABLE, _BLOCKWISE = 5, 2
_DATA, _OFFSET, _SIZE = range(3)
_MAX_PADDING_NBYTES = 16


class Value(NamedTuple):
    name: str
    type: ValueType
    quantization: Quantization | None
    constant: Tensor | None
    buffer: int
    details: tuple[int, Table | None]
    """The type and the table of a quantization that has more than scales along an axis."""
    start: Tensor | None
    """Its value if no op makes it and the file stores none: a recurrent op's state, or an empty constant."""


def buffer_span(source: Source, buffer: Table) -> Span:
    """Not checked against the file's size. In a model over 2 GB, the bytes follow the FlatBuffer."""
    offset = buffer.number(_OFFSET, "Q")
    return (
        Span(source, offset, buffer.number(_SIZE, "Q")) if offset > 1 else Span(source, *buffer.extent(_DATA))
    )


def read_value(name: str, table: Table, buffers: list[Span], path: str) -> Value:
    where = f"{path}, tensor {name!r}"
    code, number = table.number(_TYPE, "B"), table.number(_BUFFER, "I")
    dtype, dims = tensor_type(code), table.numbers(_SHAPE, "i")
    declared = tuple(None if n < 0 else n for n in table.numbers(_SIGNATURE, "i") or dims)
    if number >= max(len(buffers), 1):
        raise CorruptFileError(f"refers to buffer {number:,} of {len(buffers):,}", where=where, hint=AGAIN)
    constant = None
    if table.number(_EXTERNAL, "I") or (buffers and buffers[number].nbytes):
        shape = checked_shape(dims, where=where)
        if table.number(_EXTERNAL, "I"):
            hint = "Only its name, type and shape can be shown."
            storage: Storage = MissingStorage(
                UnsupportedError("its values are kept in another file", where=where, hint=hint)
            )
        else:
            storage = _storage(name, buffers[number], dtype, shape, table.table(_SPARSITY), where)
        constant = Tensor(name, dtype, shape, storage)
    how = table.table(_QUANTIZATION)
    details = (how.number(_DETAILS_TYPE, "B"), how.table(_DETAILS)) if how else (0, None)
    quantization = None if details[0] and constant else _quantization(how)
    is_coded = quantization and dtype.kind in (Kind.INT, Kind.UINT) and any(quantization.scales)
    stated = ValueType(dtype, declared, quantization=quantization if is_coded else None)
    is_state = table.number(_IS_VARIABLE, "?", False) or 0 in dims
    start = _blank(name, stated, dims, where) if is_state and constant is None and dtype.bits else None
    return Value(name, stated, quantization, constant, number, details, start)


def _blank(name: str, stated: ValueType, dims: tuple[int, ...], where: str) -> Tensor:
    """What stands for zero. It is made when it is read."""
    assert stated.dtype is not None
    shape, how = checked_shape(dims, where=where), stated.quantization
    zero, count = how.zero_points[0] if how and how.zero_points else 0, math.prod(shape)
    blank = DecodedStorage(partial(_full, count, zero, stated.dtype), count, 0)
    return Tensor(name, stated.dtype, shape, too_expanded(stated.dtype.nbytes(count), where) or blank)


def _full(count: int, value: float, dtype: DType) -> Values:
    import numpy as np

    return np.full(count, value).astype(dtype.to_numpy())


def _quantization(table: Table | None) -> Quantization | None:
    if table is None or not (scales := table.numbers(_SCALES, "f")):
        return None
    axis = table.number(_AXIS, "i") if len(scales) > 1 else None
    return Quantization(scales, table.numbers(_ZERO_POINTS, "q"), axis)


def detailed_weights(values: list[Value], path: str) -> Iterator[tuple[str, QuantizedWeight]]:
    """A subgraph's constants whose scales are other tensors: one for each block of the last axis."""
    constants = {at: each.constant for at, each in enumerate(values) if each.constant}
    for value in values:
        kind, details = value.details
        if not kind or (codes := value.constant) is None:
            continue
        where = f"{path}, weight {codes.name!r}"
        if kind != _BLOCKWISE or details is None:
            error = unknown_scheme(f"TFLite's type {kind}", "only blockwise details are known here", where)
            yield codes.name, refused([codes], "TFLite custom", error)
            continue
        scales, zero_points, size = (details.number(field, "i") for field in range(3))
        if scales not in constants or (zero_points >= 0 and zero_points not in constants) or size < 1:
            lost = CorruptFileError("its scales or its block size are missing", where=where, hint=AGAIN)
            yield codes.name, refused([codes], f"{codes.dtype}, blockwise", lost, bits=codes.dtype.bits)
            continue
        stored = (codes.name, *(constants[at].name for at in (scales, zero_points) if at >= 0))
        scheme = f"{codes.dtype}, groups of {size}"
        yield codes.name, QuantizedWeight(scheme, codes.dtype.bits, stored, partial(_blockwise, size))


def _blockwise(size: int, codes: Tensor, scales: Tensor, zero_points: Tensor | None = None) -> Tensor:
    return codes.dequantized(scales, zero_points, (*[1] * (codes.ndim - 1), size))


def _storage(
    name: str, span: Span, dtype: DType, shape: tuple[int, ...], sparsity: Table | None, where: str
) -> Storage:
    count = math.prod(shape)
    source, end = span.source, span.offset + span.nbytes
    if end > source.size:
        fault = Diagnosis("cut-file", f"is cut short: it has {source.size:,} of at least {end:,} bytes")
        return lost_storage(fault, source.path, name)
    if sparsity is not None and dtype.bits:
        try:
            return sparse_storage(sparsity, span, dtype, shape, where)
        except CkptscopeError as error:
            return MissingStorage(error)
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
