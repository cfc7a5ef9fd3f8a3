"""The plain values of protobuf's text format -> fields in its binary form."""

from __future__ import annotations

import codecs
import math
import re
import struct
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from ckptscope.readers.common.wire import FIXED32, FIXED64, VARINT, encode_varint, length_header
from ckptscope.readers.tensorflow.dtypes import UNKNOWN_CODE

# With possessive repeats, the matcher needs no memory for each escape of a string of many megabytes.
STRING = r""" (?:"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|'[^'\\\n]*+(?:\\.[^'\\\n]*+)*+') """.strip()
_STRINGS = re.compile(rf"#[^\n]*+|({STRING})")
_UP_TO_RARE_ESCAPE = re.compile(
    rb"""((?:[^\\]++|\\(?:[0-3][0-7][0-7]|[abfnrtv\\'"]|x[0-9a-fA-F]{2}|[0-7]{1,2}+(?![0-7])))*+)"""
    rb"(?:\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[xX][0-9a-fA-F]{1,2}|.)|\Z)"
)
"""A run that Python's own decoder reads as protobuf does, and the escape that ends it."""
_BOOLS = {"true": 1, "True": 1, "t": 1, "1": 1, "false": 0, "False": 0, "f": 0, "0": 0}
_RANGES = {
    Field.TYPE_INT32: range(-(1 << 31), 1 << 31),
    Field.TYPE_ENUM: range(-(1 << 31), 1 << 31),
    Field.TYPE_INT64: range(-(1 << 63), 1 << 63),
    Field.TYPE_UINT32: range(1 << 32),
    Field.TYPE_UINT64: range(1 << 64),
}


def encode_scalar(field: Any, strings: str | None, word: str | None) -> bytes:
    """A field that was given as quoted `strings` or as a bare `word`. A `ValueError` says what is wrong."""
    if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
        if strings is None:
            raise ValueError(f"{field.name!r} takes a quoted string, found {(word or '')[:40]!r}")
        content = _unquote(strings)
        return length_header(field.number, len(content)) + content
    try:
        wire_type, content = _encode_number(field, (word or "").replace(" ", ""))
    except (ValueError, KeyError):
        raise ValueError(f"{(word or strings or '')[:40]!r} is no value for {field.name!r}") from None
    return encode_varint(field.number << 3 | wire_type) + content


def _encode_number(field: Any, word: str) -> tuple[int, bytes]:
    if field.type == Field.TYPE_DOUBLE:
        return FIXED64, struct.pack("<d", _real(word))
    if field.type == Field.TYPE_FLOAT:
        try:
            return FIXED32, struct.pack("<f", _real(word))
        except OverflowError:
            return FIXED32, struct.pack("<f", math.copysign(math.inf, _real(word)))
    if field.type == Field.TYPE_BOOL:
        number = _BOOLS[word]
    elif field.type == Field.TYPE_ENUM and word.isidentifier():
        known = field.enum_type.values_by_name.get(word)
        number = UNKNOWN_CODE if known is None else known.number
    else:
        number = int(word, 8 if re.fullmatch("-?0[0-9]+", word) else 0)
        if number not in _RANGES[field.type]:
            raise ValueError(word)
    return VARINT, encode_varint(number & (1 << 64) - 1)


def _real(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return float(word.lower().removesuffix("f"))


def _unquote(strings: str) -> bytes:
    """Quoted strings that follow each other are one."""
    if strings.find(strings[0], 1) == len(strings) - 1:
        return _unescape(strings[1:-1].encode())
    return b"".join(_unescape(found[1][1:-1].encode()) for found in _STRINGS.finditer(strings) if found[1])


def _unescape(escaped: bytes) -> bytes:
    if b"\\" not in escaped:
        return escaped
    decode: Any = codecs.escape_decode
    content = bytearray()
    for found in _UP_TO_RARE_ESCAPE.finditer(escaped):
        content += decode(found[1])[0]
        if found[2]:
            content += _rare_escape(found[2])
    return bytes(content)


def _rare_escape(escape: bytes) -> bytes:
    if escape == b"?":
        return escape
    if len(escape) > 1 and (code := int(escape[1:], 16)) <= 0x10FFFF:
        return bytes([code]) if escape[:1] in b"xX" else chr(code).encode(errors="surrogatepass")
    raise ValueError(f"a string has the bad escape \\{escape.decode(errors='replace')}")
