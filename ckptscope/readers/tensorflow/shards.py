"""The data files of a V2 checkpoint: finding each, and telling what is wrong with it."""

from __future__ import annotations

import heapq
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Literal, TypeAlias

from ckptscope.errors import AGAIN, ChecksumError, CkptscopeError, CorruptFileError, NotFoundError
from ckptscope.model import DType, RawStorage, Storage
from ckptscope.model.storage.base import Values
from ckptscope.readers.common.diagnose import (
    Diagnosis,
    ExplainedChecksumError,
    diagnose,
    text_mode,
    wrong_file_type,
    zero_tail,
    zeros_from,
)
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.files import Checkpoint, prefix_of, without_copy_mark
from ckptscope.readers.tensorflow.schema import Message, parse
from ckptscope.readers.tensorflow.table import read_blocks, unmask
from ckptscope.readers.tensorflow.tensor_proto import string_lengths
from ckptscope.sources import Location, Source, Span
from ckptscope.sources.checksum import Checksum, Crc, Digest

_MAX_PROBES = 8
_MAX_PROBE_NBYTES = 16 << 20
_MAX_PADDING_NBYTES = 4096
_MAX_SIBLINGS = 32


Extent: TypeAlias = tuple[int, int, int]
"""The offset and size of some bytes of a shard, and their CRC by the index."""


def index_entries(index: Source) -> Iterator[tuple[bytes, Message]]:
    """Every key with its entry, the parts of partitioned variables among them."""
    for block in read_blocks(index):
        for key, value in block.entries():
            if key:
                yield key, parse("BundleEntryProto", value, where=index.path)


def pick_probe_extents(extents: Sequence[Extent]) -> tuple[Extent, ...]:
    """A few tensors that tell whether a file is the right one: large ones, since small ones seldom change."""
    cheap = [extent for extent in extents if extent[0] >= 0 and 0 < extent[1] <= _MAX_PROBE_NBYTES]
    return tuple(heapq.nlargest(_MAX_PROBES, cheap, key=itemgetter(1)))


@dataclass
class Shard:
    source: Source
    expected_nbytes: int
    probe_extents: tuple[Extent, ...]
    index: Location

    def inspect(self) -> tuple[Diagnosis | None, int]:
        """What its size shows to be wrong, and how many of its first bytes may still be sound."""
        source, excess = self.source, self.source.size - self.expected_nbytes
        if excess == 0 or (0 < excess < _MAX_PADDING_NBYTES and not any(self._excess())):
            return None, source.size
        found = diagnose(source, self.expected_nbytes)
        if found is None or found.kind == "zero-tail":
            message = f"has {source.size:,} bytes, where its index accounts for {self.expected_nbytes:,}"
            return Diagnosis("long-file", message, "The two may be from different saves."), source.size
        if found.kind == "text-mode":
            return found, max(min(len(source.head.partition(b"\n")[0]), source.size) - 1, 0)
        return found, source.size if found.kind == "cut-file" else 0

    def _excess(self) -> bytes:
        return Span(self.source, self.expected_nbytes, self.source.size - self.expected_nbytes).read()

    def mismatch(self, span: Span, name: str) -> ChecksumError:
        """The error for a tensor that fails its checksum, with the cause if one shows."""
        in_zeros = self._zeros_from is not None and span.offset + span.nbytes > self._zeros_from
        cause = zero_tail(self.source) if in_zeros else self._cause
        message = f"the {span.nbytes:,} bytes at offset {span.offset:,} fail their checksum"
        where = f"{self.source.path}, tensor {name!r}"
        if cause is None:
            return ChecksumError(
                message, where=where, hint=f"{AGAIN} `ckptscope check` lists all that is affected."
            )
        error = ExplainedChecksumError(f"{message}: the file {cause.message}", where=where, hint=cause.hint)
        error.cause = cause.problem(self.source.path)
        return error

    @cached_property
    def _zeros_from(self) -> int | None:
        return zeros_from(self.source)

    @cached_property
    def _cause(self) -> Diagnosis | None:
        found = self.as_found()
        failed = len(set(found) - set(self.probe_extents))
        if 2 * failed > len(found) and (cause := wrong_file_type(self.source) or text_mode(self.source)):
            return cause
        if failed and (other := self._fitting_index(found)):
            message = f"is from another save: it fits {other.name}, not {self.index.name}"
            return Diagnosis("mixed-saves", message, "Put each index with the data that was saved with it.")
        if failed >= 2 and 2 * failed > len(found) and self.source.size == self.expected_nbytes:
            message = f"has the right size, yet {failed} of {len(found)} tensors tried fail: another save?"
            return Diagnosis("mixed-saves", message, "Copy the index and the data of one save together.")
        return None

    def as_found(self) -> tuple[Extent, ...]:
        """The probe extents, with the CRCs that their bytes have."""
        present = [(at, nbytes) for at, nbytes, _ in self.probe_extents if at + nbytes <= self.source.size]
        return tuple(
            (at, nbytes, Crc.CASTAGNOLI.of_span(Span(self.source, at, nbytes))) for at, nbytes in present
        )

    def _fitting_index(self, found: tuple[Extent, ...]) -> Location | None:
        folder = Folder(self.index.parent)
        names = [name for name in folder.names if name.lower().endswith(".index") and name != self.index.name]
        for name in names[-_MAX_SIBLINGS:]:
            with suppress(CkptscopeError), closing((folder.location / name).open()) as source:
                entries = (entry for _, entry in index_entries(source))
                if set(found) <= {(entry.offset, entry.size, unmask(entry.crc32c)) for entry in entries}:
                    return folder.location / name
        return None


