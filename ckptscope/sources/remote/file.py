"""A remote file, read by ranges where its server honours them, and else downloaded once."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

from ckptscope.errors import AccessError, FileChangedError, NotFoundError
from ckptscope.sources.base import Source
from ckptscope.sources.remote.blocks import BLOCK_NBYTES, BlockReader
from ckptscope.sources.remote.failures import connection_dropped, with_retries
from ckptscope.sources.remote.response import Response, Version
from ckptscope.sources.remote.services import SERVICES
from ckptscope.sources.remote.url import Url
from ckptscope.sources.sharing import shared_when_unpickled
from ckptscope.sources.spool import Spool

_MAX_REQUEST_NBYTES = 64 << 20


class _CacheKey(NamedTuple):
    """One state of one file. Everything that is cached is cached under it."""

    url: Url
    version: Version
    nonce: bytes
    """Without an ETag, nothing shows that two openings saw the same bytes."""


class RemoteSource(Source):
    is_remote = True

    def __init__(self, key: _CacheKey, size: int | None, has_ranges: bool) -> None:
        self.path = str(key.url)
        self._key = key
        self._has_ranges = has_ranges
        self._spool = Spool(self._download, self.path)
        self.size = with_retries(self._spool.measure) if size is None else size
        self._blocks = BlockReader(key, self.size, self._fetch_into)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._blocks.read_into(offset, buffer)

    def _fetch_into(self, offset: int, buffer: memoryview) -> None:
        done = 0

        def attempt() -> int:
            return self._fetch_some(offset + done, buffer[done : done + _MAX_REQUEST_NBYTES])

        while done < len(buffer):
            done += with_retries(attempt)

    def _fetch_some(self, offset: int, buffer: memoryview) -> int:
        if self._has_ranges:
            with closing(self._get(range(offset, offset + len(buffer)))) as response:
                if (span := response.span) and span.start == offset:  # A server may give less than was asked.
                    return response.read_into(buffer[: len(span)])
            self._has_ranges = False
        self._spool.read_into(offset, buffer)
        return len(buffer)

    def _download(self) -> Generator[bytes, None, None]:
        with closing(self._get(None)) as response:
            if response.status != 200:
                message = "the server answers with other bytes than those asked for"
                raise AccessError(message, where=self.path, hint="Download the file first.")
            nbytes = 0
            for chunk in response.chunks():
                nbytes += len(chunk)
                yield chunk
            if nbytes < (self._key.version.size or 0):
                raise connection_dropped(self.path)
            self.may_be_dropped = self._key.version.size is None and not response.shows_its_end

    def _get(self, wanted: range | None) -> Response:
        url, version, _ = self._key
        response = SERVICES[url.scheme].get(url, wanted)
        if response.status not in (200, 206) or any(
            None not in pair and pair[0] != pair[1] for pair in zip(version, response.version, strict=True)
        ):
            response.close()
            message = "the file changed on the server after it was opened"
            raise FileChangedError(message, where=self.path, hint="Open it again.")
        return response

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_when_unpickled(RemoteSource, self._key, self.size, self._has_ranges)


def open_remote(url: Url) -> RemoteSource:
    """One request tells whether the file is there, its size and version, and its first bytes."""
    return with_retries(lambda: _probe(url))


def _probe(url: Url) -> RemoteSource:
    with closing(SERVICES[url.scheme].get(url, range(BLOCK_NBYTES))) as response:
        if response.is_folder:
            raise NotFoundError("is a folder", where=str(url), hint="Name a model file in it.")
        version, span = response.version, response.span
        size = version.size if response.status in (200, 206) else 0
        head = bytearray(min(size or 0, BLOCK_NBYTES))
        has_head = response.status == 200 or (span is not None and span.start == 0 and len(span) >= len(head))
        has_head = has_head and response.read_into(memoryview(head)) == len(head)
    key = _CacheKey(url, version, b"" if version.etag else os.urandom(16))
    source = RemoteSource(key, size, has_ranges=span is not None)
    if has_head:
        source._blocks.keep(0, head)
    return source
