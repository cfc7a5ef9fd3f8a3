"""Files on this machine, read by position: a mapped file that shrinks would kill the process."""

from __future__ import annotations

import os
import stat
import threading
from dataclasses import dataclass
from io import FileIO
from typing import Any

from ckptscope.errors import AccessError, CkptscopeError, FileChangedError, NotFoundError, UsageError
from ckptscope.sources.base import Location, Source

_HAS_PREADV = hasattr(os, "preadv")
_PART_NBYTES = 16 << 20
_MAX_THREADS = 4


class FileSource(Source):
    def __init__(self, path: str) -> None:
        self.path = path
        self._absolute = os.path.abspath(path)
        self._lock = threading.Lock()
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would wait for ever.
                raise AccessError(
                    "is not a regular file", where=path, hint="Name a model file or its folder."
                )
            self._file = FileIO(path)
        except (OSError, ValueError) as error:
            raise _describe(error, path) from error
        self._version = self._current_version()
        self.size = self._version[0]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if self._file.closed:
            raise UsageError("the model is closed", where=self.path, hint="Open it again.")
        try:
            fill = self._fill_in_parts if _HAS_PREADV and len(buffer) > 2 * _PART_NBYTES else self._fill
            # Checked after the read, so that a write during it is noticed too.
            changed = not fill(offset, buffer) or self._current_version() != self._version
        except (OSError, ValueError) as error:
            raise _describe(error, self.path) from error
        if changed:
            raise _changed(self.path)

    def _fill(self, offset: int, buffer: memoryview) -> bool:
        """Whether the file had all the bytes."""
        done = 0
        while done < len(buffer) and (count := self._read_some(offset + done, buffer[done:])):
            done += count
        return done == len(buffer)

    def _fill_in_parts(self, offset: int, buffer: memoryview) -> bool:
        """A large buffer is new memory, and faulting it in takes most of the time; threads share that."""
        from concurrent.futures import ThreadPoolExecutor

        starts = range(0, len(buffer), _PART_NBYTES)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
            return all(pool.map(lambda at: self._fill(offset + at, buffer[at : at + _PART_NBYTES]), starts))

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if _HAS_PREADV:
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def close(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReopenedFile, (self._absolute, self._version)


class _ReopenedFile(Source):
    """A file that another process opened. It opens on first read, where an error can be reported."""

    def __init__(self, path: str, version: tuple[int, int]) -> None:
        self.path = path
        self.size = version[0]
        self._version = version
        self._file: FileSource | None = None

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if self._file is None:
            file = FileSource(self.path)
            if file._version != self._version:
                raise _changed(self.path)
            self._file = file
        self._file.read_into(offset, buffer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReopenedFile, (self.path, self._version)


@dataclass(frozen=True)
class LocalPath(Location):
    path: str

    @classmethod
    def from_user(cls, typed: str) -> LocalPath:
        path = os.path.expanduser(typed) if typed.startswith("~") and not os.path.exists(typed) else typed
        bare = path.rstrip(os.sep + (os.altsep or "")).removesuffix("/.")
        return cls(bare or path or os.curdir)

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


def _changed(path: str) -> FileChangedError:
    return FileChangedError("the file changed on disk after it was opened", where=path, hint="Open it again.")


def _describe(error: Exception, path: str) -> CkptscopeError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError("no such file", where=path, hint="Check the path.")
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return AccessError(f"cannot be read: {reason}", where=path, hint="Check its permissions and its disk.")
