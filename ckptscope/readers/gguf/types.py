"""ggml's element types, and the storage of those that come in blocks."""

from __future__ import annotations

from dataclasses import dataclass

from ckptscope.model import DType, Kind, Storage
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.raw import RawStorage
from ckptscope.sources import Span
from ckptscope.sources.checksum import Digest

_PLAIN = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
# A block's values and bytes.
_DEQUANTIZED = {
    2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20), 6: ("Q5_0", 32, 22), 7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34),
    10: ("Q2_K", 256, 84), 11: ("Q3_K", 256, 110), 12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210), 16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74), 18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50), 20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110), 22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136), 29: ("IQ1_M", 256, 56), 34: ("TQ1_0", 256, 54), 35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17), 40: ("NVFP4", 64, 36),
}  # fmt: skip
_LISTED = {9: ("Q8_1", 32, 0), 15: ("Q8_K", 256, 292), 41: ("Q1_0", 128, 18)}
"""Writers differ on the size of Q8_1."""
_STEP = 1 << 18
"""Values that are dequantized at once, which bounds the temporaries."""


def dtype_of(code: int, *, is_little_endian: bool) -> DType:
    """Big-endian blocks are only listed: writers differ on which of their bytes are swapped."""
    if code in _PLAIN:
        return DTYPES[_PLAIN[code]]
    if (row := _DEQUANTIZED.get(code) or _LISTED.get(code)) is None:
        return opaque(f"ggml_type_{code}")
    name, block, nbytes = row
    kind = Kind.FLOAT if code in _DEQUANTIZED and is_little_endian else Kind.OPAQUE
    return DType(name, kind, 8 * nbytes, "float32", block)


@dataclass(frozen=True, slots=True)
class BlockStorage(Storage):
    span: Span
    dtype: DType

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        from ckptscope.readers.gguf.dequantize import DEQUANTIZERS

        values = np.empty(stop - start, np.float32) if out is None else out
        block, block_nbytes = self.dtype.block, self.dtype.bits // 8
        for first in range(start - start % block, stop, _STEP):
            last = min(first + _STEP, stop)
            stored = np.empty(-((first - last) // block) * block_nbytes, np.uint8)
            self.span.source.read_into(self.span.offset + first // block * block_nbytes, stored.data)
            with np.errstate(all="ignore"):  # A scale may be infinite, or nearly so.
                part = DEQUANTIZERS[self.dtype.name](stored.reshape(-1, block_nbytes)).reshape(-1)
            low = max(first, start)
            values[low - start : last - start] = part[low - first : last - first]
        return values

    @property
    def packed(self) -> Storage:
        return RawStorage(self.span, DTYPES["uint8"])

    @property
    def granule(self) -> int:
        return self.dtype.block

    @property
    def stored_nbytes(self) -> int:
        return self.span.nbytes

    @property
    def is_remote(self) -> bool:
        return self.span.source.is_remote
