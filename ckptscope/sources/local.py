"""Files on this machine, read by position: a mapped file that shrinks would kill the process."""

from __future__ import annotations

import os
import stat
import threading
from dataclasses import dataclass
from io import FileIO
from typing import Any
from weakref import WeakValueDictionary

from ckptscope.errors import AccessError, CkptscopeError, FileChangedError, NotFoundError, UsageError
from ckptscope.sources.base import Location, Source

_HAS_PREADV = hasattr(os, "preadv")
_PART_NBYTES = 16 << 20
_MAX_THREADS = 4
_MAX_OPEN_FILES = 1024


class _File(FileIO):
    """It closes once no source and no read holds it."""

    def __del__(self) -> None:
        self.close()


class _OpenFiles:
    """Keeps a quarter of the process's limit open. A source that lost its file opens it again."""

    def __init__(self) -> None:
        self._sources: WeakValueDictionary[int, FileSource] = WeakValueDictionary()
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            release = self._lock.release
            os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def add(self, source: FileSource) -> None:
        allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        most = min(allowed // 4, _MAX_OPEN_FILES) if allowed > 0 else _MAX_OPEN_FILES
        with self._lock:
            while len(self._sources) >= most and (oldest := next(self._sources.values(), None)):
                self._sources.pop(id(oldest))._file = None
            self._sources[id(source)] = source


_open_files = _OpenFiles()


class FileSource(Source):
    def __init__(self, path: str, version: tuple[int, int] | None = None) -> None:
        """Given the `version` that another process saw, it opens on first read, which can report an error."""
        self.path = path
        self._absolute = os.path.abspath(path)
        self._lock = threading.Lock()
        self._file: _File | None = None
        self._is_closed = False
        self._inode: int | None = None
        self._version = version or _version_of(self._open())
        self.size = self._version[0]

    def _open(self) -> _File:
        try:
            if not stat.S_ISREG(os.stat(self._absolute).st_mode):  # Opening a pipe would wait for ever.
                hint = "Name a file, not a folder, a pipe or a device."
                raise AccessError("is not a regular file", where=self.path, hint=hint)
            file = _File(self._absolute)
            inode = os.fstat(file.fileno()).st_ino
        except (OSError, ValueError) as error:
            raise _describe(error, self.path) from error
        if self._inode not in (None, inode):
            raise _changed(self.path)
        self._file, self._inode = file, inode
        _open_files.add(self)
        return file

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if self._is_closed:
            raise UsageError("the model is closed", where=self.path, hint="Open it again.")
        file = self._file or self._open()
        try:
            fill = self._fill_in_parts if _HAS_PREADV and len(buffer) > 2 * _PART_NBYTES else self._fill
            # Checked after the read, so that a write during it is noticed too.
            changed = not fill(file, offset, buffer) or _version_of(file) != self._version
        except (OSError, ValueError) as error:
            raise _describe(error, self.path) from error
        if changed:
            raise _changed(self.path)

    def _fill(self, file: FileIO, offset: int, buffer: memoryview) -> bool:
        """Whether the file had all the bytes."""
        done = 0
        while done < len(buffer) and (count := self._read_some(file, offset + done, buffer[done:])):
            done += count
        return done == len(buffer)

    def _fill_in_parts(self, file: FileIO, offset: int, buffer: memoryview) -> bool:
        """A large buffer is new memory, and faulting it in takes most of the time; threads share that."""
        from concurrent.futures import ThreadPoolExecutor

        starts = range(0, len(buffer), _PART_NBYTES)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
            return all(
                pool.map(lambda at: self._fill(file, offset + at, buffer[at : at + _PART_NBYTES]), starts)
            )

    def _read_some(self, file: FileIO, offset: int, buffer: memoryview) -> int:
        if _HAS_PREADV:
            return os.preadv(file.fileno(), [buffer], offset)
        with self._lock:
            file.seek(offset)
            return file.readinto(buffer) or 0

    def close(self) -> None:
        self._is_closed, self._file = True, None

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSource, (self._absolute, self._version)


def _version_of(file: FileIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class LocalPath(Location):
    path: str

    @classmethod
    def from_user(cls, typed: str) -> LocalPath:
        path = os.path.expanduser(typed) if typed.startswith("~") and not os.path.exists(typed) else typed
        return cls(without_last_slash(path))

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return os.path.basename(self._without_dots())

    @property
    def parent(self) -> LocalPath:
        return LocalPath(os.path.dirname(self._without_dots()) or os.curdir)

    def _without_dots(self) -> str:
        dots = os.path.basename(self.path) in (os.curdir, os.pardir)
        return os.path.abspath(self.path) if dots else self.path

    def __truediv__(self, name: str) -> LocalPath:
        return LocalPath(name if self.path == os.curdir else os.path.join(self.path, name))

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def is_dir(self) -> bool:
        return os.path.isdir(self.path)

    def children(self) -> list[Location] | None:
        try:
            return [self / name for name in sorted(os.listdir(self.path))]
        except (OSError, ValueError):
            return None

    def open(self) -> FileSource:
        return FileSource(self.path)

    def real(self) -> LocalPath:
        return LocalPath(os.path.realpath(self.path))


def without_last_slash(path: str, rules: Any = os.path) -> str:
    """A root keeps it: on Windows, `E:` is that drive's current folder."""
    drive, rest = rules.splitdrive(path)
    return (
        str(drive + (rest.rstrip(rules.sep + (rules.altsep or "")).removesuffix("/.") or rest)) or os.curdir
    )


def _changed(path: str) -> FileChangedError:
    return FileChangedError("the file changed on disk after it was opened", where=path, hint="Open it again.")


def _describe(error: Exception, path: str) -> CkptscopeError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError("no such file", where=path, hint="Check the path.")
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return AccessError(f"cannot be read: {reason}", where=path, hint="Check its permissions and its disk.")
