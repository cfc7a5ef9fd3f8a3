"""TensorProto: a tensor as raw bytes, or as a list in the field for its type."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

from ckptscope.errors import CkptscopeError, CorruptFileError, LimitError, UnsupportedError
from ckptscope.limits import MAX_EXPANDED_NBYTES
from ckptscope.model import DType, Kind, MissingStorage, RawStorage, Storage, Tensor
from ckptscope.model.storage.base import Values
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.wire import WireError, length_header, read_varint
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.schema import Message, message_class, parse
from ckptscope.sources import MemorySource, Span
from ckptscope.sources.checksum import Digest

TENSOR_CONTENT = 4
PACKED_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
"""The typed lists whose packed form is the values side by side, little-endian."""
Payloads: TypeAlias = Mapping[int, list[Span]]
"""By field number, the large parts of a TensorProto that were left in the file."""

_DAMAGED = "The file is damaged."
_POINTER_NBYTES = 8
_FIELDS = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
}
"""Each type's field, and the type in which that field's numbers have the right bits."""


def dims_of(shape: Message) -> tuple[int | None, ...] | None:
    """A TensorShapeProto that may be partly known."""
    if shape.unknown_rank:
        return None
    return tuple([dim.size if dim.size >= 0 else None for dim in shape.dim])


def tensor_from_proto(name: str, proto: Message, *, where: str, left: Payloads | None = None) -> Tensor:
    """A tensor that decodes when it is read. A damaged one raises only then."""
    dtype = dtype_of(proto.dtype)
    shape: tuple[int, ...] = ()
    try:
        shape = checked_shape([dim.size for dim in proto.tensor_shape.dim], where=where)
        return Tensor(name, dtype, shape, _storage(proto, dtype, shape, left or {}, where))
    except CkptscopeError as error:
        return Tensor(name, dtype, shape, MissingStorage(error))


def with_payloads(proto: Message, left: Payloads, where: str) -> Message:
    """The TensorProto as the file has it."""
    if not left:
        return proto
    if any(field.number in left for field, _ in proto.ListFields()):
        hint = "Load the graph with TensorFlow and save it again."
        raise UnsupportedError("its values are written in several pieces", where=where, hint=hint)
    fields = (length_header(number, span.nbytes) + span.read() for number in left for span in left[number])
    whole = parse("TensorProto", b"".join([proto.SerializeToString(), *fields]), where=where)
    whole.DiscardUnknownFields()
    return whole


def _content(proto: Message, dtype: DType, count: int, left: Payloads, where: str) -> Span | None:
    """The raw bytes, or a complete list that is laid out as they would be."""
    if TENSOR_CONTENT in left:
        return left[TENSOR_CONTENT][-1]  # Of a field that comes twice, the last one counts.
    if raw := proto.tensor_content:
        return Span(MemorySource(raw, where), 0, len(raw))
    match left.get(PACKED_FIELDS.get(dtype.name, 0)):
        case [span] if span.nbytes == dtype.nbytes(count) and not getattr(proto, _FIELDS[dtype.name][0]):
            return span
    return None


def _storage(proto: Message, dtype: DType, shape: tuple[int, ...], left: Payloads, where: str) -> Storage:
    count = math.prod(shape)
    content = _content(proto, dtype, count, left, where)
    if content is None or dtype.kind is Kind.OPAQUE:
        return ListedStorage(with_payloads(proto, left, where), dtype, count, where)
    if dtype.kind is Kind.STRING:
        strings = _split_strings(content.read(), count, where)
        return ListedStorage(message_class("TensorProto")(string_val=strings), dtype, count, where)
    if content.nbytes != dtype.nbytes(count):
        raise CorruptFileError(
            f"expected {dtype.nbytes(count):,} bytes for {dtype} {list(shape)}, found {content.nbytes:,}",
            where=where,
            hint=_DAMAGED,
        )
    return RawStorage(content, dtype)


def string_lengths(raw: bytes, count: int) -> tuple[list[int], int]:
    """The `count` varints that come before as many strings, as far as they are whole, and where they end."""
    lengths, at = [], 0
    with suppress(WireError):
        for _ in range(count):
            length, at = read_varint(raw, at)
            lengths.append(length)
    return lengths, at


def _split_strings(raw: bytes, count: int, where: str) -> list[bytes]:
    lengths, at = string_lengths(raw, count)
    if len(lengths) < count or at + sum(lengths) != len(raw):
        raise CorruptFileError(
            f"its {len(raw):,} bytes are not {count:,} strings", where=where, hint=_DAMAGED
        )
    return [raw[at : (at := at + length)] for length in lengths]


def listed_values(proto: Message, dtype: DType) -> Values:
    """The values in the typed field for `dtype`, flat, and however many there are."""
    import numpy as np

    target = dtype.to_numpy()
    if dtype.kind is Kind.STRING:
        return np.array(list(proto.string_val), object)
    if dtype.kind is Kind.FLOAT and dtype.bits == 8:
        return np.frombuffer(bytearray(proto.float8_val), target)
    if dtype.name not in _FIELDS:
        return np.array(proto.int_val, np.int32).astype(target, copy=False)
    field, bits_as = _FIELDS[dtype.name]
    # Left to choose, numpy would take 64-bit integers on both sides of 2**63 for floats.
    listed = np.array(getattr(proto, field), np.int32 if field == "half_val" else bits_as)
    numbers: Values = listed.astype(bits_as, copy=False)
    if dtype.kind is Kind.COMPLEX:
        numbers = numbers[: len(numbers) // 2 * 2]
    return numbers.view(target)


def strings_of(tensor: Tensor) -> list[bytes] | None:
    """The values of a string constant read without numpy; None for any other tensor."""
    if tensor.dtype.kind is not Kind.STRING or not isinstance(tensor.storage, ListedStorage):
        return None
    return tensor.storage.strings()


class ListedStorage(Storage):
    """A typed list. One that is shorter than the tensor repeats its last value; an empty one means zeros."""

    _MAX_PADDED_STRINGS = 1 << 20

    def __init__(self, proto: Message, dtype: DType, count: int, where: str) -> None:
        self.proto = proto
        self._dtype = dtype
        self._count = count
        self._where = where

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.proto.SerializeToString(), self._dtype, self._count, self._where)

    @cached_property
    def _listed(self) -> Values:
        return listed_values(self.proto, self._dtype)

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        listed = self._listed
        # A read with a digest is part of a pass over all values, which must end in reasonable time.
        self._check_expansion((stop - start if digest is None else self._count) - len(listed))
        values = np.empty(stop - start, listed.dtype) if out is None else out
        given = listed[start:stop]
        values[: len(given)] = given
        values[len(given) :] = listed[-1:] if len(listed) else b"" if self._dtype.kind is Kind.STRING else 0
        return values

    def _check_expansion(self, count: int) -> None:
        if self._dtype.kind is Kind.STRING:
            nbytes = count * (_POINTER_NBYTES + sum(map(len, self._listed[-1:])))
        else:
            nbytes = self._dtype.nbytes(count)
        if nbytes > MAX_EXPANDED_NBYTES:
            raise LimitError(
                f"repeats one value to fill {nbytes:,} bytes, above the limit of {MAX_EXPANDED_NBYTES:,}",
                where=self._where,
                hint="Read a slice of it.",
            )

    def strings(self) -> list[bytes] | None:
        listed = list(self.proto.string_val[: self._count])
        missing = self._count - len(listed)
        return listed + (listed[-1:] or [b""]) * missing if missing <= self._MAX_PADDED_STRINGS else None

    @property
    def stored_nbytes(self) -> int:
        return sum(map(len, self.proto.string_val))


def _unpickle(serialized: bytes, dtype: DType, count: int, where: str) -> ListedStorage:
    return ListedStorage(message_class("TensorProto").FromString(serialized), dtype, count, where)
