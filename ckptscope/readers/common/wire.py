"""Protobuf's wire format, walked without a schema, so that weights can stay in their file.

A message is a run of fields. Each starts with the varint `number << 3 | wire type`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ckptscope.errors import CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.sources import MemorySource, Source, Span

VARINT, FIXED64, LENGTH, FIXED32 = 0, 1, 2, 5
LARGE_NBYTES = 1024
"""A payload of this size is left in the file."""

Paths: TypeAlias = Mapping[int, "Paths | None"]
"""By field number: the paths inside that message, or None for a payload. They may form cycles."""

_FIXED_NBYTES = {FIXED64: 8, FIXED32: 4}
_MAX_VARINT_NBYTES = 10
_MAX_FIELD_NUMBER = (1 << 29) - 1
_MAX_DEPTH = 100
"""Protobuf's own parser goes no deeper."""
_WINDOW_NBYTES = 32 << 10
_MARKER = 19_999
"""The field that stands in for a payload. Protobuf reserves this number, so no schema has it."""


class Field(NamedTuple):
    number: int
    wire_type: int
    value: int
    """A varint's value, unsigned; for the other types, the size of the content."""
    start: int
    """Where the tag is."""
    offset: int
    """Where the content is."""
    end: int


class WireError(CorruptFileError):
    """Bytes that are no protobuf field, or a field that runs past the end of what holds it."""

    def __init__(self, message: str, offset: int = 0, needed: int | None = None, field: Field | None = None):
        super().__init__(message, hint="The file is cut short or damaged; copy or download it again.")
        self.offset = offset
        """Where the bad field starts."""
        self.needed = needed
        """If the bytes just stop early, the position that they should at least reach."""
        self.field = field
        """The field that runs past the end, if its header is whole."""


