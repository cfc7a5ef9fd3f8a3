"""Bytes that only come in order, kept in a nameless temporary file so that they are fetched once."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Callable, Generator

from ckptscope.errors import AccessError, CorruptFileError


class Spool:
    def __init__(self, chunks: Callable[[], Generator[bytes, None, None]], path: str) -> None:
        """`chunks` gives the bytes from their start. It is called again only after it has failed."""
        self._chunks = chunks
        self._path = path
        self._stream: Generator[bytes, None, None] | None = None
        self._position = self._kept = 0
        self._lock = threading.Lock()
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise self._no_room(error) from None
        weakref.finalize(self, self._file.close)

    def measure(self) -> int:
        """Takes in all bytes, and gives their number."""
        with self._lock:
            while self._advance():
                pass
            return self._kept

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock:
            while self._kept < offset + len(buffer):
                if not self._advance():
                    message = f"is cut short: it ends after {self._kept:,} bytes"
                    raise CorruptFileError(message, where=self._path, hint="Copy or download it again.")
            self._file.seek(offset)
            self._file.readinto(buffer)

    def _advance(self) -> bool:
        stream, self._stream = self._stream, None
        if stream is None:
            stream, self._position = self._chunks(), 0
        chunk = next(stream, None)
        if chunk is not None:
            try:
                self._file.seek(self._position)
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:
                raise self._no_room(error) from None
            self._position += len(chunk)
            self._kept = max(self._kept, self._position)
        self._stream = stream
        return chunk is not None

    def _no_room(self, error: OSError) -> AccessError:
        message = f"can only be read in order, and a temporary copy cannot be kept: {error.strerror}"
        return AccessError(message, where=self._path, hint="Set TMPDIR to a folder with enough room.")
