"""Bytes that only come in order, kept in a nameless temporary file so that they are fetched once."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterator

from ckptscope.errors import AccessError, CorruptFileError

_PAGE_NBYTES = 1 << 20
_MAX_PAUSED_STREAMS = 16
"""Each holds a connection, or a decompressor's memory."""

_Stream = Generator[bytes, None, None]


class _Store:
    """One file serves all spools of a process, as a model may have more shards than may be open at once."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._count = 0
        self.free_pages: list[int] = []
        self._paused: dict[Spool, _Stream] = {}

    def new_page(self) -> int:
        with self._lock:
            if self.free_pages:
                return self.free_pages.pop()
            self._count += 1
            return self._count - 1

    def write(self, position: int, data: memoryview) -> None:
        with self._lock:
            self._file.seek(position)
            while data:
                data = data[self._file.write(data) :]

    def read_into(self, position: int, buffer: memoryview) -> None:
        with self._lock:
            self._file.seek(position)
            self._file.readinto(buffer)

    def pause(self, spool: Spool, stream: _Stream) -> None:
        """Keep the stream for `resume`, and close the one that has waited longest if there are too many."""
        with self._lock:
            self._paused[spool] = stream
            if len(self._paused) > _MAX_PAUSED_STREAMS:
                self._paused.pop(next(iter(self._paused))).close()

    def resume(self, spool: Spool) -> _Stream | None:
        with self._lock:
            return self._paused.pop(spool, None)


_stores: weakref.WeakValueDictionary[int, _Store] = weakref.WeakValueDictionary()
"""By process. The file goes with the last spool."""


class Spool:
    def __init__(self, chunks: Callable[[], _Stream], path: str) -> None:
        """`chunks` gives the bytes from their start. It is called again if it failed or had to be closed."""
        self._chunks = chunks
        self._path = path
        self._lock = threading.Lock()
        self._process: int | None = None

    def _start(self) -> None:
        """A forked child starts anew, since its parent goes on writing to the store."""
        try:
            self._store = _stores.get(os.getpid()) or _stores.setdefault(os.getpid(), _Store())
        except OSError as error:
            raise self._no_room(error) from None
        self._process, self._is_whole = os.getpid(), False
        self._position = self._kept = 0
        self._pages: list[int] = []
        weakref.finalize(self, self._store.free_pages.extend, self._pages)

    def measure(self) -> int:
        """Takes in all bytes, and gives their number."""
        self._take_in(None)
        return self._kept

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._take_in(offset + len(buffer))
        if self._kept < offset + len(buffer):
            message = f"is cut short: it ends after {self._kept:,} bytes"
            raise CorruptFileError(message, where=self._path, hint="Copy or download it again.")
        for position, part in self._parts(offset, buffer):
            self._store.read_into(position, part)

    def _take_in(self, stop: int | None) -> None:
        with self._lock:
            if self._process != os.getpid():
                self._start()
            if self._is_whole or (stop is not None and stop <= self._kept):
                return
            if (stream := self._store.resume(self)) is None:
                # A second stream runs to the end, so that no file is fetched over and over.
                stream, stop, self._position = self._chunks(), None if self._kept else stop, 0
            for chunk in stream:
                self._keep(chunk)
                if stop is not None and stop <= self._kept:
                    self._store.pause(self, stream)
                    return
            self._is_whole = True

    def _keep(self, chunk: bytes) -> None:
        while len(self._pages) * _PAGE_NBYTES < self._position + len(chunk):
            self._pages.append(self._store.new_page())
        try:
            for position, part in self._parts(self._position, memoryview(chunk)):
                self._store.write(position, part)
        except OSError as error:
            raise self._no_room(error) from None
        self._position += len(chunk)
        self._kept = max(self._kept, self._position)

    def _parts(self, offset: int, buffer: memoryview) -> Iterator[tuple[int, memoryview]]:
        """The buffer, cut where pages end, with each part's position in the store."""
        while buffer:
            page, start = divmod(offset, _PAGE_NBYTES)
            part, buffer = buffer[: _PAGE_NBYTES - start], buffer[_PAGE_NBYTES - start :]
            yield self._pages[page] * _PAGE_NBYTES + start, part
            offset += len(part)

    def _no_room(self, error: OSError) -> AccessError:
        message = f"can only be read in order, and a temporary copy cannot be kept: {error.strerror}"
        return AccessError(message, where=self._path, hint="Set TMPDIR to a folder with enough room.")
