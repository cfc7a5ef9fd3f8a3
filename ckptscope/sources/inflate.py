"""Deflated bytes, read by position.

A deflate stream only decodes forwards. A read resumes from where an earlier one stopped, or else from
the nearest of the copies of zlib's state (40 KB each) that were kept on the way.
"""

from __future__ import annotations

import threading
import zlib
from dataclasses import dataclass, replace
from typing import Any

from ckptscope.errors import CorruptFileError
from ckptscope.sources.base import Source
from ckptscope.sources.sharing import shared_when_unpickled

MAX_RATIO = 1032
"""The most bytes that one deflated byte can stand for."""
_INPUT_NBYTES = 1 << 16
_OUTPUT_NBYTES = 1 << 20
_MIN_CHECKPOINT_GAP = 4 << 20
_MAX_CHECKPOINTS = 512
_MAX_CURSORS = 16
_HINT = "The file is damaged; copy or download it again."


@dataclass(slots=True)
class Cursor:
    state: zlib._Decompress
    position: int = 0
    """In the inflated bytes."""
    fetched: int = 0
    """In the deflated bytes."""

    def copy(self) -> Cursor:
        return replace(self, state=self.state.copy())


class InflatedSource(Source):
    """The `size` bytes that the raw deflate stream `deflated` stands for."""

    window_bits = -zlib.MAX_WBITS

    def __init__(self, deflated: Source, size: int) -> None:
        self.path = deflated.path
        self.size = size
        self.is_remote = deflated.is_remote
        if size > (deflated.size + 1) * MAX_RATIO:
            message = f"claims {size:,} bytes, which {deflated.size:,} compressed bytes cannot hold"
            raise CorruptFileError(message, where=self.path, hint=_HINT)
        self._deflated = deflated
        self._gap = _MIN_CHECKPOINT_GAP
        self._checkpoints: dict[int, Cursor] = {}
        self._cursors: list[Cursor] = []
        self._lock = threading.Lock()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        cursor = self._take_cursor(offset)
        while cursor.position < offset:
            self._inflate(cursor, offset - cursor.position)
        done = 0
        while done < len(buffer):
            data = self._inflate(cursor, len(buffer) - done)
            buffer[done : done + len(data)] = data
            done += len(data)
        # Reading a short start again costs less than keeping a state for each of many members.
        if _INPUT_NBYTES < cursor.position < self.size:
            with self._lock:
                self._cursors = [*self._cursors[1 - _MAX_CURSORS :], cursor]

    def _take_cursor(self, offset: int) -> Cursor:
        with self._lock:
            before = [c for c in (*self._cursors, *self._checkpoints.values()) if c.position <= offset]
            if not before:
                return Cursor(zlib.decompressobj(self.window_bits))
            nearest = max(before, key=lambda cursor: cursor.position)
            if nearest not in self._cursors:
                return nearest.copy()
            self._cursors.remove(nearest)
            return nearest

    def _inflate(self, cursor: Cursor, max_nbytes: int) -> bytes:
        pending = cursor.state.unconsumed_tail
        if not pending:
            nbytes = min(_INPUT_NBYTES, self._deflated.size - cursor.fetched)
            pending = self._deflated.span(cursor.fetched, nbytes, "compressed data").read()
            cursor.fetched += nbytes
        try:
            data = cursor.state.decompress(pending, min(max_nbytes, _OUTPUT_NBYTES))
        except zlib.error as error:
            raise CorruptFileError(f"cannot be decompressed: {error}", where=self.path, hint=_HINT) from None
        if not data and (cursor.state.eof or not pending):
            self._check_end(cursor)
        cursor.position += len(data)
        if (number := cursor.position // self._gap) and number not in self._checkpoints:
            self._keep(cursor)
        return data

    def _check_end(self, cursor: Cursor) -> None:
        """Called when more bytes are wanted, and the stream or its input has ended."""
        message = f"its compressed data ends after {cursor.position:,} of {self.size:,} bytes"
        raise CorruptFileError(message, where=self.path, hint=_HINT)

    def _keep(self, cursor: Cursor) -> None:
        """When there are too many copies, every other one goes."""
        with self._lock:
            self._checkpoints[cursor.position // self._gap] = cursor.copy()
            if len(self._checkpoints) > _MAX_CHECKPOINTS:
                self._gap *= 2
                self._checkpoints = {c.position // self._gap: c for c in reversed(self._checkpoints.values())}

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_when_unpickled(type(self), self._deflated, self.size)
