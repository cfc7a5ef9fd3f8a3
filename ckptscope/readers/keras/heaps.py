"""A guard for HDF5's global heaps, which hold its strings. The library loops for ever on a damaged one.

Layout: a mark and the heap's size (u64), then objects. Each has an index (u16), six bytes, a size (u64) and
its data, padded to eight bytes. Index 0 is the free space, whose size counts its own header.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ckptscope.limits import MAX_HEADER_NBYTES
from ckptscope.sources import Source, Span
from ckptscope.sources.stream import SourceStream

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MARK = b"GCOL\1"
_HEADER = struct.Struct("<H6xQ")


class GuardedStream(SourceStream):
    """Fails the read of a damaged heap, as a bad disk would."""

    def readinto(self, buffer: WriteableBuffer) -> int:
        offset, count = self.tell(), super().readinto(buffer)
        start = bytes(memoryview(buffer).cast("B")[: min(count, _HEADER.size)])
        if start.startswith(_MARK) and not _is_sound(
            self.source, offset, int.from_bytes(start[8:], "little")
        ):
            raise OSError(f"the strings at offset {offset:,} are damaged")
        return count


def _is_sound(source: Source, offset: int, nbytes: int) -> bool:
    if nbytes > min(source.size - offset, MAX_HEADER_NBYTES):
        return False
    heap, at = Span(source, offset, nbytes).read(), _HEADER.size
    while at + _HEADER.size <= nbytes:
        index, size = _HEADER.unpack_from(heap, at)
        if not index and not size:
            return False
        at += _HEADER.size + size + -size % 8 if index else size
    return at <= nbytes
