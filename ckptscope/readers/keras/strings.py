"""A guard for HDF5's strings. The library fills memory of a string's stated length before it checks that.

A string of variable length is stored as that length (u32), the address of a heap and an index. h5py gives no
way to see these bytes of an attribute, so they are found in the header of its group or dataset.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

from ckptscope.sources import Source, Span

_DESCRIPTOR = struct.Struct("<I12x")
_ATTRIBUTE, _CONTINUATION = 0x0C, 0x10
_NEW_MARK = b"OHDR"
_HAS_ORDER, _HAS_PHASES, _HAS_TIMES = 0x04, 0x10, 0x20
_ATTRIBUTE_START = struct.Struct("<BxHHH")
"""The version, and the sizes of the name, the type and the shape, which the value follows."""


def is_variable(hdf5_type: Any) -> bool:
    return hasattr(hdf5_type, "is_variable_str") and bool(hdf5_type.is_variable_str())


def check_lengths(descriptors: bytes, hdf5_type: Any, source: Source) -> None:
    """Raise as h5py would unless the file can hold these strings."""
    count = sum(length for (length,) in _DESCRIPTOR.iter_unpack(descriptors))
    if count * hdf5_type.get_super().get_size() > source.size:
        raise OSError("a string is longer than the file")


def stored_values(source: Source, address: int) -> dict[bytes, bytes]:
    """By name, each attribute's first bytes: a string's descriptor. Those outside the header are left out."""
    values: dict[bytes, bytes] = {}
    for kind, body in _messages(source, address):
        if kind == _ATTRIBUTE:
            version, *sizes = _ATTRIBUTE_START.unpack_from(body)
            start = _ATTRIBUTE_START.size + (version > 2)
            at = start + sum(size + -size % 8 if version == 1 else size for size in sizes)
            name = body[start : start + sizes[0] - 1].partition(b"\0")[0]
            values[name] = values.get(name, b"") + body[at : at + _DESCRIPTOR.size]
    return values


def _messages(source: Source, address: int) -> Iterator[tuple[int, bytes]]:
    """A header is chunks of messages, each with its kind and size. A continuation names another chunk."""
    start = _read(source, address, 40)
    is_new = start.startswith(_NEW_MARK)
    if is_new:
        flags = start[5]
        at, width = 6 + 16 * bool(flags & _HAS_TIMES) + 4 * bool(flags & _HAS_PHASES), 1 << (flags & 3)
        layout = struct.Struct("<BHx2x" if flags & _HAS_ORDER else "<BHx")
        chunks = [(address + at + width, int.from_bytes(start[at : at + width], "little"))]
    else:
        layout = struct.Struct("<HH4x")
        chunks = [(address + 16, int.from_bytes(start[8:12], "little"))]
    budget = source.size
    for offset, nbytes in chunks:
        if (budget := budget - nbytes) < 0:
            raise OSError("a header is longer than the file")
        chunk, at = _read(source, offset, nbytes), 0
        while at + layout.size <= len(chunk):
            kind, size = layout.unpack_from(chunk, at)
            body = chunk[at + layout.size : (at := at + layout.size + size)]
            if kind == _CONTINUATION:
                place, length = struct.unpack_from("<QQ", body)
                # The newer kind starts with a mark and ends with a checksum.
                chunks.append((place + 4, max(length - 8, 0)) if is_new else (place, length))
            yield kind, body


def _read(source: Source, offset: int, nbytes: int) -> bytes:
    return Span(source, offset, min(nbytes, source.size - offset)).read() if offset < source.size else b""
