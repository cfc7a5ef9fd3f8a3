"""The scalars in TensorBoard's event files.

A record is its length (u64, little-endian), a masked CRC of those 8 bytes, an Event, and its masked CRC.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from ckptscope.errors import CkptscopeError, FileChangedError
from ckptscope.model import Kind, Problem
from ckptscope.readers.common.diagnose import diagnose, problem_of
from ckptscope.readers.tensorflow.schema import Message, parse, text
from ckptscope.readers.tensorflow.table import unmask
from ckptscope.readers.tensorflow.tensor_proto import tensor_from_proto
from ckptscope.sources import Location, Source
from ckptscope.sources.checksum import Crc

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FLOAT = struct.Struct("<f")
_DT_FLOAT = 1
_NUMBERS = frozenset({Kind.FLOAT, Kind.INT, Kind.UINT, Kind.BOOL})
_CHUNK_NBYTES = 1 << 20
_MAX_EVENT_NBYTES = 32 << 20
"""A larger event is a graph or a video, and is passed over."""
_MAX_REOPENINGS = 8
_SESSION_START = 1


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float


class Restart(NamedTuple):
    """A run was resumed, and has abandoned what it logged from this step on."""

    step: int


def file_age(file: Location) -> list[int]:
    """After `tfevents` come the time in seconds, the host, and perhaps a process id and a serial number."""
    return [
        int(word) for word in re.findall(r"(?<=\.)[0-9]{1,20}(?=\.|$)", file.name.partition("tfevents")[2])
    ]


class EventFile:
    """A file that may still be growing. It is open only while it is read."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._offset = 0
        self._damaged = 0
        self._ending: Problem | None = None

    @property
    def problems(self) -> list[Problem]:
        """What kept the last read from the file's end, and any records that were passed over."""
        found = [self._ending] if self._ending else []
        if self._damaged:
            message = f"{self._location}: left out {self._damaged:,} of its records, which are damaged"
            found.append(Problem("damaged-file", message))
        return found

    def new_scalars(self) -> Iterator[Scalar | Restart]:
        """Those that were written since the last call."""
        self._ending = None
        try:
            with closing(self._location.open()) as source:
                if source.size < self._offset:
                    self._offset = self._damaged = 0
                for record in self._records(source):
                    try:
                        yield from _scalars(parse("Event", record, where=source.path), source.path)
                    except CkptscopeError:
                        self._damaged += 1
        except CkptscopeError as error:
            self._ending = problem_of(error)

    def _records(self, source: Source) -> Iterator[bytes]:
        chunks = _Chunks(self._location, source)
        while self._offset + _HEADER.size <= source.size:
            header = chunks.read(self._offset, _HEADER.size)
            nbytes, crc = _HEADER.unpack(header)
            if Crc.CASTAGNOLI.of(header[:8]) != unmask(crc):
                self._ending = _unreadable_rest(source, self._offset)
                return
            start = self._offset + _HEADER.size
            if start + nbytes + _FOOTER.size > source.size:
                break
            body = chunks.read(start, nbytes + _FOOTER.size) if nbytes <= _MAX_EVENT_NBYTES else None
            self._offset = start + nbytes + _FOOTER.size
            if body is None:
                continue
            if Crc.CASTAGNOLI.of(record := body[:nbytes]) == unmask(_FOOTER.unpack_from(body, nbytes)[0]):
                yield record
            else:
                self._damaged += 1
        if self._offset < source.size:
            message = f"{source.path}: its last record is half-written, and is left out"
            self._ending = Problem("unfinished", message, is_warning=True)


class _Chunks:
    """Reads ahead, in a file that is only ever appended to."""

    def __init__(self, location: Location, source: Source) -> None:
        self._location = location
        self._source = source
        self._start = 0
        self._data = b""

    def read(self, offset: int, nbytes: int) -> bytes:
        if offset + nbytes > self._start + len(self._data):
            wanted = max(nbytes, min(_CHUNK_NBYTES, self._source.size - offset))
            self._start, self._data = offset, self._fetch(offset, wanted)
        return self._data[offset - self._start : offset - self._start + nbytes]

    def _fetch(self, offset: int, nbytes: int) -> bytes:
        """A source refuses to read once its file has grown, so a live file is opened afresh."""
        for _ in range(_MAX_REOPENINGS):
            with suppress(FileChangedError), closing(self._location.open()) as source:
                return source.span(offset, nbytes, "events").read()
        return self._source.span(offset, nbytes, "events").read()


def _unreadable_rest(source: Source, offset: int) -> Problem:
    cause = diagnose(source)
    fault = cause.message if cause else "is damaged"
    message = f"{source.path}: {fault}; no event from byte {offset:,} on can be read"
    return Problem(cause.kind if cause else "damaged-file", message, cause.hint if cause else None)


def _scalars(event: Message, where: str) -> Iterator[Scalar | Restart]:
    if event.session_log.status == _SESSION_START:
        yield Restart(event.step)
    for value in event.summary.value:
        kind = value.WhichOneof("value")
        if kind == "simple_value":
            yield Scalar(text(value.tag or value.node_name), event.step, value.simple_value)
        elif kind == "tensor" and (number := _number(value, where)) is not None:
            yield Scalar(text(value.tag or value.node_name), event.step, number)


def _number(value: Message, where: str) -> float | None:
    """Some writers name the plugin only in a tag's first event, so a lone number with none is a scalar."""
    plugin, proto = value.metadata.plugin_data.plugin_name, value.tensor
    if plugin != "scalars" and (plugin or proto.tensor_shape.dim):
        return None
    if proto.dtype == _DT_FLOAT and len(content := proto.tensor_content) == _FLOAT.size:
        return float(_FLOAT.unpack(content)[0])
    tensor = tensor_from_proto("scalar", proto, where=where)
    if tensor.size != 1 or tensor.dtype.kind not in _NUMBERS:
        return None
    return float(tensor.numpy().item())
