"""An HDF5 file's datasets and attributes, through h5py. Nothing that leads to another file is followed."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import h5py

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_NESTING
from ckptscope.model import Kind, MissingStorage, RawStorage, Storage, Tensor
from ckptscope.model.dtypes import DTYPES, DType, from_numpy, opaque
from ckptscope.model.storage.base import Values, too_expanded
from ckptscope.model.storage.strided import boxes
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.keras.heaps import GuardedStream
from ckptscope.readers.keras.naming import NAME_LISTS
from ckptscope.readers.keras.strings import check_lengths, is_variable, stored_values
from ckptscope.readers.locating.signatures import HDF5_MAGIC
from ckptscope.sources import Source, Span
from ckptscope.sources.checksum import Digest
from ckptscope.sources.inflate import MAX_RATIO

_H5PY_ERRORS = (
    OSError,
    RuntimeError,
    KeyError,
    ValueError,
    TypeError,
    OverflowError,
    MemoryError,
    struct.error,
)
_BUILT_IN_FILTERS = frozenset({1, 2, 3, 4, 5, 6, 32000})
"""Any other would have HDF5 look for a plug-in."""
_END_OFFSETS = {0: 40, 1: 44, 2: 28, 3: 28}
"""Where each version of the superblock states the file's size."""
_MAX_PADDING_NBYTES = 1 << 20
"""For one read: with zeros to no end, a damaged size would have HDF5 fill any amount of memory."""


@dataclass
class Listing:
    tensors: list[Tensor] = field(default_factory=list)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those that are text, of each group by its path. A list of names is given as None."""
    skipped: list[str] = field(default_factory=list)
    """Links to other files, and groups that lie too deep."""
    damaged: list[str] = field(default_factory=list)


def stated_size(source: Source) -> int | None:
    head = source.head
    at = _END_OFFSETS.get(head[8]) if head.startswith(HDF5_MAGIC) and len(head) >= 52 else None
    has_wide_offsets = at is not None and head[13 if head[8] < 2 else 9] == 8
    return int.from_bytes(head[at : at + 8], "little") if at and has_wide_offsets else None


class _Padded(Source):
    """A cut file with zeros for its lost end, since HDF5 refuses to open one that is short."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.size = max(source.size, stated_size(source) or 0)
        self._source = source

    def read_into(self, offset: int, buffer: memoryview) -> None:
        kept = min(max(self._source.size - offset, 0), len(buffer))
        if len(buffer) - kept > _MAX_PADDING_NBYTES:
            raise OSError(f"{len(buffer):,} bytes at offset {offset:,} lie past the end")
        if kept:
            self._source.read_into(offset, buffer[:kept])
        buffer[kept:] = bytes(len(buffer) - kept)


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    try:
        with h5py.File(GuardedStream(source), "r") as file:
            yield file
    except CkptscopeError:
        raise
    except _H5PY_ERRORS as error:
        raise CorruptFileError(f"is damaged or cut short: {error}", where=source.path, hint=AGAIN) from None


def list_file(source: Source) -> Listing:
    listing = Listing()
    with _opened(_Padded(source)) as file:
        seen = {file["/"].id}
        pending: list[tuple[str, Any, str]] = [("", file, "/")]
        while pending:
            path, parent, name = pending.pop()
            try:
                pending += _visit(path, parent, name, source, listing, seen)
            except _H5PY_ERRORS:
                listing.damaged.append(path or "/")
    return listing


def _visit(
    path: str, parent: Any, name: str, source: Source, listing: Listing, seen: set[Any]
) -> list[tuple[str, Any, str]]:
    """List one entry, and give those inside it, last first."""
    kind = parent.id.links.get_info(name.encode()).type if path else h5py.h5l.TYPE_HARD
    if kind != h5py.h5l.TYPE_HARD or path.count("/") >= MAX_NESTING:
        listing.skipped += [] if kind == h5py.h5l.TYPE_SOFT else [path]  # A soft link is a second name.
        return []
    item = parent[name]
    if path and item.id in seen:
        return []
    seen.add(item.id)
    if isinstance(item, h5py.Dataset) and item.shape is not None:
        listing.tensors.append(_tensor(path, item, source))
    if not isinstance(item, h5py.Group):
        return []
    try:
        listing.attributes[path] = _texts(item, source)
    except _H5PY_ERRORS:
        listing.damaged.append(f"the attributes of /{path}")
    names = sorted(
        map(str, item), key=lambda each: (len(each) if each.isdecimal() else 0, each), reverse=True
    )
    return [(f"{path}/{each}" if path else each, item, each) for each in names]


