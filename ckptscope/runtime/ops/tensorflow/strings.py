"""Strings, which are bytes: formatting, hashing, joining, splitting and matching."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from ckptscope.model import DType
from ckptscope.model.dtypes import DTYPES
from ckptscope.runtime.arrays import HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import hashing
from ckptscope.runtime.kernels.axes import integers, normalize_axes, scalar
from ckptscope.runtime.kernels.patterns import compile_pattern
from ckptscope.runtime.ops.tensorflow.sparse import Sparse, from_rows
from ckptscope.runtime.registry import tf_op

_Unit = Literal["BYTE", "UTF8_CHAR"]
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)
_FLOAT32 = DTYPES["float32"]


def raw_bytes(attribute: str) -> bytes:
    return attribute.encode(errors="surrogateescape")


def _each(function: Callable[..., Any], *arrays: HostArray, dtype: Any = object) -> HostArray:
    arrays = np.broadcast_arrays(*arrays)
    results = map(function, *(array.reshape(-1).tolist() for array in arrays))
    return np.array(list(results), dtype).reshape(arrays[0].shape)


@tf_op("AsString", cpu_only=True)
def as_string(
    ctx: OpContext,
    x: HostArray,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: Literal["", " ", "0", "+", "-", "#"] = "",
) -> HostArray:
    if x.dtype.kind in "bO":
        words = x if x.dtype.kind == "O" else _each(lambda item: b"true" if item else b"false", x)
        return _each(lambda word: word.rjust(width if x.dtype.kind == "O" else 0), words)
    letter = "d" if x.dtype.kind in "iu" else "g" if shortest else "e" if scientific else "f"
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}".encode()
    if x.dtype.kind == "c":
        return _each(lambda item: b"(%s,%s)" % (form % item.real, form % item.imag), x)
    return _each(form.__mod__, x)


def parse_number(text: bytes, dtype: np.dtype[Any]) -> int | float:
    try:
        if b"_" in text:  # Only Python allows it.
            raise ValueError
        if dtype.kind in "iu":
            return dtype.type(int(text)).item()
        return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
    except (ValueError, OverflowError):
        raise OpError(f"{text[:80]!r} is not a number of the type {dtype}") from None


@tf_op("StringToNumber", cpu_only=True)
def to_number(ctx: OpContext, x: HostArray, *, out_type: DType = _FLOAT32) -> HostArray:
    return _each(lambda text: parse_number(text, out_type.to_numpy()), x, dtype=out_type.to_numpy())


@tf_op("StringToHashBucket", "StringToHashBucketFast", cpu_only=True)
def to_bucket(ctx: OpContext, x: HostArray, *, num_buckets: int) -> HostArray:
    function = hashing.fingerprint if ctx.node.op.endswith("Fast") else hashing.murmur
    return _each(lambda text: function(text) % num_buckets, x, dtype=np.int64)


@tf_op("StringToHashBucketStrong", cpu_only=True)
def to_keyed_bucket(ctx: OpContext, x: HostArray, *, num_buckets: int, key: tuple[int, ...]) -> HostArray:
    return _each(lambda text: hashing.sip_hash(text, key) % num_buckets, x, dtype=np.int64)


@tf_op("StringJoin", cpu_only=True)
def join(ctx: OpContext, *parts: HostArray, separator: str = "") -> HostArray:
    if len({part.shape for part in parts if part.ndim}) > 1:
        raise OpError("its inputs must be scalars or have one shape")
    return _each(lambda *items: raw_bytes(separator).join(items), *parts)


@tf_op("ReduceJoin", cpu_only=True)
def reduce_join(
    ctx: OpContext, x: HostArray, axes: HostArray, *, keep_dims: bool = False, separator: str = ""
) -> HostArray:
    """The axis that is listed first varies fastest."""
    joined = normalize_axes(integers(axes), x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    shape = [x.shape[axis] for axis in kept]
    rows = x.transpose(*kept, *joined[::-1]).reshape(math.prod(shape), math.prod(x.shape[a] for a in joined))
    result = np.array([raw_bytes(separator).join(row) for row in rows], object).reshape(shape)
    return np.expand_dims(result, joined) if keep_dims else result


def _vector(x: HostArray) -> list[bytes]:
    if x.ndim != 1:
        raise OpError("the strings must be a vector")
    return x.tolist()


def _single_bytes(text: bytes) -> list[bytes]:
    return [text[at : at + 1] for at in range(len(text))]


@tf_op("StringSplit", cpu_only=True)
def split_at_any(ctx: OpContext, x: HostArray, delimiters: HostArray, *, skip_empty: bool = True) -> Sparse:
    if not (marks := scalar(delimiters, "the delimiter")):
        return from_rows(list(map(_single_bytes, _vector(x))), x.dtype)
    pattern = re.compile(b"[%s]" % re.escape(marks))
    rows = [pattern.split(text) if text else [] for text in _vector(x)]
    return from_rows([list(filter(None, row)) for row in rows] if skip_empty else rows, x.dtype)


@tf_op("StringSplitV2", cpu_only=True)
def split(ctx: OpContext, x: HostArray, separator: HostArray, *, maxsplit: int = -1) -> Sparse:
    mark = scalar(separator, "the separator") or None
    rows = [text.split(mark, maxsplit or -1) for text in _vector(x)]
    if mark is None and maxsplit > 0:  # Unlike Python, TensorFlow keeps the rest even where it is empty.
        rows = [[*row, b""] if len(row) == maxsplit else row for row in rows]
    return from_rows(rows, x.dtype)


@tf_op("StringStrip", cpu_only=True)
def strip(ctx: OpContext, x: HostArray) -> HostArray:
    return _each(bytes.strip, x)


@tf_op("StringLower", "StringUpper", cpu_only=True)
def change_case(ctx: OpContext, x: HostArray, *, encoding: Literal["", "utf-8"] = "") -> HostArray:
    lower = ctx.node.op == "StringLower"
    if not encoding:
        return _each(bytes.lower if lower else bytes.upper, x)
    change = str.lower if lower else str.upper
    return _each(lambda text: change(text.decode(errors="replace")).encode(), x)


def _units(text: bytes, unit: str) -> list[bytes]:
    return _single_bytes(text) if unit == "BYTE" else _CHARACTER.findall(text)


@tf_op("StringLength", cpu_only=True)
def length(ctx: OpContext, x: HostArray, *, unit: _Unit = "BYTE") -> HostArray:
    return _each(lambda text: len(_units(text, unit)), x, dtype=np.int32)


@tf_op("Substr", cpu_only=True)
def substring(
    ctx: OpContext, x: HostArray, starts: HostArray, lengths: HostArray, *, unit: _Unit = "BYTE"
) -> HostArray:
    def cut(text: bytes, start: int, count: int) -> bytes:
        units = _units(text, unit)
        if abs(start) > len(units):
            raise OpError(f"the position {start} is outside a string of {len(units)}")
        return b"".join(units[start:][: None if count < 0 and unit == "BYTE" else max(count, 0)])

    return _each(cut, x, starts, lengths)


@tf_op("StringNGrams", cpu_only=True, ignore=("Tsplits",))
def n_grams(
    ctx: OpContext,
    words: HostArray,
    splits: HostArray,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[HostArray, HostArray]:
    def padded(row: Sequence[bytes], count: int) -> list[bytes]:
        return [raw_bytes(left_pad)] * count + [*row] + [raw_bytes(right_pad)] * count

    grams: list[list[bytes]] = []
    ends = [0]
    for start, end in pairwise(splits.tolist()):
        for width in ngram_widths:
            row = padded(words[start:end].tolist(), width - 1 if pad_width < 0 else min(pad_width, width - 1))
            grams += (row[at : at + width] for at in range(len(row) - width + 1))
        if preserve_short_sequences and end > start and len(grams) == ends[-1]:
            grams.append(padded(words[start:end].tolist(), pad_width))
        ends.append(len(grams))
    return np.array([raw_bytes(separator).join(gram) for gram in grams], object), np.array(ends, splits.dtype)


def _replace(text: bytes, pattern: bytes, rewrite: bytes, everywhere: bool) -> bytes:
    parts, end = [], None
    references = re.split(rb"\\([0-9\\])", rewrite)
    for match in compile_pattern(pattern).finditer(text):
        inside_character = match.start() < len(text) and text[match.start()] & 0xC0 == 0x80
        if match.start() == match.end() and (match.end() == end or inside_character):
            continue
        parts.append(text[end : match.start()])
        for at, piece in enumerate(references):
            parts.append(match.group(int(piece)) or b"" if at % 2 and piece.isdigit() else piece)
        end = match.end()
        if not everywhere:
            break
    return b"".join(parts) + text[end:]


@tf_op("RegexReplace", cpu_only=True)
def regex_replace(
    ctx: OpContext, x: HostArray, pattern: HostArray, rewrite: HostArray, *, replace_global: bool = True
) -> HostArray:
    return _each(lambda text: _replace(text, pattern.item(), rewrite.item(), replace_global), x)


@tf_op("StaticRegexReplace", cpu_only=True)
def static_regex_replace(
    ctx: OpContext, x: HostArray, *, pattern: str, rewrite: str, replace_global: bool = True
) -> HostArray:
    return _each(lambda text: _replace(text, raw_bytes(pattern), raw_bytes(rewrite), replace_global), x)


@tf_op("RegexFullMatch", cpu_only=True)
def regex_match(ctx: OpContext, x: HostArray, pattern: HostArray) -> HostArray:
    return _each(lambda text: compile_pattern(pattern.item()).fullmatch(text) is not None, x, dtype=bool)


@tf_op("StaticRegexFullMatch", cpu_only=True)
def static_regex_match(ctx: OpContext, x: HostArray, *, pattern: str) -> HostArray:
    return regex_match(ctx, x, np.array(raw_bytes(pattern), object))
