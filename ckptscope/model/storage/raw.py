"""Elements that lie side by side in a file."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Literal

from ckptscope.errors import ChecksumError
from ckptscope.model.dtypes import DType, Kind
from ckptscope.model.storage.base import Storage, Values
from ckptscope.sources.base import Span
from ckptscope.sources.checksum import Checksum, Digest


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
            raise ChecksumError(
                f"the {self.span.nbytes:,} bytes at offset {self.span.offset:,} fail their checksum",
                where=f"{self.span.source.path}, tensor {name!r}",
                hint="The file is damaged or is from another save; "
                "`ckptscope check` lists all that is affected.",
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