def read_varint(data: bytes | bytearray | memoryview, at: int) -> tuple[int, int]:
    """The unsigned varint at `at`, and the position after it."""
    value = 0
    for count, byte in enumerate(data[at : at + _MAX_VARINT_NBYTES]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (1 << 64) - 1, at + count + 1
    if len(data) < at + _MAX_VARINT_NBYTES:
        raise WireError(f"the data ends inside the number at byte {at:,}", at, len(data) + 1)
    raise WireError(f"the number at byte {at:,} has no end", at)


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def length_header(number: int, nbytes: int) -> bytes:
    """What goes before `nbytes` of content in field `number`."""
    return encode_varint(number << 3 | LENGTH) + encode_varint(nbytes)


def fields(data: bytes | Source, start: int = 0, stop: int | None = None) -> Iterator[Field]:
    """The whole fields of the message from `start` to `stop`. `WireError` tells where they give out."""
    window = _Window(MemorySource(data) if isinstance(data, bytes) else data)
    return window.fields(start, window.source.size if stop is None else min(stop, window.source.size))


class _Window:
    """A source with read-ahead, so that a run of small fields costs one read."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._start = 0
        self._data = b""

    def read(self, start: int, stop: int) -> bytes:
        if start < self._start or stop > self._start + len(self._data):
            nbytes = max(stop - start, min(_WINDOW_NBYTES, self.source.size - start))
            self._start, self._data = start, self.source.span(start, nbytes, "message").read()
        return self._data[start - self._start : stop - self._start]

    def fields(self, at: int, stop: int) -> Iterator[Field]:
        try:
            while at < stop:
                field = _parse_header(self.read(at, min(at + 2 * _MAX_VARINT_NBYTES, stop)), at)
                if field.end > stop:
                    message = f"the field at byte {at:,} needs {field.end:,} bytes, found {stop:,}"
                    raise WireError(message, at, field.end, field)
                yield field
                at = field.end
        except WireError as error:
            error.where = self.source.path
            raise


def _parse_header(head: bytes, at: int) -> Field:
    try:
        tag, used = (head[0], 1) if head[0] < 0x80 else read_varint(head, 0)
        number, wire_type = tag >> 3, tag & 7
        if 0 < number <= _MAX_FIELD_NUMBER:
            if wire_type in (VARINT, LENGTH):
                short = used < len(head) and head[used] < 0x80
                value, after = (head[used], used + 1) if short else read_varint(head, used)
                if wire_type == VARINT:
                    return Field(number, VARINT, value, at, at + used, at + after)
                return Field(number, LENGTH, value, at, at + after, at + after + value)
            if nbytes := _FIXED_NBYTES.get(wire_type):
                return Field(number, wire_type, nbytes, at, at + used, at + used + nbytes)
    except WireError as error:
        if error.needed is not None:
            raise WireError(f"the data ends inside the field at byte {at:,}", at, at + error.needed) from None
    raise WireError(f"no protobuf field starts at byte {at:,}", at)


@dataclass(frozen=True)
class Outline:
    """A message without its large payloads."""

    data: bytes
    """To be parsed with the message's own schema."""
    spans: tuple[tuple[int, Span], ...] = ()
    """Each payload that was left in the file, with its field number."""
    damage: WireError | None = None
    """Why `data` has only the first fields. If the file is cut, `needed` is above its size."""

    def payloads(self, message: Any) -> dict[int, list[Span]]:
        """By field number, what was left out of `message`, which is any part of the parsed `data`.

        A packed field may come in several pieces, and those below `LARGE_NBYTES` stay in the message.
        """
        found: dict[int, list[Span]] = {}
        if self.spans:
            from google.protobuf.unknown_fields import UnknownFieldSet

            unknown: Any = UnknownFieldSet(message)
            for field in unknown:
                if field.field_number == _MARKER and field.wire_type == VARINT:
                    for number, span in self.spans[field.data : field.data + 1]:
                        found.setdefault(number, []).append(span)
        return found


def outline(
    source: Source, paths: Paths, *, start: int = 0, stop: int | None = None, partial: tuple[int, ...] = ()
) -> Outline:
    """The message from `start` to `stop`, less the large payloads that `paths` lead to.

    Of a damaged message, the whole fields before the damage are kept. The same goes for the
    nested messages along the field numbers in `partial`; any other is kept whole or not at all.
    """
    walker = _Outliner(source)
    data = walker.message(start, source.size if stop is None else min(stop, source.size), paths, partial, 0)
    return Outline(data, tuple(walker.spans), walker.damage)


class _Outliner:
    def __init__(self, source: Source) -> None:
        self.spans: list[tuple[int, Span]] = []
        self.damage: WireError | None = None
        self._window = _Window(source)
        self._kept_nbytes = 0

    def message(
        self, start: int, stop: int, paths: Paths, partial: tuple[int, ...] | None, depth: int
    ) -> bytes:
        """With `partial` None, damage is raised instead of noted."""
        parts = []
        copied = whole = start
        try:
            for field in self._window.fields(start, stop):
                if field.value >= LARGE_NBYTES and field.wire_type == LENGTH and field.number in paths:
                    parts.append(self._copy(copied, field.start))
                    copied = field.start
                    parts.append(self._shrink(field, field.end, paths, partial, depth))
                    copied = field.end
                whole = field.end
                if self.damage:
                    break
        except WireError as error:
            if partial is None:
                raise
            cut = error.field
            if cut and cut.start == whole and cut.wire_type == LENGTH and partial[:1] == (cut.number,):
                parts += [self._copy(copied, whole), self._shrink(cut, stop, paths, partial, depth)]
                copied = whole
            # Of a cut file, the outermost field tells best how long it should be.
            if self.damage is None or self.damage.needed is not None:
                self.damage = error
        parts.append(self._copy(copied, whole))
        return b"".join(parts)

    def _shrink(
        self, field: Field, stop: int, paths: Paths, partial: tuple[int, ...] | None, depth: int
    ) -> bytes:
        inner = paths[field.number]
        if inner is None:
            self.spans.append((field.number, Span(self._window.source, field.offset, field.value)))
            return encode_varint(_MARKER << 3 | VARINT) + encode_varint(len(self.spans) - 1)
        check_limit("the nesting of messages", depth, _MAX_DEPTH, where=self._window.source.path)
        rest = partial[1:] if partial and partial[0] == field.number else None
        content = self.message(field.offset, stop, inner, rest, depth + 1)
        return length_header(field.number, len(content)) + content

    def _copy(self, start: int, stop: int) -> bytes:
        self._kept_nbytes += stop - start
        where = self._window.source.path
        check_limit(
            "the size of the graph without weights", self._kept_nbytes, MAX_HEADER_NBYTES, where=where
        )
        return self._window.read(start, stop) if stop > start else b""
