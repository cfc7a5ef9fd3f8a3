"""GGUF's header: magic, version, two counts, typed key-value pairs, and a table of the tensors."""

from __future__ import annotations

import struct
from typing import Any, Literal, NamedTuple

from ckptscope.errors import AGAIN, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_HEADER_NBYTES, MAX_NESTING, check_limit
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.locating.signatures import GGUF_MAGIC
from ckptscope.sources import Source, Span

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_VERSIONS = (1, 2, 3)
_MIN_READ_NBYTES, _MAX_READ_AHEAD_NBYTES = 1 << 16, 1 << 20
_DEFAULT_ALIGNMENT = 32


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """In numpy's order, the reverse of the file's."""
    type_code: int
    offset: int
    """From the start of the data."""


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: list[TensorInfo]
    byteorder: Literal["little", "big"]
    alignment: int
    end: int


def read_header(source: Source) -> Header:
    if source.head[:4] != GGUF_MAGIC[: source.size]:
        message = f"is not a GGUF file: it starts with {source.head[:16]!r}"
        raise CorruptFileError(message, where=source.path, hint=AGAIN)
    cursor = _Cursor(source)
    tensor_count, pair_count = cursor.count(), cursor.count()
    metadata = {cursor.string(): cursor.values(cursor.number("I"), 1)[0] for _ in range(pair_count)}
    tensors = [_tensor_info(cursor, source.path) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise cursor.damaged("its general.alignment is no positive integer")
    if len({info.name for info in tensors}) < len(tensors):
        raise cursor.damaged("a tensor's name is given twice")
    return Header(metadata, tensors, cursor.byteorder, alignment, cursor.position)


def _tensor_info(cursor: _Cursor, path: str) -> TensorInfo:
    name = cursor.string()
    dims = cursor.numbers(cursor.size_code, cursor.number("I"))
    shape = checked_shape(dims[::-1], where=f"{path}, tensor {name!r}")
    return TensorInfo(name, shape, cursor.number("I"), cursor.number("Q"))


class _Cursor:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._data = bytearray()
        self.position = 0
        self._advance(8)
        # A version is small, so its zero bytes tell the byte order.
        self.byteorder: Literal["little", "big"] = "little" if self._data[4] else "big"
        version = int.from_bytes(self._data[4:8], self.byteorder)
        if version not in _VERSIONS:
            hint = "The file is damaged, or needs a newer ckptscope."
            raise UnsupportedError(f"is of GGUF version {version}", where=source.path, hint=hint)
        self._order = "<" if self.byteorder == "little" else ">"
        self.size_code = "I" if version == 1 else "Q"
        self._size = struct.Struct(self._order + self.size_code)

    def damaged(self, what: str) -> CorruptFileError:
        return CorruptFileError(what, where=self._source.path, hint=AGAIN)

    def _advance(self, nbytes: int) -> int:
        """Pass over bytes that are then in `_data`, and give their start."""
        start = self.position
        self.position += nbytes
        if self.position > len(self._data):
            self._require(self.position)
            have = len(self._data)
            ahead = min(max(have, _MIN_READ_NBYTES), _MAX_READ_AHEAD_NBYTES)
            self._data += Span(
                self._source, have, min(self.position + ahead, self._source.size) - have
            ).read()
        return start

    def _require(self, end: int) -> None:
        if end > self._source.size:
            raise self.damaged(
                f"is cut short or damaged: its header runs past its {self._source.size:,} bytes"
            )
        check_limit("the size of the header", end, MAX_HEADER_NBYTES, where=self._source.path)

    def numbers(self, code: str, count: int) -> list[Any]:
        start = self._advance(count * struct.calcsize(self._order + code))
        return list(struct.unpack_from(f"{self._order}{count}{code}", self._data, start))

    def number(self, code: str) -> int:
        return int(self.numbers(code, 1)[0])

    def count(self) -> int:
        count = self.number(self.size_code)
        self._require(self.position + count)
        return count

    def string(self) -> str:
        (nbytes,) = self._size.unpack_from(self._data, self._advance(self._size.size))
        return self._data[self._advance(nbytes) : self.position].decode(errors="backslashreplace")

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        if kind in _NUMBERS:
            return self.numbers(_NUMBERS[kind], count)
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        if kind != _ARRAY:
            raise self.damaged(
                f"its header is damaged: {kind} is no type of value, at byte {self.position:,}"
            )
        check_limit("the nesting of its arrays", depth, MAX_NESTING, where=self._source.path)
        return [self.values(self.number("I"), self.count(), depth + 1) for _ in range(count)]
