"""A server's answer to a request for bytes, whose body is read only as far as it is wanted.

fsspec's own reads return the whole file, with no error, from a server that ignores `Range`. So requests go
through its sessions, but the status and the headers are judged here.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.errors import CorruptFileError, UnsupportedError
from ckptscope.limits import check_expansion
from ckptscope.sources.remote.failures import TransientError, connection_dropped, connection_error

_CHUNK_NBYTES = 1 << 20
_LEAST_PROGRESS = 1024
"""A connection that drops sooner counts as a failed try."""
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Version(NamedTuple):
    """What tells one state of a file from another, as far as the server says."""

    size: int | None
    etag: str | None
    modified: str | None


def on_loop(function: Callable[[], Awaitable[Any]]) -> Any:
    """Run a coroutine on fsspec's event loop, from any other thread."""
    from fsspec.asyn import get_loop, sync

    return sync(get_loop(), function)


@dataclass
class Response:
    where: str
    status: int
    headers: Mapping[str, str]
    """By lower-case name."""
    read_some: Callable[[int], Awaitable[bytes]]
    release: Callable[[], object]
    is_folder: bool = False
    """Whether the server redirected to the same name with a slash."""
    address: str = field(default="", repr=False)
    """After any redirects."""

    @property
    def encoding(self) -> str | None:
        encoding = self.headers.get("content-encoding", "").strip().lower()
        return None if encoding in ("", "identity", "aws-chunked", "utf-8", "binary") else encoding

    @property
    def span(self) -> range | None:
        """The positions that the body holds. None unless it is a range of the file as it is stored."""
        found = self._content_range
        return range(int(found[1]), int(found[2]) + 1) if found and not self.encoding else None

    @property
    def version(self) -> Version:
        found = self._content_range
        size = found[3] if found else self.headers.get("content-length", "") if self.status == 200 else ""
        etag = self.headers.get("etag")
        return Version(
            int(size) if size.isdecimal() and len(size) <= 20 and not self.encoding else None,
            etag and etag.removeprefix("W/").strip('"'),
            None if etag else self.headers.get("last-modified"),
        )

    @property
    def _content_range(self) -> re.Match[str] | None:
        stated = self.headers.get("content-range", "") if self.status == 206 else ""
        return re.fullmatch(r"bytes[ =]([0-9]{1,20})-([0-9]{1,20})/([0-9]{1,20})", stated.strip())

    @property
    def shows_its_end(self) -> bool:
        """If not, the body ends when the connection does, for whatever reason."""
        return bool(self.encoding) or not {"content-length", "transfer-encoding"}.isdisjoint(self.headers)

    def read_into(self, buffer: memoryview) -> int:
        """How many bytes came. If some did, a dropped connection is no error: the rest can be asked for."""
        done = 0

        async def receive() -> None:
            nonlocal done
            while done < len(buffer) and (chunk := await self.read_some(len(buffer) - done)):
                buffer[done : done + len(chunk)] = chunk
                done += len(chunk)

        try:
            self._receive(receive)
        except TransientError:
            if done < _LEAST_PROGRESS:
                raise
        if done < min(len(buffer), _LEAST_PROGRESS):
            raise connection_dropped(self.where)
        return done

    def body(self, most: int) -> bytes | None:
        """None if it has more bytes than that."""
        data = bytearray()
        for chunk in self.chunks():
            data += chunk
            if len(data) > most:
                return None
        return bytes(data)

    def chunks(self) -> Iterator[bytes]:
        """The whole body, with any content encoding undone."""
        if self.encoding is None:
            return self._raw_chunks()
        if self.encoding not in ("gzip", "x-gzip", "deflate"):
            message = f"the server sends it in the encoding {self.encoding!r}"
            raise UnsupportedError(message, where=self.where, hint="Download it first.")
        return self._decoded_chunks()

    def _raw_chunks(self) -> Iterator[bytes]:
        while chunk := self._receive(lambda: self.read_some(_CHUNK_NBYTES)):
            yield chunk

    def _decoded_chunks(self) -> Iterator[bytes]:
        state, received, output_nbytes = zlib.decompressobj(_GZIP_OR_ZLIB), 0, 0
        for data in self._raw_chunks():
            received += len(data)
            while data:
                state = zlib.decompressobj(_GZIP_OR_ZLIB) if state.eof else state
                try:
                    chunk = state.decompress(data, _CHUNK_NBYTES)
                except zlib.error:
                    message = f"is not in the encoding {self.encoding!r}, as the server claims"
                    raise CorruptFileError(message, where=self.where, hint="Download it first.") from None
                data, output_nbytes = state.unused_data or state.unconsumed_tail, output_nbytes + len(chunk)
                check_expansion(output_nbytes, received, where=self.where)
                yield chunk
        if not state.eof:
            raise connection_dropped(self.where)

    def _receive(self, function: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return on_loop(function)
        except Exception as error:  # noqa: BLE001  Each library has its own kinds for a broken body.
            raise connection_error(error, self.where) or connection_dropped(self.where) from None

    def close(self) -> None:
        from fsspec.asyn import get_loop

        get_loop().call_soon_threadsafe(self.release)
