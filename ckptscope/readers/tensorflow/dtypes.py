"""TensorFlow's DataType codes."""

from dataclasses import replace

from ckptscope.errors import UnsupportedError
from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES, opaque

UNKNOWN_CODE = -1
"""Stands for a type that a text file names and the schema lacks."""
_REF_OFFSET = 100
"""A reference to a variable has its type's code plus this."""
_NAMES = """
    invalid float32 float64 int32 uint8 int16 int8 string complex64 int64
    bool qint8 quint8 qint32 bfloat16 qint16 quint16 uint16 complex128 float16
    resource variant uint32 uint64 float8_e5m2 float8_e4m3fn float8_e4m3fnuz
    float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn
    """.split()  # noqa: SIM905
"""In the order of their codes."""


def _as_stored(name: str) -> DType:
    dtype = DTYPES.get(name) or opaque(name)
    # TensorFlow does not pack narrow types: each element has a byte to itself.
    return replace(dtype, bits=8) if 0 < dtype.bits < 8 else dtype


_BY_CODE = {code: _as_stored(name) for code, name in enumerate(_NAMES)}
_BY_CODE |= {code + _REF_OFFSET: dtype for code, dtype in _BY_CODE.items() if code}
_BY_CODE[UNKNOWN_CODE] = opaque("unknown")


def dtype_of(code: int) -> DType:
    """A reference type reads as its base type, and an unknown code as an opaque one."""
    return _BY_CODE.get(code) or opaque(f"unknown({code})")


def code_of(dtype: DType) -> int:
    if dtype.name not in _NAMES:
        raise UnsupportedError(f"TensorFlow has no type {dtype}", hint="Convert the values to another type.")
    return _NAMES.index(dtype.name)
