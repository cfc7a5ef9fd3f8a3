"""Bytes that are already in memory."""

from ckptscope.sources.base import Source


class MemorySource(Source):
    def __init__(self, data: bytes, path: str = "<memory>") -> None:
        self.path = path
        self.size = len(data)
        self._data = data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = memoryview(self._data)[offset : offset + len(buffer)]
