"""GGUF, llama.cpp's format: a header, then the tensors' bytes, each padded to the alignment."""

from __future__ import annotations

import math
from dataclasses import replace

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError
from ckptscope.model import (
    Kind,
    Model,
    Problem,
    QuantizedWeight,
    RawStorage,
    Role,
    Storage,
    Tensor,
    TensorMap,
    Usage,
)
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers.common.diagnose import (
    Diagnosis,
    explain,
    lost_storage,
    wrong_size,
    zero_tail_among,
)
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.roles import guess_usage
from ckptscope.readers.common.shards import read_with_siblings
from ckptscope.readers.gguf.header import Header, read_header
from ckptscope.readers.gguf.types import BlockStorage, dtype_of
from ckptscope.sources import Location, Source, Span


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    model = read_with_siblings(location, source, options, _read_part)
    parts = model.metadata.get("split.count")
    if not isinstance(parts, int) or parts <= len(model.sources) or model.problems:
        return model
    message = f"{model.path}: is one of the {parts:,} parts of a split model, and the others were not found"
    hint = f"Keep them in one folder, named as NAME-00001-of-{parts:05}.gguf."
    return replace(model, problems=(Problem("missing-file", message, hint),))


def _read_part(source: Source) -> Model:
    try:
        header = read_header(source)
        placed = _place(header, source)
    except CkptscopeError as error:
        raise explain(source, error) from None
    fault = _check_size(source, header, placed)
    listed, lost = [], []
    for tensor, span in placed:
        if fault and span.nbytes and (fault.kind != "cut-file" or span.offset + span.nbytes > source.size):
            lost.append(tensor.name)
            tensor = replace(tensor, storage=lost_storage(fault, source.path, tensor.name))
        listed.append(tensor)
    if fault is None:
        problem = zero_tail_among(source, placed)
    else:
        problem = fault.with_loss(len(lost), len(listed)).problem(source.path, lost)
    tensors = TensorMap(listed)
    # A block type that cannot be read here holds weights all the same.
    unread = {tensor.name: Usage(Role.PARAMETER) for tensor in listed if tensor.dtype.kind is Kind.OPAQUE}
    usage = guess_usage(tensors) | unread
    problems = (problem,) if problem else ()
    quantized = {
        tensor.name: QuantizedWeight(dtype.name, dtype.bits / dtype.block, (tensor.name,), _as_floats)
        for tensor in listed
        if (dtype := tensor.dtype).block > 1
    }
    model = Model(source.path, "gguf", tensors, usage, metadata=header.metadata, problems=problems)
    return replace(model, sources=(source,), schemes=quantized)


def _as_floats(blocks: Tensor) -> Tensor:
    """A block holds its own scales, so its storage already gives real values."""
    return blocks if blocks.dtype.kind is Kind.OPAQUE else replace(blocks, dtype=DTYPES["float32"])


def _place(header: Header, source: Source) -> list[tuple[Tensor, Span]]:
    """The tensors in the order of their bytes. One of unknown size reaches to the next."""
    data_start = _padded(header.end, header.alignment)
    infos = sorted(header.tensors, key=lambda info: (info.offset, 0 not in info.shape))
    limits = [info.offset for info in infos[1:]]
    placed = []
    for info, limit in zip(infos, [*limits, None], strict=False):
        dtype = dtype_of(info.type_code, is_little_endian=header.byteorder == "little")
        room = max((source.size - data_start if limit is None else limit) - info.offset, 0)
        nbytes = dtype.nbytes(math.prod(info.shape)) if dtype.bits else room
        overlaps = limit is not None and nbytes > room
        if overlaps or info.offset % header.alignment or (info.shape or (1,))[-1] % dtype.block:
            message = (
                f"{dtype} {list(info.shape)} at offset {info.offset:,} does not fit its blocks or its place"
            )
            raise CorruptFileError(message, where=f"{source.path}, tensor {info.name!r}", hint=AGAIN)
        span = Span(source, data_start + info.offset, nbytes)
        is_plain = dtype.bits and dtype.block == 1
        storage: Storage = (
            RawStorage(span, dtype, None, header.byteorder) if is_plain else BlockStorage(span, dtype)
        )
        placed.append((Tensor(info.name, dtype, info.shape, storage), span))
    return placed


def _check_size(source: Source, header: Header, placed: list[tuple[Tensor, Span]]) -> Diagnosis | None:
    if not placed:
        return None
    end = placed[-1][1].offset + placed[-1][1].nbytes
    padded = _padded(end, header.alignment)
    # Writers pad the last tensor or leave it be; bytes that were added on the way leave values there.
    if end <= source.size <= padded and not any(Span(source, end, min(source.size - end, 4096)).read()):
        return None
    return wrong_size(source, padded if source.size > padded else end)


def _padded(offset: int, alignment: int) -> int:
    return offset + -offset % alignment
