"""A file or folder inside an archive, which is never unpacked."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from ckptscope.errors import NotFoundError
from ckptscope.limits import MAX_NESTING
from ckptscope.sources.archives.members import read_members
from ckptscope.sources.base import Location, Source, Span

_open_archives: WeakValueDictionary[bytes, _Archive] = WeakValueDictionary()
"""By the pickle of their source, which names a file and its version. A listing may cost a whole pass."""


class _Archive:
    def __init__(self, source: Source, kind: str, name: str) -> None:
        members = read_members(source, kind, name)
        self.members = {path: member for path, member in members.items() if path.count("/") < MAX_NESTING}
        self.folders: dict[str, set[str]] = {"": set()}
        for path in self.members:
            while path:
                path, _, entry = path.rpartition("/")
                self.folders.setdefault(path, set()).add(entry)


class _MemberSource(Source):
    """The archive's own file is closed once nothing refers to it."""

    def __init__(self, path: str, span: Span, archive: _Archive | None = None) -> None:
        self.path, self.size, self.is_remote = path, span.nbytes, span.source.is_remote
        self._span = span
        self._archive = archive

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._span.source.read_into(self._span.offset + offset, buffer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _MemberSource, (self.path, self._span)


@dataclass(frozen=True)
class ArchivePath(Location):
    file: Location
    """The archive itself."""
    inner: str
    _archive: _Archive | None = field(compare=False, repr=False)
    """None in another process, which gets sources to read, and a location only to name it."""

    @classmethod
    def root(cls, file: Location, source: Source, kind: str) -> ArchivePath:
        key = pickle.dumps((source, source.path))
        archive = _open_archives.get(key) or _Archive(source, kind, file.name)
        _open_archives[key] = archive
        return cls(file, "", archive)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArchivePath, (self.file, self.inner, None)

    def __str__(self) -> str:
        return str(self.file / self.inner if self.inner else self.file)

    @property
    def is_remote(self) -> bool:
        return self.file.is_remote

    @property
    def name(self) -> str:
        return self.inner.rpartition("/")[2] or self.file.name

    @property
    def parent(self) -> Location:
        if not self.inner:
            return self.file.parent
        return ArchivePath(self.file, self.inner.rpartition("/")[0], self._archive)

    def __truediv__(self, name: str) -> ArchivePath:
        return ArchivePath(self.file, f"{self.inner}/{name}" if self.inner else name, self._archive)

    def is_file(self) -> bool:
        return self._archive is not None and self.inner in self._archive.members

    def is_dir(self) -> bool:
        return self._archive is not None and self.inner in self._archive.folders

    def children(self) -> list[Location] | None:
        if self._archive is None or not self.is_dir():
            return None
        return [self / name for name in sorted(self._archive.folders[self.inner])]

    def open(self) -> Source:
        if self._archive is None or not self.is_file():
            raise NotFoundError("no such file in the archive", where=str(self), hint="Check the path.")
        return _MemberSource(str(self), self._archive.members[self.inner](), self._archive)
