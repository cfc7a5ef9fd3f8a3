"""Where a tensor's values are, and how they are laid out. Formats add layouts of their own."""

from __future__ import annotations

import copy
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ckptscope.errors import ChecksumError, CkptscopeError
from ckptscope.model.dtypes import DType, Kind
from ckptscope.sources import Span
from ckptscope.sources.checksum import Checksum, Digest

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
    def is_remote(self) -> bool:
        return False

    @property
    def fault(self) -> CkptscopeError | None:
        """Why the values cannot be read, where that is known without reading."""
        return None


@dataclass(frozen=True, slots=True)
class RawStorage(Storage):
    """Elements side by side in a file. Those narrower than a byte are packed, low bits first."""

    span: Span
    dtype: DType
    checksum: Checksum | None = None
    byteorder: Literal["little", "big"] = "little"

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        if self.dtype.bits < 8:
            return self._read_packed(start, stop, digest)
        values = np.empty(stop - start, self.dtype.to_numpy()) if out is None else out
        stored = values.view(np.uint8)
        self._fill(start * values.itemsize, stored, digest)
        if self.byteorder != sys.byteorder:
            values.byteswap(inplace=True)
        if self.dtype.kind is Kind.BOOL:
            np.minimum(stored, 1, out=stored)  # numpy's bool operations assume 0 or 1.
        return values

    def _read_packed(self, start: int, stop: int, digest: Digest | None) -> Values:
        import numpy as np

        first = start - start % self.granule
        offset = self.dtype.nbytes(first)
        packed = np.empty(self.dtype.nbytes(stop) - offset, np.uint8)
        self._fill(offset, packed, digest)
        return unpack_bits(packed, self.dtype, stop - first)[start - first :]

    def _fill(self, offset: int, stored: Values, digest: Digest | None) -> None:
        self.span.source.read_into(self.span.offset + offset, stored.data)
        if digest is not None and self.checksum is not None:
            digest.update(self.checksum.crc, stored.data)

    def verify(self, digest: Digest, name: str) -> None:
        if self.checksum is not None and digest.value != self.checksum.value:
            raise self.mismatch(name)

    def mismatch(self, name: str) -> ChecksumError:
        """The error for a failed checksum. A format may know more about the cause."""
        return ChecksumError(
            f"the {self.span.nbytes:,} bytes at offset {self.span.offset:,} fail their checksum",
            where=f"{self.span.source.path}, tensor {name!r}",
            hint="The file is damaged or is from another save; `ckptscope check` lists all that is affected.",
        )

    @property
    def has_checksum(self) -> bool:
        return self.checksum is not None

    @property
    def granule(self) -> int:
        return 8 // math.gcd(self.dtype.bits, 8)

    @property
    def is_remote(self) -> bool:
        return self.span.source.is_remote


def unpack_bits(packed: Values, dtype: DType, count: int) -> Values:
    """The first `count` elements of a stream of bits, low bits first, one to a byte."""
    import numpy as np

    if 8 % dtype.bits == 0:
        shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
        codes = (packed[:, None] >> shifts) & np.uint8((1 << dtype.bits) - 1)
    else:
        bits = np.unpackbits(packed, count=count * dtype.bits, bitorder="little")
        codes = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little")
    return codes.reshape(-1)[:count].view(dtype.to_numpy())


@dataclass(frozen=True, slots=True)
class DecodedStorage(Storage):
    """Values that can only be decoded all at once, such as strings or varints."""

    decode: Callable[[], Values]
    """Makes a new array of `count` elements, and verifies any checksum. It must pickle."""
    count: int
    nbytes: int | None = None
    checksummed: bool = False

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        return self.decode().reshape(-1)[start:stop]

    @property
    def has_checksum(self) -> bool:
        return self.checksummed

    @property
    def granule(self) -> int:
        return max(self.count, 1)

    @property
    def stored_nbytes(self) -> int | None:
        return self.nbytes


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
