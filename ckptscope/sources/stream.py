"""A source as a file object, for libraries that want one."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from ckptscope.sources.base import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class SourceStream(io.RawIOBase):
    """Seekable, read-only and unbuffered. It is for one thread, and closing it leaves the source open."""

    def __init__(self, source: Source, position: int = 0) -> None:
        self.source = source
        self._position = position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.source.size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        """Allocates no more than the file has left, whatever size a damaged file led the caller to ask."""
        left = max(self.source.size - self._position, 0)
        buffer = bytearray(left if size < 0 else min(size, left))
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer).cast("B")[: max(self.source.size - self._position, 0)]
        if view:
            self.source.read_into(self._position, view)
        self._position += len(view)
        return len(view)
