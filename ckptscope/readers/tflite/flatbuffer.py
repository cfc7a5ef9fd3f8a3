"""FlatBuffers, read in place through a source, with every offset checked.

A table starts with the distance back to its vtable, which has two sizes and then each field's offset in
the table (u16; 0 where it is absent). Vectors, strings and tables are reached by forward offsets (u32).
"""

from __future__ import annotations

import struct
from typing import Any, TypeVar

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.sources import Source, Span

_PAGE_NBYTES = 1 << 12
_MAX_PAGES = 1 << 12
_Item = TypeVar("_Item")


class FlatBuffer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._pages: dict[int, bytes] = {}
        self._nbytes_read = 0
        # Tables can be shared, so a small file could otherwise list one a great many times.
        self._budget = min((1 << 20) + 16 * source.size, MAX_HEADER_NBYTES)

    @property
    def root(self) -> Table:
        return Table(self, self.follow(0))

    def damaged(self, what: str) -> CorruptFileError:
        return CorruptFileError(f"is cut short or damaged: {what}", where=self.source.path, hint=AGAIN)

    def item(self, items: list[_Item], number: int, what: str) -> _Item:
        """The item that the file refers to by its number."""
        if not 0 <= number < len(items):
            raise self.damaged(f"it refers to {what} {number:,} of {len(items):,}")
        return items[number]

    def read(self, offset: int, nbytes: int) -> bytes:
        if offset < 0 or offset + nbytes > self.source.size:
            raise self.damaged(f"it refers to byte {offset + nbytes:,}, and has {self.source.size:,}")
        self._nbytes_read += nbytes
        check_limit("the size of its tables", self._nbytes_read, self._budget, where=self.source.path)
        number, start = divmod(offset, _PAGE_NBYTES)
        if start + nbytes > _PAGE_NBYTES:
            return Span(self.source, offset, nbytes).read()
        if number not in self._pages:
            if len(self._pages) >= _MAX_PAGES:
                self._pages.clear()
            first = offset - start
            self._pages[number] = Span(self.source, first, min(_PAGE_NBYTES, self.source.size - first)).read()
        return self._pages[number][start : start + nbytes]

    def numbers(self, code: str, offset: int, count: int = 1) -> tuple[Any, ...]:
        data = self.read(offset, count * struct.calcsize(f"<{code}"))
        return struct.unpack(f"<{count}{code}", data)

    def follow(self, offset: int) -> int:
        return offset + int(self.numbers("I", offset)[0])


class Table:
    """Fields are asked for by their position in the schema."""

    def __init__(self, buffer: FlatBuffer, offset: int) -> None:
        self._buffer = buffer
        self._offset = offset
        vtable = offset - buffer.numbers("i", offset)[0]
        (nbytes,) = buffer.numbers("H", vtable)
        if nbytes < 4 or nbytes % 2:
            raise buffer.damaged(f"there is no table at byte {offset:,}")
        self._fields: tuple[int, ...] = buffer.numbers("H", vtable + 4, nbytes // 2 - 2)

    def _place(self, field: int) -> int | None:
        return (
            self._offset + self._fields[field] if field < len(self._fields) and self._fields[field] else None
        )

    def number(self, field: int, code: str, default: Any = 0) -> Any:
        at = self._place(field)
        return default if at is None else self._buffer.numbers(code, at)[0]

    def table(self, field: int) -> Table | None:
        at = self._place(field)
        return None if at is None else Table(self._buffer, self._buffer.follow(at))

    def extent(self, field: int) -> tuple[int, int]:
        """Where a vector's elements start, and their count."""
        if (at := self._place(field)) is None:
            return 0, 0
        start = self._buffer.follow(at)
        return start + 4, self._buffer.numbers("I", start)[0]

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        return self._buffer.numbers(code, *self.extent(field))

    def data(self, field: int) -> bytes:
        return self._buffer.read(*self.extent(field))

    def text(self, field: int) -> str:
        return self.data(field).decode(errors="backslashreplace")

    def unknown_fields(self, known: int) -> list[int]:
        """Those that are present, past the first `known`."""
        return [field for field in range(known, len(self._fields)) if self._fields[field]]

    def tables(self, field: int) -> list[Table]:
        start, count = self.extent(field)
        offsets = self._buffer.numbers("I", start, count)
        return [Table(self._buffer, start + 4 * at + offset) for at, offset in enumerate(offsets)]
