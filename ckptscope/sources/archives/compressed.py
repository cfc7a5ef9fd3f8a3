"""What a gzip, bzip2 or xz file holds, read by position."""

from __future__ import annotations

import zlib
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from ckptscope.errors import CorruptFileError
from ckptscope.limits import check_expansion
from ckptscope.sources.base import Source
from ckptscope.sources.inflate import MAX_RATIO, Cursor, InflatedSource
from ckptscope.sources.sharing import shared_when_unpickled
from ckptscope.sources.spool import Spool
from ckptscope.sources.stream import SourceStream

AGAIN = "Copy or download the archive again."
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_NBYTES = 1 << 20


class EndOfStreamError(CorruptFileError):
    """A sound gzip file has no more bytes."""


class GzipSource(InflatedSource):
    """Only reading to the end tells the size. Until `measure` has, `size` is an upper bound."""

    window_bits = 16 + zlib.MAX_WBITS

    def __init__(self, compressed: Source, size: int | None = None) -> None:
        super().__init__(compressed, size or 0)
        self.size = (compressed.size + 1) * MAX_RATIO if size is None else size

    def measure(self) -> None:
        """Go on to the end, where zlib verifies the checksum."""
        cursor = self._take_cursor(self.size)
        with suppress(EndOfStreamError):
            while True:
                self._inflate(cursor, _CHUNK_NBYTES)
        self.size = cursor.position

    def _inflate(self, cursor: Cursor, max_nbytes: int) -> bytes:
        if cursor.state.eof:  # Another stream may follow, as `cat a.gz b.gz` and bgzip write.
            end = cursor.fetched - len(cursor.state.unused_data)
            following = self._deflated.span(end, min(2, self._deflated.size - end), "data").read()
            if following != _GZIP_MAGIC:
                message = f"is cut short: what was compressed ends after {cursor.position:,} bytes"
                raise EndOfStreamError(message, where=self.path, hint=AGAIN)
            cursor.state, cursor.fetched = zlib.decompressobj(self.window_bits), end
        check_expansion(cursor.position, self._deflated.size, where=self.path)
        return super()._inflate(cursor, max_nbytes)

    def _check_end(self, cursor: Cursor) -> None:
        if not cursor.state.eof:
            raise _cut_short(self._deflated, "gzip")


class SpooledSource(Source):
    """bzip2 and xz cannot resume in the middle, so they are decompressed once, to a temporary file."""

    def __init__(self, compressed: Source, kind: str, size: int | None = None) -> None:
        self.path = compressed.path
        self._compressed, self._kind = compressed, kind
        self._spool = Spool(self._chunks, self.path)
        self.size = self._spool.measure() if size is None else size

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._spool.read_into(offset, buffer)

    def _chunks(self) -> Generator[bytes, None, None]:
        import bz2
        import lzma

        stream, output_nbytes = SourceStream(self._compressed), 0
        try:
            with bz2.BZ2File(stream) if self._kind == "bzip2" else lzma.LZMAFile(stream) as file:  # type: ignore[arg-type]
                while chunk := file.read(_CHUNK_NBYTES):
                    check_expansion(
                        output_nbytes := output_nbytes + len(chunk), self._compressed.size, where=self.path
                    )
                    yield chunk
        except EOFError:
            raise _cut_short(self._compressed, self._kind) from None
        except (OSError, lzma.LZMAError) as error:
            raise CorruptFileError(f"cannot be decompressed: {error}", where=self.path, hint=AGAIN) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_when_unpickled(SpooledSource, self._compressed, self._kind, self.size)


def _cut_short(source: Source, kind: str) -> CorruptFileError:
    message = f"is cut short: this {kind} archive breaks off after {source.size:,} bytes"
    return CorruptFileError(message, where=source.path, hint=AGAIN)
