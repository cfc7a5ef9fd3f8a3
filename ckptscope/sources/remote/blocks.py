"""Small reads of a remote file, served from shared blocks so that neighbours cost one request."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

BLOCK_NBYTES = 16 << 10
_DIRECT_NBYTES = 2 << 20
"""A read of this size is worth a request of its own."""
_MAX_AHEAD_BLOCKS = (8 << 20) // BLOCK_NBYTES
_MAX_BLOCKS = (64 << 20) // BLOCK_NBYTES

_blocks: OrderedDict[tuple[Hashable, int], bytes] = OrderedDict()
"""Of all files together, the least recently used first."""
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class BlockReader:
    """A read that continues what is cached fetches ahead, by at most twice the bytes used so far.

    So a walk through many small tensors takes few requests, and scattered reads fetch only their blocks.
    """

    def __init__(self, key: Hashable, size: int, fetch_into: Callable[[int, memoryview], None]) -> None:
        self._key = key
        self._size = size
        self._fetch_into = fetch_into
        self._read_ahead_nbytes = 0

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if len(buffer) >= _DIRECT_NBYTES:
            self._fetch_into(offset, buffer)
            return
        stop = offset + len(buffer)
        done = 0
        while done < len(buffer):
            number, skip = divmod(offset + done, BLOCK_NBYTES)
            data = self._cached(number) or self._fetch(number, -(-stop // BLOCK_NBYTES))
            piece = memoryview(data)[skip : skip + len(buffer) - done]
            buffer[done : done + len(piece)] = piece
            done += len(piece)
        self._read_ahead_nbytes += 2 * len(buffer)

    def keep(self, first: int, data: bytes | bytearray) -> None:
        """Cache whole blocks, of which only the file's last may be short."""
        view = memoryview(data)
        with _lock:
            for number, at in enumerate(range(0, len(data), BLOCK_NBYTES), first):
                _blocks[self._key, number] = bytes(view[at : at + BLOCK_NBYTES])
            while len(_blocks) > _MAX_BLOCKS:
                _blocks.popitem(last=False)

    def _cached(self, number: int) -> bytes | None:
        with _lock:
            if (block := _blocks.get((self._key, number))) is not None:
                _blocks.move_to_end((self._key, number))
        return block

    def _fetch(self, first: int, needed: int) -> bytearray:
        """The blocks from `first` up to `needed`, and perhaps some more."""
        is_continued = (self._key, first - 1) in _blocks
        ahead = min(self._read_ahead_nbytes // BLOCK_NBYTES, _MAX_AHEAD_BLOCKS) if is_continued else 0
        stop = next((n for n in range(needed, needed + ahead) if (self._key, n) in _blocks), needed + ahead)
        self._read_ahead_nbytes = max(self._read_ahead_nbytes - (stop - needed) * BLOCK_NBYTES, 0)
        data = bytearray(min(stop * BLOCK_NBYTES, self._size) - first * BLOCK_NBYTES)
        self._fetch_into(first * BLOCK_NBYTES, memoryview(data))
        self.keep(first, data)
        return data
