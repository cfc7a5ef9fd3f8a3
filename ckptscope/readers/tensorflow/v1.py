"""V1 checkpoints: tables whose values are protobuf messages, one for each part of a tensor.

The empty key of each shard lists the parts that it holds.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ckptscope.errors import AGAIN, ChecksumError, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_HEADER_NBYTES, check_limit
from ckptscope.model import DType, MissingStorage, Model, Problem, RawStorage, Storage, Tensor, TensorMap
from ckptscope.model.storage.base import Values
from ckptscope.model.storage.strided import box_shape
from ckptscope.model.storage.tiled import Tile, tiled
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common import wire
from ckptscope.readers.common.diagnose import explain, problem_of
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.files import Checkpoint, v1_shard_count
from ckptscope.readers.tensorflow.schema import Message, parse, text
from ckptscope.readers.tensorflow.slices import box_of, slice_key
from ckptscope.readers.tensorflow.table import MAX_SNAPPY_RATIO, Block, read_blocks
from ckptscope.readers.tensorflow.tensor_proto import PACKED_FIELDS, listed_values
from ckptscope.sources import Source, Span
from ckptscope.sources.checksum import Digest

_TO_TENSOR = (2, 3)
"""SavedTensorSlices.data, then SavedSlice.data."""
_MAX_CHECKED_AT_OPEN_NBYTES = 1 << 20
"""A block ends with a tensor of any size, so verifying the metadata in a larger one would read weights."""


@dataclass
class _Listed:
    dtype: DType
    shape: tuple[int, ...]
    parts: list[Tile] = field(default_factory=list)


def read_v1(checkpoint: Checkpoint) -> Model:
    listed: dict[str, _Listed] = {}
    sources, errors = [], []
    for table in checkpoint.files:
        try:
            sources.append(table.open())
            _list_shard(sources[-1], listed)
        except CkptscopeError as error:
            errors.append(error)
    if errors and not listed:
        for source in sources:
            source.close()
        raise errors[0]
    problems = [*map(problem_of, errors), *_missing_shards(checkpoint)]
    tensors = []
    for name, each in sorted(listed.items()):
        try:
            storage = tiled(each.parts, each.dtype, each.shape, where=f"{checkpoint.path}, tensor {name!r}")
        except CkptscopeError as error:
            problems.append(problem_of(error, [name]))
            storage = MissingStorage(error)
        tensors.append(Tensor(name, each.dtype, each.shape, storage))
    return Model(
        checkpoint.path,
        "tf-checkpoint-v1",
        TensorMap(tensors),
        problems=tuple(problems),
        sources=tuple(sources),
    )


def _missing_shards(checkpoint: Checkpoint) -> Iterator[Problem]:
    count = v1_shard_count(checkpoint.files[0])
    if count > len(checkpoint.files):
        names = (f"{checkpoint.name}-{number:05}-of-{count:05}" for number in range(count))
        first = next((name for name in names if not checkpoint.folder.file(name)), checkpoint.name)
        message = (
            f"{checkpoint.folder.location / first}: is missing; only {len(checkpoint.files)} of {count}"
            " shards are there, and tensors that are in the others alone are not listed"
        )
        yield Problem("missing-file", message, "Copy it from where the checkpoint was saved.")


def _list_shard(source: Source, listed: dict[str, _Listed]) -> None:
    blocks = read_blocks(source)
    bounds = [block.bound for block in blocks]
    for entry in _read_listing(source, blocks).tensor:
        name = text(entry.name)
        where = f"{source.path}, tensor {name!r}"
        dtype, shape = dtype_of(entry.type), checked_shape([dim.size for dim in entry.shape.dim], where=where)
        whole = listed.setdefault(name, _Listed(dtype, shape))
        if (whole.dtype, whole.shape) != (dtype, shape):
            hint = "The shards may be from different saves."
            raise CorruptFileError("has another type or shape in an earlier shard", where=where, hint=hint)
        for each in entry.slice:
            box = box_of(each.extent, shape, where=where)
            key = slice_key(name.encode(errors="surrogateescape"), each.extent)
            block = blocks[min(bisect.bisect_left(bounds, key), len(blocks) - 1)]
            whole.parts.append(
                Tile(box, SavedSliceStorage(block, key, dtype, math.prod(box_shape(box)), where))
            )


def _read_listing(source: Source, blocks: list[Block]) -> Message:
    try:
        if blocks and blocks[0].span.nbytes <= _MAX_CHECKED_AT_OPEN_NBYTES:
            blocks[0].check()
        span = blocks[0].find(b"") if blocks else None
    except CorruptFileError as error:
        raise explain(source, error) from None
    if span is not None:
        check_limit("the size of the list of tensors", span.nbytes, MAX_HEADER_NBYTES, where=source.path)
        header = parse("SavedTensorSlices", span.read(), where=source.path)
        if header.HasField("meta"):
            return header.meta
    raise UnsupportedError(
        "is a sorted table, but no V1 checkpoint",
        where=source.path,
        hint="If it is a checkpoint's index, its name must end in .index.",
    )


class SavedSliceStorage(Storage):
    """One part. The checksum is its block's, which is verified once for all the parts in it."""

    has_checksum = True

    def __init__(self, block: Block, key: bytes, dtype: DType, count: int, where: str) -> None:
        self._block = block
        self._key = key
        self._dtype = dtype
        self._count = count
        self._where = where

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        try:
            if self._raw is not None:
                return self._raw.read(start, stop, None, out)
            self._block.check()
            values = listed_values(self._proto(), self._dtype)
            if len(values) != self._count:
                message = f"expected {self._count:,} values, found {len(values):,}"
                raise CorruptFileError(message, where=self._where, hint=AGAIN)
            return values[start:stop]
        except CorruptFileError:
            self._check()
            raise

    def verify(self, digest: Digest, name: str) -> None:
        self._check()

    def _check(self) -> None:
        try:
            self._block.check()
        except ChecksumError as error:
            raise ChecksumError(error.message, where=self._where, hint=error.hint) from None

    def number(self) -> int | float | None:
        """A scalar's value without numpy."""
        if self._block.span.nbytes <= _MAX_CHECKED_AT_OPEN_NBYTES:
            self._check()
        proto = self._proto()
        return next(iter([*proto.int64_val, *proto.int_val, *proto.float_val, *proto.double_val]), None)

    def _message(self) -> Span:
        span = self._block.find(self._key)
        if span is None:
            raise CorruptFileError("is listed, but its values are not stored", where=self._where, hint=AGAIN)
        return span

    def _proto(self) -> Message:
        return parse("SavedTensorSlices", self._message().read(), where=self._where).data.data

    @cached_property
    def _raw(self) -> RawStorage | None:
        """The values in place, if their type is stored unencoded."""
        if self._dtype.name not in PACKED_FIELDS:
            return None
        source, offset, nbytes = self._message()
        for number in (*_TO_TENSOR, PACKED_FIELDS[self._dtype.name]):
            found = [each for each in wire.fields(source, offset, offset + nbytes) if each.number == number]
            if len(found) != 1 or found[0].wire_type != wire.LENGTH:
                return None
            offset, nbytes = found[0].offset, found[0].value
        fits = nbytes == self._dtype.nbytes(self._count)
        return RawStorage(Span(source, offset, nbytes), self._dtype) if fits else None

    @property
    def granule(self) -> int:
        return 1 if self._dtype.name in PACKED_FIELDS else max(self._count, 1)

    @property
    def stored_nbytes(self) -> int | None:
        try:
            return self._message().nbytes
        except CorruptFileError:
            return None

    @property
    def is_remote(self) -> bool:
        return self._block.span.source.is_remote

    @property
    def fault(self) -> CkptscopeError | None:
        if self._count <= self._block.span.nbytes * MAX_SNAPPY_RATIO:
            return None
        message = f"its {self._count:,} values cannot be in a block of {self._block.span.nbytes:,} bytes"
        return CorruptFileError(message, where=self._where, hint=AGAIN)
