"""A guard for HDF5's heaps, since the library loops for ever on a damaged one.

A global heap holds strings: a mark and its size (u64), then objects. Each has an index (u16), six bytes, a
size (u64) and its data, padded to eight bytes. Index 0 is the free space, whose size counts its own header.
A local heap holds a group's names: a mark, then the size of its data, the offset of its first free block
and the data's address (all u64). A free block starts with the offset of the next; 1 ends the list.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ckptscope.limits import MAX_HEADER_NBYTES
from ckptscope.sources import Source, Span
from ckptscope.sources.stream import SourceStream

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_GLOBAL_MARK, _LOCAL_MARK = b"GCOL\1", b"HEAP\0"
_LOCAL_HEADER = struct.Struct("<8xQQQ")
_END_OF_LIST = 1
_HEADER = struct.Struct("<H6xQ")


class GuardedStream(SourceStream):
    """Fails the read of a damaged heap, as a bad disk would."""

    def readinto(self, buffer: WriteableBuffer) -> int:
        offset, count = self.tell(), super().readinto(buffer)
        start = bytes(memoryview(buffer).cast("B")[: min(count, _LOCAL_HEADER.size)])
        if start.startswith(_LOCAL_MARK) and _has_a_cycle(self.source, start):
            raise OSError(f"the names at offset {offset:,} are damaged")
        if start.startswith(_GLOBAL_MARK) and not _is_sound(self.source, offset, start):
            raise OSError(f"the strings at offset {offset:,} are damaged")
        return count


def _has_a_cycle(source: Source, header: bytes) -> bool:
    nbytes, at, address = _LOCAL_HEADER.unpack(header)
    seen = set()
    while at != _END_OF_LIST and at not in seen and at + 8 <= min(nbytes, source.size - address):
        seen.add(at)
        at = int.from_bytes(Span(source, address + at, 8).read(), "little")
    return at in seen


def _is_sound(source: Source, offset: int, header: bytes) -> bool:
    nbytes = int.from_bytes(header[8:16], "little")
    if nbytes > min(source.size - offset, MAX_HEADER_NBYTES):
        return False
    heap, at = Span(source, offset, nbytes).read(), _HEADER.size
    while at + _HEADER.size <= nbytes:
        index, size = _HEADER.unpack_from(heap, at)
        if not index and not size:
            return False
        at += _HEADER.size + size + -size % 8 if index else size
    return at <= nbytes
