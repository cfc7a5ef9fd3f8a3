"""The files in an archive. A name that leads out of it, and a link that does, are left out."""

from __future__ import annotations

import posixpath
import re
import tarfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ckptscope.errors import ChecksumError, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_ARCHIVE_MEMBERS, check_expansion, check_limit
from ckptscope.sources.archives.compressed import AGAIN, EndOfStreamError, GzipSource, SpooledSource
from ckptscope.sources.base import Source, Span
from ckptscope.sources.checksum import Crc
from ckptscope.sources.sharing import shared_when_unpickled
from ckptscope.sources.stream import SourceStream
from ckptscope.sources.zip import ZipMember, read_directory

Members = dict[str, Callable[[], Span]]
"""For each file's path, what gives its bytes."""

_MAX_LINK_HOPS = 8
_MAX_TAR_HEADER_NBYTES = 1 << 20
_VERIFIED_LOCAL_NBYTES, _VERIFIED_REMOTE_NBYTES = 256 << 20, 256 << 10
"""A zip's checksum covers a whole member, and a listing should not wait for more than this."""


def read_members(source: Source, kind: str, name: str) -> Members:
    """A compressed file that holds no tar has one member, named as the file is, less its suffix."""
    if kind == "zip":
        return _zip_members(source)
    content = (
        GzipSource(source) if kind == "gzip" else source if kind == "tar" else SpooledSource(source, kind)
    )
    members = _tar_members(content) if _is_tar(content) else None
    if isinstance(content, GzipSource):
        content.measure()
    if members is None:
        return {posixpath.splitext(name)[0]: partial(Span, content, 0, content.size)}
    return members


def _safe_path(name: str) -> str | None:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    is_outside = ".." in parts or re.match(r"[/\\]|[A-Za-z]:", name) is not None
    is_macos_metadata = any(part == "__MACOSX" or part.startswith("._") for part in parts)
    return None if is_outside or is_macos_metadata else "/".join(parts) or None


def _zip_members(source: Source) -> Members:
    directory = read_directory(source, MAX_ARCHIVE_MEMBERS)
    return {
        path: partial(_zip_bytes, _ZipFile(member))
        for name, member in directory.items()
        if not name.endswith("\\") and (path := _safe_path(name))
    }


def _zip_bytes(file: _ZipFile) -> Span:
    file.member.open()  # Refuses an impossible size before anyone makes a buffer of it.
    return Span(file, 0, file.size)


class _ZipFile(Source):
    """A member that is verified before its first read, unless it is large."""

    def __init__(self, member: ZipMember) -> None:
        self.path, self.size, self.is_remote = member.path, member.size, member.archive.is_remote
        self.member = member
        self._content: Source | None = None

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._content = self._content or self._verified()
        self._content.read_into(offset, buffer)

    def _verified(self) -> Source:
        check_expansion(self.size, self.member.stored_nbytes, where=self.path)
        content = self.member.open()
        is_small = self.size <= (_VERIFIED_REMOTE_NBYTES if self.is_remote else _VERIFIED_LOCAL_NBYTES)
        if self.member.crc and is_small and Crc.ZIP.of_span(Span(content, 0, self.size)) != self.member.crc:
            raise ChecksumError("fails the archive's checksum", where=self.path, hint=AGAIN)
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_when_unpickled(_ZipFile, self.member)


def _is_tar(content: Source) -> bool:
    with suppress(EndOfStreamError):
        return content.size >= tarfile.BLOCKSIZE and Span(content, 257, 5).read() == b"ustar"
    return False


class _HeaderStream(SourceStream):
    def read(self, size: int = -1) -> bytes:
        """tarfile reads a long name or an extended header whole, at whatever size it claims."""
        check_limit("the size of a header", size, _MAX_TAR_HEADER_NBYTES, where=self.source.path)
        return super().read(size)


def _tar_members(content: Source) -> Members:
    members: Members = {}
    links: dict[str, str] = {}
    for entry in _tar_entries(content):
        if (path := _safe_path(entry.name)) is None:
            continue
        members.pop(path, None)  # Of two entries with one name, the later counts.
        links.pop(path, None)
        if entry.issym():
            links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.linkname))
        elif entry.islnk() and (linked := members.get(_safe_path(entry.linkname) or "")):
            members[path] = linked
        elif entry.issparse():
            members[path] = partial(_refuse_sparse, f"{content.path}/{path}")
        elif entry.isreg():
            members[path] = partial(content.span, entry.offset_data, entry.size, path)
    for _ in range(_MAX_LINK_HOPS):
        members |= {path: members[target] for path, target in links.items() if target in members}
    return members


def _tar_entries(content: Source) -> list[tarfile.TarInfo]:
    entries: list[tarfile.TarInfo] = []
    with suppress(tarfile.TarError, ValueError, IndexError, OSError, RecursionError, EndOfStreamError):
        archive = tarfile.TarFile(fileobj=_HeaderStream(content))
        while (entry := archive.next()) is not None and entry.size >= 0:
            entries.append(entry)
            check_limit("the number of its members", len(entries), MAX_ARCHIVE_MEMBERS, where=content.path)
        # tarfile stops at a cut or damaged header as quietly as at the block of zeros that ends an archive.
        end = archive.offset
        has_block = entry is None and 0 <= end <= content.size - tarfile.BLOCKSIZE
        if has_block and not any(Span(content, end, tarfile.BLOCKSIZE).read()):
            return entries
    place = f"in or after {entries[-1].name!r}" if entries else "at its start"
    message = f"is cut short or damaged: this tar archive breaks off {place}"
    raise CorruptFileError(message, where=content.path, hint=AGAIN)


def _refuse_sparse(where: str) -> Span:
    raise UnsupportedError("is stored as a sparse file", where=where, hint="Unpack the archive first.")
