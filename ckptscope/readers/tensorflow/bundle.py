"""V2 checkpoints: a table of entries (`.index`) that point into shards of raw data.

The empty key holds the header. A partitioned variable's entry lists its parts, and each part
has an entry of its own under a key that starts with a zero byte.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.model import DType, Kind, MissingStorage, Model, Problem, Storage, Tensor, TensorMap
from ckptscope.model.storage.strided import box_shape
from ckptscope.model.storage.tiled import Tile, tiled
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import Diagnosis, explain, problem_of
from ckptscope.readers.tensorflow.dtypes import dtype_of
from ckptscope.readers.tensorflow.files import Checkpoint
from ckptscope.readers.tensorflow.schema import Message, parse, parse_each
from ckptscope.readers.tensorflow.shards import (
    BundleStorage,
    Extent,
    Shard,
    StringStorage,
    open_shard,
    pick_probe_extents,
)
from ckptscope.readers.tensorflow.slices import box_of, slice_key
from ckptscope.readers.tensorflow.table import read_blocks, unmask
from ckptscope.sources import Location, Source

_VERSION = 1
_BIG_ENDIAN = 1
_SHAPE_TAG = 0x12


@dataclass(frozen=True, slots=True)
class _Layout:
    """What many entries share."""

    dtype: DType
    shape: tuple[int, ...]
    nbytes: int | None
    """None where it does not follow from the shape."""
    fault: CkptscopeError | None = None


_Entry: TypeAlias = tuple[_Layout, int, Extent, tuple[Message, ...]]
"""Layout, shard, bytes and parts. Named tuples would add a fifth to the time of a long listing."""


class _Loss(NamedTuple):
    """A fault of one file or entry, and the tensors that it has cost."""

    kind: str
    error: CkptscopeError
    tensors: list[str]


def read_bundle(checkpoint: Checkpoint, index: Location) -> Model:
    source = index.open()
    try:
        return _Bundle(checkpoint, index, source).read()
    except CkptscopeError:
        source.close()
        raise


class _Bundle:
    def __init__(self, checkpoint: Checkpoint, index: Location, source: Source) -> None:
        self._checkpoint = checkpoint
        self._index = index
        self._source = source
        self._byteorder: Literal["little", "big"] = "little"
        self._shard_count = len(checkpoint.data) or 1
        self._layouts: dict[tuple[int, bytes], _Layout] = {}
        self._entries: dict[bytes, _Entry] = {}
        self._shards: dict[int, tuple[Shard, int]] = {}
        """Each with the count of its first bytes that may be sound."""
        self._losses: dict[int, _Loss] = {}
        self._problems: list[Problem] = []
        self._notes: list[str] = []

    def read(self) -> Model:
        self._read_index()
        self._open_shards()
        tensors = TensorMap([self._tensor(key, entry) for key, entry in self._entries.items() if key[0]])
        for kind, error, names in self._losses.values():
            lost = tuple(dict.fromkeys(names))
            message = f"{error.summary}; {len(lost):,} of {len(tensors):,} tensors lost"
            is_warning = kind == "long-file"
            self._problems.append(
                Problem(kind, message if lost else error.summary, error.hint, lost, is_warning)
            )
        return Model(
            self._checkpoint.path,
            "tf-checkpoint",
            tensors,
            problems=tuple(self._problems),
            notes=tuple(self._notes),
            sources=(self._source, *(shard.source for shard, _ in self._shards.values())),
        )

    def _read_index(self) -> None:
        errors = []
        for block in read_blocks(self._source):
            try:
                values = dict(block.entries())
                if (header := values.pop(b"", None)) is not None:
                    self._parse_header(header)
                self._parse_entries(values)
            except CorruptFileError as error:
                errors.append(error)
        if errors:
            cause = explain(self._source, errors[0])
            if not self._entries:
                raise cause
            message = f"{cause.summary}; the tensors of {len(errors):,} of its blocks are not listed"
            self._problems.append(Problem("damaged-file", message, cause.hint))

    def _parse_header(self, value: bytes) -> None:
        header = parse("BundleHeaderProto", value, where=self._source.path)
        if header.version.min_consumer > _VERSION:
            message = f"needs version {header.version.min_consumer} of the checkpoint format"
            raise UnsupportedError(message, where=self._source.path, hint="Try a newer ckptscope.")
        self._shard_count = header.num_shards
        self._byteorder = "big" if header.endianness == _BIG_ENDIAN else "little"

    def _parse_entries(self, values: dict[bytes, bytes]) -> None:
        layouts, entries = self._layouts, self._entries
        parsed = parse_each("BundleEntryProto", values.values(), where=self._source.path)
        for (key, value), entry in zip(values.items(), parsed, strict=True):
            # The type and the shape come first, and their bytes are the quickest key to what they mean.
            is_usual = len(value) > 4 and value[2] == _SHAPE_TAG and value[3] < 0x80
            kind = (entry.dtype, value[: 4 + value[3]] if is_usual else value)
            layout = layouts.get(kind) or layouts.setdefault(kind, self._layout(entry))
            nbytes = entry.size
            extent = (entry.offset, nbytes, unmask(entry.crc32c))
            entries[key] = layout, entry.shard_id, extent, () if nbytes else tuple(entry.slices)

    def _layout(self, entry: Message) -> _Layout:
        dtype = dtype_of(entry.dtype)
        try:
            shape = checked_shape([dim.size for dim in entry.shape.dim], where=self._source.path)
        except CkptscopeError as error:
            return _Layout(dtype, (), None, error)
        return _Layout(dtype, shape, dtype.nbytes(math.prod(shape)) if dtype.bits else None)

    def _open_shards(self) -> None:
        """All at once, so that they outlive a training run that deletes its old checkpoints."""
        everything: dict[int, list[Extent]] = defaultdict(list)
        plain: dict[int, list[Extent]] = defaultdict(list)
        for layout, number, extent, slices in self._entries.values():
            if not slices:
                everything[number].append(extent)
                if layout.nbytes is not None:
                    plain[number].append(extent)
        suffixes = {number: f".data-{number:05}-of-{self._shard_count:05}" for number in everything}
        self._index.open_ahead(self._checkpoint.name + suffix for suffix in suffixes.values())
        for number, extents in sorted(everything.items()):
            suffix = suffixes[number]
            nbytes = max(0, max([offset + nbytes for offset, nbytes, _ in extents]))
            try:
                shard = open_shard(
                    self._checkpoint, self._index, suffix, nbytes, pick_probe_extents(plain[number])
                )
                self._add_shard(number, shard, *shard.inspect())
            except CkptscopeError as error:
                self._losses[number] = _Loss(problem_of(error).kind, error, [])
                continue
            if not shard.source.path.lower().endswith((self._checkpoint.name + suffix).lower()):
                self._notes.append(
                    f"paired {self._index.name} with {shard.source.path}, whose size and checksums fit"
                )

    def _add_shard(self, number: int, shard: Shard, fault: Diagnosis | None, sound_nbytes: int) -> None:
        self._shards[number] = (shard, sound_nbytes)
        # A damaged index accounts for only a part of its shards.
        if fault is not None and not (self._problems and fault.kind == "long-file"):
            self._losses[number] = _Loss(fault.kind, fault.error(shard.source.path), [])

    def _tensor(self, key: bytes, entry: _Entry) -> Tensor:
        name = key.decode("utf-8", "surrogateescape")
        layout, _, _, slices = entry
        try:
            if layout.fault is not None:
                raise layout.fault
            storage = self._join(key, name, entry) if slices else self._storage(name, entry)
        except CkptscopeError as error:
            self._problems.append(problem_of(error, [name]))
            storage = MissingStorage(error)
        return Tensor(name, layout.dtype, layout.shape, storage)

    def _join(self, key: bytes, name: str, entry: _Entry) -> Storage:
        layout, _, _, slices = entry
        dtype, shape = layout.dtype, layout.shape
        parts = []
        for each in slices:
            box = box_of(each.extent, shape, where=self._where(name))
            part = self._entries.get(slice_key(key, each.extent))
            if part is None or (part[0].dtype, part[0].shape) != (dtype, box_shape(box)):
                raise CorruptFileError(
                    "a part of it is not in the index", where=self._where(name), hint=AGAIN
                )
            storage = self._storage(name, part)
            if isinstance(storage, MissingStorage):
                return storage
            parts.append(Tile(box, storage))
        return tiled(parts, dtype, shape, where=self._where(name))

    def _storage(self, name: str, entry: _Entry) -> Storage:
        layout, number, extent, _ = entry
        dtype, shape, needed = layout.dtype, layout.shape, layout.nbytes
        offset, nbytes, _ = extent
        is_string = needed is None and dtype.kind is Kind.STRING
        if offset < 0 or (nbytes != needed and (needed is not None or nbytes < is_string * math.prod(shape))):
            message = f"{nbytes:,} bytes at offset {offset:,} cannot hold {dtype} {list(shape)}"
            raise CorruptFileError(message, where=self._where(name), hint=AGAIN)
        shard, sound_nbytes = self._shards.get(number, (None, 0))
        if shard is None or (nbytes and offset + nbytes > sound_nbytes):
            return self._lost(name, self._losses[number])
        storage = BundleStorage(shard, extent, dtype, self._byteorder)
        return StringStorage(name, storage, math.prod(shape)) if is_string else storage

    @staticmethod
    def _lost(name: str, loss: _Loss) -> MissingStorage:
        loss.tensors.append(name)
        error = loss.error
        message = f"{error.message}, so tensor {name!r} cannot be read"
        return MissingStorage(type(error)(message, where=error.where, hint=error.hint))

    def _where(self, name: str) -> str:
        return f"{self._source.path}, tensor {name!r}"
