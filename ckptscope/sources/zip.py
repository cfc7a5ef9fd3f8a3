"""A zip's members as sources. They read through the archive's source, which their user closes.

Layout: for each member a local header, its data and perhaps a descriptor; then a directory of them all.
"""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ckptscope.errors import AGAIN, ChecksumError, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_HEADER_NBYTES, MAX_ZIP_MEMBERS, check_limit
from ckptscope.sources.base import Source, Span
from ckptscope.sources.checksum import Checksum, Crc
from ckptscope.sources.inflate import InflatedSource
from ckptscope.sources.stream import SourceStream

MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
"""Magic, flags, method, CRC, stored size, size, and the lengths of the name and of the extra fields."""
_ENTRY, _DESCRIPTOR = b"PK\x01\x02", b"PK\x07\x08"
_ENCRYPTED, _HAS_DESCRIPTOR = 1, 8
_ZIP64_SIZES = b"\x01\x00\x10\x00"
_IN_ZIP64 = 0xFFFFFFFF
_SEARCH_NBYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class ZipMember:
    archive: Source
    name: str
    header_offset: int
    size: int
    stored_nbytes: int
    crc: int
    method: int
    flags: int

    @property
    def path(self) -> str:
        return f"{self.archive.path}/{self.name}"

    @property
    def checksum(self) -> Checksum | None:
        """Of all its bytes. Writers that skip the work, as PyTorch can, leave a zero."""
        return Checksum(Crc.ZIP, self.crc) if self.crc else None

    def open(self) -> Source:
        """Reads nothing yet. Reads of the result are not checked against `checksum`."""
        if self.flags & _ENCRYPTED or self.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            what = "encrypted" if self.flags & _ENCRYPTED else f"compressed by zip method {self.method}"
            raise UnsupportedError(f"is {what}", where=self.path, hint="Unpack the archive first.")
        is_stored = self.method == zipfile.ZIP_STORED
        if self.stored_nbytes > self.archive.size or (is_stored and self.size != self.stored_nbytes):
            raise CorruptFileError("the archive gives it an impossible size", where=self.path, hint=AGAIN)
        return _StoredBytes(self) if is_stored else InflatedSource(_StoredBytes(self), self.size)

    def read(self) -> bytes:
        """All of a member that is small enough to parse in memory, verified."""
        check_limit("its size", self.size, MAX_HEADER_NBYTES, where=self.path)
        data = Span(self.open(), 0, self.size).read()
        if self.crc and Crc.ZIP.of(data) != self.crc:
            raise ChecksumError("fails its checksum", where=self.path, hint=AGAIN)
        return data


class _StoredBytes(Source):
    """A member's data as it lies in the archive."""

    def __init__(self, member: ZipMember) -> None:
        self.path = member.path
        self.size = member.stored_nbytes
        self.is_remote = member.archive.is_remote
        self._member = member

    @cached_property
    def _start(self) -> int:
        """Only the local header tells, so it is left until needed: a listing need not visit each."""
        member = self._member
        header = member.archive.span(member.header_offset, _LOCAL_HEADER.size, member.name).read()
        magic, *_, name_nbytes, extra_nbytes = _LOCAL_HEADER.unpack(header)
        if magic != MAGIC:
            message = f"has no header at offset {member.header_offset:,}, where the archive places it"
            raise CorruptFileError(message, where=self.path, hint=AGAIN)
        start = member.header_offset + len(header) + name_nbytes + extra_nbytes
        return member.archive.span(start, self.size, member.name).offset

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._member.archive.read_into(self._start + offset, buffer)


class _DirectoryStream(SourceStream):
    """zipfile reads the directory in one piece, which is counted here before anything is made of it."""

    def __init__(self, archive: Source, most: int) -> None:
        super().__init__(archive)
        self._most = most

    def read(self, size: int = -1) -> bytes:
        check_limit("the size of its directory", size, MAX_HEADER_NBYTES, where=self.source.path)
        data = super().read(size)
        check_limit("the number of its members", data.count(_ENTRY), self._most, where=self.source.path)
        return data


def read_directory(archive: Source, most: int = MAX_ZIP_MEMBERS) -> dict[str, ZipMember]:
    """The files of a zip by name, in stored order."""
    return {member.name: member for member in list_members(archive, most)}


def list_members(archive: Source, most: int = MAX_ZIP_MEMBERS) -> list[ZipMember]:
    """The files in a zip's directory, also those that share a name."""
    try:
        with zipfile.ZipFile(_DirectoryStream(archive, most)) as file:
            entries = [entry for entry in file.infolist() if not entry.filename.endswith("/")]
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error):
        message = "is cut short or damaged: the directory that ends a zip file cannot be read"
        raise CorruptFileError(message, where=archive.path, hint=AGAIN) from None
    return [
        ZipMember(
            archive,
            e.filename,
            e.header_offset,
            e.file_size,
            e.compress_size,
            e.CRC,
            e.compress_type,
            e.flag_bits,
        )
        for e in entries
    ]


def walk_members(archive: Source, size_of: Callable[[str], int] = lambda name: 0) -> Iterator[ZipMember]:
    """The whole members of a zip that has lost its directory, by their local headers.

    Where sizes come after the data, that is searched for its end, from the least size that `size_of` gives.
    """
    offset = 0
    while offset + _LOCAL_HEADER.size <= archive.size:
        header = Span(archive, offset, _LOCAL_HEADER.size).read()
        magic, flags, method, crc, stored, size, name_nbytes, extra_nbytes = _LOCAL_HEADER.unpack(header)
        start = offset + len(header) + name_nbytes + extra_nbytes
        if magic != MAGIC or start > archive.size:
            return
        rest = Span(archive, offset + len(header), name_nbytes + extra_nbytes).read()
        name, extra = rest[:name_nbytes].decode(errors="replace"), rest[name_nbytes:]
        if size == _IN_ZIP64 and extra.startswith(_ZIP64_SIZES) and len(extra) >= 20:
            size, stored = struct.unpack_from("<QQ", extra, len(_ZIP64_SIZES))
        end = start + stored
        if flags & _HAS_DESCRIPTOR:
            found = _find_descriptor(archive, start, size_of(name) if method == zipfile.ZIP_STORED else 0)
            if found is None:
                return
            crc, stored, size, end = found
        if end > archive.size:
            return
        yield ZipMember(archive, name, offset, size, stored, crc, method, flags)
        offset = end


def _find_descriptor(archive: Source, start: int, min_nbytes: int) -> tuple[int, int, int, int] | None:
    """The CRC, stored size and size that follow the data at `start`, and where the next member begins."""
    base, step = start + min_nbytes, 256
    while base < archive.size:
        data = Span(archive, base, min(step + 32, archive.size - base)).read()
        at = -1
        while 0 <= (at := data.find(_DESCRIPTOR, at + 1)) < step:
            for layout in ("<4xIII", "<4xIQQ"):
                end = at + struct.calcsize(layout)
                if end <= len(data) and b"PK".startswith(data[end : end + 2]):
                    crc, stored, size = struct.unpack_from(layout, data, at)
                    if stored == base + at - start:
                        return crc, stored, size, base + end
        base, step = base + step, min(step * 8, _SEARCH_NBYTES)
    return None
