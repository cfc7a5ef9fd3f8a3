"""Element types as plain data, so that listing a model needs no numpy."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Any

from ckptscope.errors import UnsupportedError

if TYPE_CHECKING:
    import numpy as np


class Kind(StrEnum):
    """What the values are once they are read."""

    FLOAT = "float"
    INT = "int"
    UINT = "uint"
    BOOL = "bool"
    COMPLEX = "complex"
    STRING = "string"
    OPAQUE = "opaque"
    """Listed but not readable: resources, variants, and types that are unknown here."""


@dataclass(frozen=True, slots=True)
class DType:
    name: str
    """numpy's or ml_dtypes' name, `string`, or the format's own name (`qint8`, `Q4_K`)."""
    kind: Kind
    bits: int
    """The stored size of `block` elements; 0 where it varies or is unknown."""
    read_as: str | None = None
    """The numpy name of the values, where it is not `name`."""
    block: int = 1
    """How many elements are stored together, in block-quantized types."""

    def __str__(self) -> str:
        return self.name

    @property
    def is_state(self) -> bool:
        """Whether it is a framework's own object, such as an iterator, and so no weight that goes unread."""
        return self.name in ("resource", "variant")

    def nbytes(self, count: int) -> int:
        """The bytes that `count` packed elements take."""
        return -(-count * self.bits // (8 * self.block))

    def to_numpy(self) -> np.dtype[Any]:
        """The dtype of the values when read. Strings are objects, each a `bytes`."""
        if self.kind is Kind.OPAQUE:
            raise UnsupportedError(f"values of type {self.name} cannot be read")
        return _numpy_dtype(self.read_as or self.name)


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    import numpy as np

    if name in _ML_DTYPES:
        import ml_dtypes

        if not hasattr(ml_dtypes, name):
            raise UnsupportedError(f"{name} needs a newer ml_dtypes", hint="Run: pip install -U ml_dtypes")
        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_ML_DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bfloat16", Kind.FLOAT, 16),
        *(DType(f"float8_{layout}", Kind.FLOAT, 8) for layout in _FLOAT8),
        *(DType(f"float6_{layout}", Kind.FLOAT, 6) for layout in ("e2m3fn", "e3m2fn")),
        DType("float4_e2m1fn", Kind.FLOAT, 4),
        *(DType(f"{kind}{bits}", kind, bits) for kind in (Kind.INT, Kind.UINT) for bits in (2, 4)),
    )
}
DTYPES: dict[str, DType] = _ML_DTYPES | {
    dtype.name: dtype
    for dtype in (
        DType("bool", Kind.BOOL, 8),
        DType("string", Kind.STRING, 0, "object"),
        *(DType(f"float{bits}", Kind.FLOAT, bits) for bits in (16, 32, 64)),
        *(DType(f"complex{bits}", Kind.COMPLEX, bits) for bits in (64, 128)),
        *(DType(f"{kind}{bits}", kind, bits) for kind in (Kind.INT, Kind.UINT) for bits in (8, 16, 32, 64)),
        *(DType(f"qint{bits}", Kind.INT, bits, f"int{bits}") for bits in (8, 16, 32)),
        *(DType(f"quint{bits}", Kind.UINT, bits, f"uint{bits}") for bits in (8, 16)),
    )
}


def opaque(name: str) -> DType:
    """A type that is listed by name, and whose values cannot be read."""
    return DType(name, Kind.OPAQUE, 0)


def from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OSUT":
        return DTYPES["string"]
    return DTYPES.get(dtype.name) or opaque(dtype.name)