def open_shard(
    checkpoint: Checkpoint, index: Location, suffix: str, nbytes: int, probe_extents: tuple[Extent, ...]
) -> Shard:
    """The shard whose name ends in `suffix`, or else a renamed file whose size and checksums fit."""
    name = checkpoint.name + suffix
    if file := checkpoint.folder.file(name):
        return Shard(file.open(), nbytes, probe_extents, index)
    for other in _misnamed_shards(checkpoint, suffix) if probe_extents else ():
        with suppress(CkptscopeError):
            shard = Shard((checkpoint.folder.location / other).open(), nbytes, probe_extents, index)
            if shard.source.size == nbytes and shard.as_found() == probe_extents:
                return shard
            shard.source.close()
    checkpoint.folder.check_access(name)
    raise NotFoundError(
        f"is missing ({nbytes:,} bytes are expected)",
        where=str(checkpoint.folder.location / name),
        hint="The values are in this file; copy it from where the checkpoint was saved.",
    )


def _misnamed_shards(checkpoint: Checkpoint, suffix: str) -> list[str]:
    """Shards that are named as a copy of this checkpoint's, or that have no index of their own."""
    folder, own = checkpoint.folder, without_copy_mark(checkpoint.name)
    prefixes = {name: prefix_of(name) or name for name in folder.names if suffix in name.lower()}
    return [
        name
        for name, prefix in prefixes.items()
        if without_copy_mark(prefix) == own or not folder.file(f"{prefix}.index")
    ][:_MAX_SIBLINGS]


@dataclass(slots=True)
class BundleStorage(Storage):
    """Raw values in a shard. A listing makes one for every tensor, so all else waits until they are read."""

    shard: Shard
    extent: Extent
    dtype: DType
    byteorder: Literal["little", "big"]
    has_checksum = True

    @property
    def span(self) -> Span:
        return Span(self.shard.source, *self.extent[:2])

    @property
    def crc(self) -> int:
        return self.extent[2]

    @property
    def _raw(self) -> RawStorage:
        return RawStorage(self.span, self.dtype, Checksum(Crc.CASTAGNOLI, self.crc), self.byteorder)

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        return self._raw.read(start, stop, digest, out)

    def verify(self, digest: Digest, name: str) -> None:
        if digest.value != self.crc:
            raise self.shard.mismatch(self.span, name)

    @property
    def granule(self) -> int:
        return 1 if self.dtype.bits % 8 == 0 else self._raw.granule

    @property
    def stored_nbytes(self) -> int:
        return self.extent[1]

    @property
    def is_remote(self) -> bool:
        return self.shard.source.is_remote

    def number(self) -> int | float | None:
        """A scalar's value without numpy, or None if it is damaged or of an unusual type."""
        code = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}.get(self.dtype.name)
        data = self.span.read()
        if code is None or Crc.CASTAGNOLI.of(data) != self.crc:
            return None
        value: int | float = struct.unpack(("<" if self.byteorder == "little" else ">") + code, data)[0]
        return value


@dataclass(frozen=True, slots=True)
class StringStorage(Storage):
    """Layout: each length as a varint, a checksum of the lengths (4 bytes), then the strings."""

    name: str
    stored: BundleStorage
    count: int
    has_checksum = True

    def strings(self) -> list[bytes]:
        data = self.stored.span.read()
        lengths, at = string_lengths(data, self.count)
        # The CRC is not of the stored bytes: it takes each length as a uint32, or a uint64 if it needs one.
        fixed = b"".join(n.to_bytes(8 if n >> 32 else 4, self.stored.byteorder) for n in lengths)
        crc = Crc.CASTAGNOLI.of(memoryview(data)[at:], Crc.CASTAGNOLI.of(fixed))
        if crc != self.stored.crc:
            raise self.stored.shard.mismatch(self.stored.span, self.name)
        at += 4
        if self.count and (len(lengths) != self.count or at + sum(lengths) != len(data)):
            where = f"{self.stored.span.source.path}, tensor {self.name!r}"
            raise CorruptFileError(f"its bytes are not {self.count:,} strings", where=where, hint=AGAIN)
        return [data[at : (at := at + length)] for length in lengths]

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        return np.array(self.strings()[start:stop], object)

    @property
    def granule(self) -> int:
        return max(self.count, 1)

    @property
    def stored_nbytes(self) -> int:
        return self.stored.span.nbytes

    @property
    def is_remote(self) -> bool:
        return self.stored.is_remote
