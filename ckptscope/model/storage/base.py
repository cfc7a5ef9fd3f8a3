"""Where a tensor's values are, and how they are laid out. Formats add layouts of their own."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ckptscope.errors import CkptscopeError, LimitError
from ckptscope.limits import MAX_EXPANDED_NBYTES, check_limit
from ckptscope.sources.checksum import Digest

if TYPE_CHECKING:
    import numpy as np

Values: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


class Storage(ABC):
    """A tensor's values as one flat sequence in C order. It must pickle, and be safe across threads."""

    __slots__ = ()

    @abstractmethod
    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        """Elements `start` to `stop`, flat, aligned and in this machine's byte order.

        The stored bytes are added to `digest`. `out` is an array of the right dtype and length
        that may be filled and returned, to save an allocation.
        """

    def verify(self, digest: Digest, name: str) -> None:  # noqa: B027
        """Raise `ChecksumError` unless `digest`, of all elements in order, is what the file states."""

    @property
    def has_checksum(self) -> bool:
        return False

    @property
    def granule(self) -> int:
        """Reading less than this many elements, from a multiple of it, saves no work.

        Reads that add to a digest start and stop at multiples of it, or at the end.
        """
        return 1

    @property
    def stored_nbytes(self) -> int | None:
        """The size in the file, for types whose size does not follow from the shape."""
        return None

    @property
    def packed(self) -> Storage | None:
        """The bytes of a type whose blocks are decoded as they are read."""
        return None

    @property
    def is_remote(self) -> bool:
        return False

    @property
    def fault(self) -> CkptscopeError | None:
        """Why the values cannot be read, where that is known without reading."""
        return None


@dataclass(frozen=True, slots=True)
class DecodedStorage(Storage):
    """Values that can only be decoded all at once, such as strings or varints."""

    decode: Callable[[], Values]
    """Makes a new array of `count` elements, and verifies any checksum. It must pickle."""
    count: int
    stored_nbytes: int | None = None
    has_checksum: bool = False

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        return self.decode().reshape(-1)[start:stop]

    @property
    def granule(self) -> int:
        return max(self.count, 1)


@dataclass(frozen=True, slots=True, eq=False)
class ArrayStorage(Storage):
    """A flat array in memory."""

    values: Values

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        if out is None:
            return self.values[start:stop].copy()
        out[:] = self.values[start:stop]
        return out

    @property
    def stored_nbytes(self) -> int | None:
        return sum(map(len, self.values)) if self.values.dtype.kind == "O" else None


@dataclass(frozen=True, slots=True)
class MissingStorage(Storage):
    """Values that are listed, but lost or unreadable."""

    error: CkptscopeError

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        raise copy.copy(self.error)

    @property
    def fault(self) -> CkptscopeError:
        return copy.copy(self.error)


def too_expanded(nbytes: int, where: str) -> MissingStorage | None:
    """For values that are made from far fewer bytes. Past the limit, only that tensor is lost."""
    try:
        check_limit("its expanded size", nbytes, MAX_EXPANDED_NBYTES, where=where)
    except LimitError as error:
        return MissingStorage(error.with_traceback(None))
    return None


@dataclass(frozen=True, slots=True)
class ConvertedStorage(Storage):
    """Values that are made from those of another storage as they are read, and that share its checksum."""

    stored: Storage

    def verify(self, digest: Digest, name: str) -> None:
        self.stored.verify(digest, name)

    @property
    def has_checksum(self) -> bool:
        return self.stored.has_checksum

    @property
    def granule(self) -> int:
        return self.stored.granule

    @property
    def is_remote(self) -> bool:
        return self.stored.is_remote

    @property
    def fault(self) -> CkptscopeError | None:
        return self.stored.fault
