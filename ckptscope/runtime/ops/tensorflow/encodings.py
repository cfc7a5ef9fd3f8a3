"""Text to and from other forms: CSV records, Base64 and Unicode code points."""

import base64
import re
from typing import Literal

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.ops.tensorflow.ragged import splits_of
from ckptscope.runtime.ops.tensorflow.strings import parse_number, raw_bytes
from ckptscope.runtime.registry import tf_op

_INT64 = DTYPES["int64"]
_REPLACEMENT = 0xFFFD
Errors = Literal["strict", "replace", "ignore"]


def _fields(record: bytes, delimiter: bytes, quoting: bool) -> list[bytes]:
    """A quoted field may hold anything, with its own quotes doubled."""
    stop = re.escape(delimiter)
    field = rb'"((?:[^"]|"")*+)"|([^"\r\n%s]*+)' if quoting else rb"()([^\r\n%s]*+)"
    pattern = re.compile(rb"[\r\n]*+(?:%s)(%s|\Z)" % (field % stop, stop))
    fields: list[bytes] = []
    at, goes_on = 0, bool(record)
    while goes_on:
        if (match := pattern.match(record, at)) is None:
            raise OpError(f"field {len(fields)} of the record {record[:80]!r} has a stray quote or line end")
        fields.append(match[2] or (match[1] or b"").replace(b'""', b'"'))
        at, goes_on = match.end(), bool(match[3])
    return fields


@tf_op("DecodeCSV", cpu_only=True, ignore=("OUT_TYPE",))
def decode_csv(
    ctx: OpContext,
    records: HostArray,
    *defaults: HostArray,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: tuple[int, ...] = (),
) -> tuple[HostArray, ...]:
    columns = [np.empty(records.size, default.dtype) for default in defaults]
    for number, record in enumerate(records.flat):
        fields = _fields(record, raw_bytes(field_delim), use_quote_delim)
        fields = [fields[at] for at in select_cols if at < len(fields)] if select_cols else fields
        if len(fields) != len(defaults):
            raise OpError(f"record {number} has {len(fields)} fields, not {len(defaults)}")
        for at, (column, field, default) in enumerate(zip(columns, fields, defaults, strict=True)):
            if field not in (b"", raw_bytes(na_value)):
                column[number] = field if column.dtype.kind == "O" else parse_number(field, column.dtype)
            elif default.size:
                column[number] = default.item()
            else:
                raise OpError(f"field {at} is required, but record {number} lacks it")
    return tuple(column.reshape(records.shape) for column in columns)


@tf_op("EncodeBase64", cpu_only=True)
def encode_base64(ctx: OpContext, x: HostArray, *, pad: bool = False) -> HostArray:
    texts = [base64.urlsafe_b64encode(item).rstrip(b"" if pad else b"=") for item in x.flat]
    return np.array(texts, object).reshape(x.shape)


@tf_op("DecodeBase64", cpu_only=True)
def decode_base64(ctx: OpContext, x: HostArray) -> HostArray:
    if not all(re.fullmatch(rb"[\w-]*={0,2}", item) for item in x.flat):
        raise OpError("its input is not Base64 in the alphabet for URLs")
    return np.array([base64.urlsafe_b64decode(item + b"==") for item in x.flat], object).reshape(x.shape)


def _code_points(text: bytes, errors: Errors, replacement: int, controls: bool) -> list[tuple[int, int]]:
    """Each character's number and first byte."""
    found: list[tuple[int, int]] = []
    at = 0
    while at < len(text):
        try:
            character: str | None = text[at : at + 4].decode()[0]
        except UnicodeDecodeError as error:
            character = text[at : at + error.start].decode()[:1] or None
            width = error.end
        if character is not None:
            width = len(character.encode())
        elif errors == "strict":
            raise OpError(f"{text[:80]!r} is not UTF-8")
        if character is not None and not (controls and character < " "):
            found.append((ord(character), at))
        elif errors != "ignore":
            found.append((replacement, at))
        at += width
    return found


@tf_op("UnicodeDecode", "UnicodeDecodeWithOffsets", cpu_only=True)
def unicode_decode(
    ctx: OpContext,
    x: HostArray,
    *,
    input_encoding: Literal["UTF-8", "utf-8", "UTF8", "utf8"],
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = _INT64,
) -> tuple[HostArray, ...]:
    rows = [_code_points(text, errors, replacement_char, replace_control_characters) for text in x.flat]
    pairs = np.array([pair for row in rows for pair in row], np.int64).reshape(-1, 2)
    return splits_of(list(map(len, rows)), Tsplits.to_numpy()), pairs[:, 0].astype(np.int32), pairs[:, 1]


@tf_op("UnicodeEncode", cpu_only=True, ignore=("Tsplits",))
def unicode_encode(
    ctx: OpContext,
    codes: HostArray,
    splits: HostArray,
    *,
    output_encoding: Literal["UTF-8", "UTF-16-BE", "UTF-32-BE"],
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
) -> HostArray:
    def character(code: int) -> str:
        if 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF:
            return chr(code)
        if errors == "strict":
            raise OpError(f"{code} is not a Unicode character")
        return chr(replacement_char) if errors == "replace" else ""

    if splits[0] != 0 or splits[-1] != len(codes) or (np.diff(splits) < 0).any():
        raise OpError(f"the splits {splits[:20].tolist()} do not divide its {len(codes)} values")
    rows = np.split(codes, splits[1:])[:-1]
    return np.array(["".join(map(character, row.tolist())).encode(output_encoding) for row in rows], object)
