"""LevelDB's sorted table, which a V2 `.index` is, and so is a whole V1 checkpoint.

Layout: data blocks, a meta-index block, an index block, and a footer that says where the last two are.
Each block is followed by a compression byte and a masked CRC-32C of the block and that byte.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from ckptscope.errors import AGAIN, ChecksumError, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.readers.common.diagnose import explain
from ckptscope.readers.common.wire import WireError, read_varint
from ckptscope.sources import MemorySource, Source, Span
from ckptscope.sources.checksum import Crc

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
FOOTER_NBYTES = 48
MASK_DELTA = 0xA282EAD8
_TRAILER_NBYTES = 5
_PLAIN, _SNAPPY = 0, 1
MAX_SNAPPY_RATIO = 32
"""Snappy's longest copy makes 64 bytes from 3."""
_MAX_KEY_RATIO = 64
"""Keys share their prefixes, but every 16th is written out whole."""
_HEAD_NBYTES = 288 << 10
"""TensorFlow closes a block once it has 256 KiB, so its last entry starts within this many bytes."""


def unmask(masked: int) -> int:
    """A CRC from its stored form, which is rotated right by 15 bits and offset."""
    rotated = (masked - MASK_DELTA) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def is_table(source: Source) -> bool:
    return source.size >= FOOTER_NBYTES and source.span(source.size - 8, 8, "footer").read() == MAGIC


def read_blocks(source: Source) -> list[Block]:
    """The data blocks, in the order of their keys. None of them is read."""
    try:
        if not is_table(source):
            message = f"is cut short, or is no checkpoint: its {source.size:,} bytes lack the closing mark"
            raise CorruptFileError(message, where=source.path, hint=AGAIN)
        footer = source.span(source.size - FOOTER_NBYTES, FOOTER_NBYTES, "footer").read()
        after_meta_index = read_varint(footer, read_varint(footer, 0)[1])[1]
        index = _block_at(source, footer[after_meta_index:], b"")
        blocks = [_block_at(source, handle, bound) for bound, handle in index.entries()]
        if sum(block.span.nbytes for block in blocks) > source.size:
            raise _damaged(source, "its blocks overlap")
    except WireError:
        raise explain(source, _damaged(source, "the place of a block is unreadable")) from None
    except CorruptFileError as error:
        raise explain(source, error) from None
    return blocks


def _block_at(source: Source, handle: bytes, bound: bytes) -> Block:
    offset, at = read_varint(handle, 0)
    nbytes, _ = read_varint(handle, at)
    source.span(offset, nbytes + _TRAILER_NBYTES, "block")
    return Block(Span(source, offset, nbytes), bound)


def _damaged(source: Source, fault: str) -> CorruptFileError:
    return CorruptFileError(f"is damaged: {fault}", where=source.path, hint=AGAIN)


class Block:
    """Entries, then the uint32 offsets of those whose keys are whole, then the count of these offsets."""

    def __init__(self, span: Span, bound: bytes) -> None:
        self.span = span
        self.bound = bound
        """No key in this block is above this one, and every key in later blocks is."""

    def entries(self) -> list[tuple[bytes, bytes]]:
        """Every key with its value, read at once and verified."""
        source, offset, nbytes = self.span
        check_limit("the size of an index block", nbytes, MAX_HEADER_NBYTES, where=source.path)
        stored = Span(source, offset, nbytes + _TRAILER_NBYTES).read()
        if Crc.CASTAGNOLI.of(memoryview(stored)[:-4]) != unmask(int.from_bytes(stored[-4:], "little")):
            raise self._mismatch()
        data = self._expand(stored[:nbytes], stored[nbytes])
        return [(key, data[start:stop]) for key, start, stop in self._walk(data, len(data), data[-4:])]

    def find(self, key: bytes) -> Span | None:
        """Where a value is, without reading it. Nothing is verified until `check` is called."""
        if key not in self._places:
            return None
        start, stop = self._places[key]
        content = self._content()
        return Span(content.source, content.offset + start, stop - start)

    def check(self) -> None:
        if not self._is_sound:
            raise self._mismatch()

    @cached_property
    def _trailer(self) -> bytes:
        return Span(self.span.source, self.span.offset + self.span.nbytes, _TRAILER_NBYTES).read()

    @cached_property
    def _is_sound(self) -> bool:
        crc = Crc.CASTAGNOLI.of(self._trailer[:1], Crc.CASTAGNOLI.of_span(self.span))
        return crc == unmask(int.from_bytes(self._trailer[1:], "little"))

    def _mismatch(self) -> ChecksumError:
        message = f"is damaged: the block at offset {self.span.offset:,} fails its checksum"
        return ChecksumError(message, where=self.span.source.path, hint=AGAIN)

    def _content(self) -> Span:
        if self._trailer[0] == _PLAIN:
            return self.span
        self.check()
        data = self._expand(self.span.read(), self._trailer[0])
        return Span(MemorySource(data, self.span.source.path), 0, len(data))

    @cached_property
    def _places(self) -> dict[bytes, tuple[int, int]]:
        source, offset, nbytes = content = self._content()
        ending = Span(source, offset + max(nbytes - 4, 0), min(nbytes, 4)).read()
        try:
            found = list(self._walk(Span(source, offset, min(nbytes, _HEAD_NBYTES)).read(), nbytes, ending))
        except CkptscopeError:
            self.check()
            found = list(self._walk(content.read(), nbytes, ending))
        return {key: (start, stop) for key, start, stop in found}

    def _expand(self, stored: bytes, compression: int) -> bytes:
        source = self.span.source
        if compression == _PLAIN:
            return stored
        if compression != _SNAPPY:
            raise UnsupportedError(f"uses the unknown compression {compression}", where=source.path)
        import cramjam

        try:
            if read_varint(stored, 0)[0] <= MAX_SNAPPY_RATIO * len(stored):
                return bytes(cramjam.snappy.decompress_raw(stored))
        except (cramjam.DecompressionError, WireError):
            pass
        raise _damaged(source, f"the block at offset {self.span.offset:,} does not decompress")

    def _walk(self, head: bytes, nbytes: int, ending: bytes) -> Iterator[tuple[bytes, int, int]]:
        """Each key, and where its value starts and stops, from the first and the last four bytes of a block.

        An entry is three varints (key bytes shared with the last key, fresh key bytes, value bytes),
        then the fresh bytes and the value.
        """
        limit = nbytes - 4 - 4 * int.from_bytes(ending, "little")
        key, at, key_budget = b"", 0, _MAX_KEY_RATIO * len(head)
        try:
            while at < limit:
                shared, fresh, length = head[at], head[at + 1], head[at + 2]
                if (shared | fresh | length) < 0x80:
                    at += 3
                else:
                    shared, at = read_varint(head, at)
                    fresh, at = read_varint(head, at)
                    length, at = read_varint(head, at)
                key = key[:shared] + head[at : at + fresh]
                start = at + fresh
                at = start + length
                key_budget -= shared
                if len(key) != shared + fresh or at > limit or key_budget < 0:
                    break
                yield key, start, at
            else:
                if at == limit:
                    return
        except (IndexError, WireError):
            pass
        raise _damaged(self.span.source, f"the block at offset {self.span.offset:,} is malformed")
