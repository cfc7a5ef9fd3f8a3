"""The interfaces through which all bytes are found and read."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar

from ckptscope.errors import AccessError, CkptscopeError, CorruptFileError

_T = TypeVar("_T")
_R = TypeVar("_R")

HEAD_NBYTES = 4096
_REQUESTS_AT_ONCE = 8
_NOT_A_RELATIVE_PATH = re.compile(r"^[/\\]|(^|[/\\])[A-Za-z]:|[\0\ud800-\udc7f\udd00-\udfff]")
"""A root, a drive (with which Windows starts a path afresh), or a character that no file's name has."""


class Source(ABC):
    """An open file. Reads are safe from any thread, and a pickled source opens its file again."""

    path: str
    """Where the bytes are, as shown to users."""
    size: int
    is_remote = False
    may_be_dropped = False
    """Whether it is a download of no stated length, whose end may be only that of its connection."""

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill all of `buffer`, a flat view of bytes, or raise a `CkptscopeError`."""

    def close(self) -> None:  # noqa: B027
        """Release the file, if one is held."""

    @cached_property
    def head(self) -> bytes:
        """The first bytes, by which a format is recognized."""
        return self.span(0, min(self.size, HEAD_NBYTES), "start").read()

    def span(self, offset: int, nbytes: int, what: str) -> Span:
        """A range of this file, checked against its size. `what` names the range in errors."""
        if not 0 <= offset <= offset + nbytes <= self.size:
            raise CorruptFileError(
                f"expected {nbytes:,} bytes at offset {offset:,}, found a file of {self.size:,} bytes",
                where=f"{self.path}, {what}",
                hint="The file may be cut short; copy or download it again.",
            )
        return Span(self, offset, nbytes)


class MemorySource(Source):
    """Bytes that are already in memory."""

    def __init__(self, data: bytes, path: str = "<memory>") -> None:
        self.path = path
        self.size = len(data)
        self._data = data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = memoryview(self._data)[offset : offset + len(buffer)]


class Span(NamedTuple):
    """A range of bytes that is known to lie inside its source."""

    source: Source
    offset: int
    nbytes: int

    def read(self) -> bytes:
        buffer = bytearray(self.nbytes)
        self.source.read_into(self.offset, memoryview(buffer))
        return bytes(buffer)


class Window(Source):
    """A file inside another."""

    def __init__(self, span: Span) -> None:
        self.path, self.size, self.is_remote = span.source.path, span.nbytes, span.source.is_remote
        self._span = span

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._span.source.read_into(self._span.offset + offset, buffer)


class Location(ABC):
    """A file or folder, which may not exist. `str()` gives the form shown to users."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The last part of the path."""

    @property
    @abstractmethod
    def parent(self) -> Location:
        """The folder that holds this, with no link followed."""

    @abstractmethod
    def __truediv__(self, name: str) -> Location:
        """An entry of this folder. For a name that comes from a model file, use `inside`."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def children(self) -> list[Location] | None:
        """The folder's entries by name, or None where they cannot be listed."""

    @abstractmethod
    def open(self) -> Source: ...

    @property
    def is_remote(self) -> bool:
        """Whether each question about it may cost a request."""
        return False

    def side_by_side(self, read: Callable[[_T], _R], files: Iterable[_T]) -> list[_R | CkptscopeError]:
        """What `read` gives or raises for each of the files beside this; several at once over a network."""

        def outcome(file: _T) -> _R | CkptscopeError:
            try:
                return read(file)
            except CkptscopeError as error:
                return error

        if not self.is_remote:
            return list(map(outcome, files))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "open") as pool:
            return list(pool.map(outcome, files))

    def open_ahead(self, names: Iterable[str]) -> None:
        """Ask for these siblings at once, so that opening them in turn does not wait for each."""
        if self.is_remote:
            self.side_by_side(lambda name: self.inside(name).open(), names)

    def real(self) -> Location:
        """This place with its links followed."""
        return self

    def inside(self, relative: str, *, follow_links: bool = False) -> Location:
        """The sibling that this file refers to as `relative`, refused if it is outside this file's folder.

        A link may lead to the folder of this file's own target, as in Hugging Face's cache.
        `follow_links` allows links that lead anywhere.
        """
        parts = [part for part in re.split(r"[/\\]", relative) if part not in ("", ".")]
        if not parts or ".." in parts or _NOT_A_RELATIVE_PATH.search(relative):
            raise AccessError(
                f"refers to {relative!r}, which is outside the model's folder",
                where=str(self),
                hint="A model may only refer to files in its own folder or below it.",
            )
        target = self.parent
        for part in parts:
            target = target / part
        real = target.real()
        if follow_links or real.is_within(self.parent.real()) or real.is_within(self.real().parent):
            return target
        raise AccessError(
            f"refers to {relative!r}, a link to {real}, which is outside the model's folder",
            where=str(self),
            hint="If you trust the link, allow it with `follow_links=True`.",
        )

    def is_within(self, folder: Location) -> bool:
        place = self
        while place != folder:
            if place.parent == place:
                return False
            place = place.parent
        return True