def _texts(item: Any, source: Source) -> dict[str, str | None]:
    """Every attribute, with its value if that is one string that is safe to read, or a list of names."""
    texts: dict[str, str | None] = {key: None for key in item.attrs if isinstance(key, str)}
    low, high = h5py.h5g.get_objinfo(item.id).objno
    stored = stored_values(source, low | high << 32) if texts else {}
    for key in texts:
        attribute = item.attrs.get_id(key)
        kind = attribute.get_type()
        is_list = key.startswith(NAME_LISTS) and len(attribute.shape or ()) == 1
        is_list = is_list and attribute.shape[0] * kind.get_size() <= source.size
        if (attribute.shape != () and not is_list) or kind.get_class() != h5py.h5t.STRING:
            continue
        if is_variable(kind):
            if attribute.name not in stored:
                continue
            check_lengths(stored[attribute.name], kind, source)
        values = item.attrs[key] if is_list else [item.attrs[key]]
        texts[key] = "\n".join(
            each.decode(errors="replace") if isinstance(each, bytes) else each for each in values
        )
    return texts


def _dtype(dataset: Any, source: Source) -> DType:
    if dataset.dtype == "V2" and _texts(dataset, source).get("dtype") == "bfloat16":
        return DTYPES["bfloat16"]  # HDF5 has no such type, so Keras notes it beside the bytes.
    if dataset.dtype.kind == "O" and h5py.check_string_dtype(dataset.dtype) is None:
        return opaque("object")
    return from_numpy(dataset.dtype)


def _tensor(path: str, dataset: Any, source: Source) -> Tensor:
    where = f"{source.path}, tensor {path!r}"
    dtype, shape = _dtype(dataset, source), checked_shape(dataset.shape, where=where)
    if why := _why_unread(dataset):
        error = UnsupportedError(why, where=where, hint="Save it as an ordinary dataset of this file.")
        return Tensor(path, dtype, shape, MissingStorage(error))
    nbytes, stored_nbytes = math.prod(shape) * dataset.dtype.itemsize, dataset.id.get_storage_size()
    is_expanded = nbytes > min(stored_nbytes, source.size) * MAX_RATIO and stored_nbytes != nbytes
    if is_expanded and (unread := too_expanded(nbytes, where)):
        return Tensor(path, dtype, shape, unread)
    offset = dataset.id.get_offset()
    if offset is not None and stored_nbytes == nbytes and _is_as_numpy_has_it(dataset, dtype):
        order: Literal["little", "big"] = "big" if dataset.dtype.str.startswith(">") else "little"
        span = Span(source, offset, nbytes)
        return Tensor(path, dtype, shape, RawStorage(span, dtype, None, order))
    return Tensor(path, dtype, shape, _DatasetStorage(source, path, dtype, shape, stored_nbytes))


def _why_unread(dataset: Any) -> str | None:
    properties = dataset.id.get_create_plist()
    if properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL:
        return "keeps its values in other files, which are never opened"
    if is_variable(dataset.id.get_type()) and properties.get_layout() != h5py.h5d.CONTIGUOUS:
        return "keeps strings of variable length in chunks, where their lengths cannot be checked"
    filters = {properties.get_filter(at)[0] for at in range(properties.get_nfilters())}
    unknown = filters - _BUILT_IN_FILTERS
    return f"is compressed with HDF5's plug-in filter {min(unknown)}" if unknown else None


def _is_as_numpy_has_it(dataset: Any, dtype: DType) -> bool:
    """HDF5 can describe other layouts of a number, which h5py converts as it reads."""
    if dtype.kind in (Kind.STRING, Kind.OPAQUE):
        return False
    return dtype.name == "bfloat16" or bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, True))


@dataclass(frozen=True, slots=True)
class _DatasetStorage(Storage):
    """Values that take HDF5 itself to read: chunks, strings, and those that were never written."""

    source: Source
    path: str
    dtype: DType
    shape: tuple[int, ...]
    stored_nbytes: int = 0
    granule = 1 << 22

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        values = np.empty(stop - start, self.dtype.to_numpy()) if out is None else out
        shape, done = self.shape or (1,), 0
        with _opened(self.source) as file:
            dataset = file[self.path]
            if is_variable(kind := dataset.id.get_type()) and (offset := dataset.id.get_offset()):
                descriptors = self.source.span(offset, self.stored_nbytes, f"tensor {self.path!r}")
                check_lengths(descriptors.read(), kind, self.source)
            for box in boxes(shape, start, stop):
                part = np.asarray(dataset[box if self.shape else ()])
                part = part.reshape(-1)
                values[done : done + part.size] = part.view(values.dtype) if part.dtype.kind == "V" else part
                done += part.size
        return values

    @property
    def is_remote(self) -> bool:
        return self.source.is_remote
