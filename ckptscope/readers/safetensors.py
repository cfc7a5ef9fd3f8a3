"""safetensors. Layout: the header's size (u64, little-endian), the header as JSON, the tensors' bytes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.model import DType, Model, RawStorage, Storage, Tensor, TensorMap
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import (
    Diagnosis,
    explain,
    lost_storage,
    wrong_size,
    zero_tail_warning,
)
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.common.shards import read_with_siblings
from ckptscope.readers.common.text import parse_json_object
from ckptscope.sources import Location, Source, Span

DTYPE_NAMES = {
    "BOOL": "bool",
    **{
        f"{code}{bits}": f"{kind}{bits}"
        for code, kind in (("I", "int"), ("U", "uint"))
        for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}
"""The 6-bit floats are left out, since the format does not say how they are packed."""
_SIZE_NBYTES = 8
_METADATA = "__metadata__"
_MAX_PADDING_NBYTES = 4096


class _Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    """The file, or the whole model if the file is one of its shards."""
    return read_with_siblings(location, source, options, read_shard)


def read_shard(source: Source) -> Model:
    header, data_start = _read_header(source)
    metadata = header.pop(_METADATA, None)
    entries = _parse_entries(header, source.path)
    fault, sound_nbytes = _check_size(source, data_start + (entries[-1].stop if entries else 0))
    tensors, lost = [], []
    for start, stop, name, dtype, shape in entries:
        storage: Storage = RawStorage(Span(source, data_start + start, stop - start), dtype)
        if fault is not None and stop > start and data_start + stop > sound_nbytes:
            storage = lost_storage(fault, source.path, name)
            lost.append(name)
        tensors.append(Tensor(name, dtype, shape, storage))
    if fault is None:
        problem = zero_tail_warning(source, tensors)
    else:
        problem = fault.with_loss(len(lost), len(tensors)).problem(source.path, lost)
    by_name = TensorMap(tensors)
    return Model(
        source.path,
        "safetensors",
        by_name,
        usage=guess_usage(by_name),
        metadata=metadata if isinstance(metadata, dict) else {},
        problems=(problem,) if problem else (),
        sources=(source,),
    )


def _read_header(source: Source) -> tuple[dict[str, Any], int]:
    """The header, and where the tensors' bytes start."""
    if source.head[_SIZE_NBYTES:].lstrip()[:1] not in (b"{", b""):
        message = f"is not a safetensors file: it starts with {source.head[:16]!r}"
        raise explain(source, CorruptFileError(message, where=source.path, hint=AGAIN))
    nbytes = int.from_bytes(source.head[:_SIZE_NBYTES], "little")
    try:
        span = source.span(_SIZE_NBYTES, nbytes, "header")
        check_limit("the size of the header", nbytes, MAX_HEADER_NBYTES, where=source.path)
        return parse_json_object(span.read(), where=source.path), _SIZE_NBYTES + nbytes
    except CkptscopeError as error:
        raise explain(source, error) from None


def _parse_entries(header: dict[str, Any], path: str) -> list[_Entry]:
    """In the order of their bytes, which must have no gap or overlap."""
    entries = sorted((_parse_entry(name, each, path) for name, each in header.items()), key=lambda e: e[:2])
    at = 0
    for entry in entries:
        if entry.start != at:
            message = f"its bytes start at {entry.start:,}, where those before it end at {at:,}"
            raise CorruptFileError(message, where=f"{path}, tensor {entry.name!r}", hint=AGAIN)
        at = entry.stop
    return entries


def _parse_entry(name: str, fields: Any, path: str) -> _Entry:
    where = f"{path}, tensor {name!r}"
    match fields:
        case {"dtype": str(code), "shape": list(dims), "data_offsets": [int(start), int(stop)]} if (
            start <= stop and set(map(type, dims)) <= {int}
        ):
            dtype = DTYPES[DTYPE_NAMES[code]] if code in DTYPE_NAMES else opaque(code)
            shape = checked_shape(dims, where=where)
        case _:
            raise CorruptFileError("its dtype, shape or data_offsets is invalid", where=where, hint=AGAIN)
    needed = dtype.nbytes(math.prod(shape))
    if dtype.bits and stop - start != needed:
        message = f"expected {needed:,} bytes for {dtype} {list(shape)}, found {stop - start:,}"
        raise CorruptFileError(message, where=where, hint=AGAIN)
    return _Entry(start, stop, name, dtype, shape)


def _check_size(source: Source, expected: int) -> tuple[Diagnosis | None, int]:
    """What the size shows to be wrong, and how many of the first bytes can still be trusted."""
    excess = source.size - expected
    if excess == 0:
        return None, source.size
    found = wrong_size(source, expected)
    if found.kind != "long-file":
        return found, source.size if found.kind == "cut-file" else 0
    is_padding = excess <= _MAX_PADDING_NBYTES and not any(Span(source, expected, excess).read())
    return found, expected if is_padding else 0
