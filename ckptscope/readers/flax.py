"""Flax's msgpack: nested maps, in which an array is an extension that holds `[shape, type, bytes]`.

The values stay in the file. The msgpack package cannot leave them there, so this walks the format itself.
"""

from __future__ import annotations

import io
import math
import struct
from dataclasses import replace
from typing import Any

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES, MAX_MSGPACK_ITEMS, MAX_NESTING, check_limit
from ckptscope.model import MissingStorage, Model, RawStorage, Storage, Tensor
from ckptscope.model.dtypes import DTYPES, opaque
from ckptscope.model.storage.tiled import Tile, tiled
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import Diagnosis, damage, explain, wrong_size, zero_tail_warning
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.parts import model_of_tensors
from ckptscope.sources import Location, Source, Span
from ckptscope.sources.stream import SourceStream

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_SIZED = {
    code + at: (kind, layout)
    for code, kind, layouts in (
        (0xC4, "bytes", "BHI"),
        (0xC7, "extension", "BHI"),
        (0xD9, "text", "BHI"),
        (0xDC, "list", "HI"),
        (0xDE, "map", "HI"),
    )
    for at, layout in enumerate(layouts)
}
_ARRAY_TYPES = (1, 3)
_CHUNKED = "__msgpack_chunked_array__"


class _CutError(Exception):
    """The file ends inside a value."""


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    walker, fault = _Walker(source), None
    tree: Any = {}
    try:
        tree = walker.value("", 0)
    except _CutError:
        fault = damage(source) or Diagnosis(
            "cut-file", f"is cut short, after {len(walker.tensors):,} tensors"
        )
    except CorruptFileError as error:
        raise explain(source, error) from None
    if fault is None and walker.at != source.size:
        fault = wrong_size(source, walker.at)
    if fault is not None and (fault.kind != "cut-file" or not walker.tensors):
        raise explain(source, fault.error(source.path))
    model = model_of_tensors(source.path, "flax", walker.tensors.values())
    problem = fault.problem(source.path) if fault else zero_tail_warning(source, model.tensors.values())
    metadata = _plain(tree) if isinstance(tree, dict) else {}
    step = metadata["step"] if type(metadata.get("step")) is int else None
    problems = (*model.problems, *filter(None, [problem]))
    return replace(
        model, metadata=metadata, step=step, global_step=step, problems=problems, sources=(source,)
    )


class _Walker:
    def __init__(self, source: Source) -> None:
        self._source, self._stream = source, io.BufferedReader(SourceStream(source, 0), 1 << 12)
        self._items = 0
        self.tensors: dict[str, Tensor] = {}

    @property
    def at(self) -> int:
        return self._stream.tell()

    def _damaged(self, what: str) -> CorruptFileError:
        return CorruptFileError(
            f"is damaged before byte {self.at:,}: {what}", where=self._source.path, hint=AGAIN
        )

    def _skip(self, nbytes: int) -> Span:
        if self.at + nbytes > self._source.size:
            raise _CutError
        return Span(self._source, self._stream.seek(self.at + nbytes) - nbytes, nbytes)

    def _take(self, nbytes: int) -> bytes:
        if self.at + nbytes > self._source.size:
            raise _CutError
        check_limit("the size of a text", nbytes, MAX_HEADER_NBYTES, where=self._source.path)
        return self._stream.read(nbytes)

    def _number(self, layout: str) -> Any:
        return struct.unpack(f">{layout}", self._take(struct.calcsize(f">{layout}")))[0]

    def value(self, name: str, depth: int) -> Any:
        """Plain data. An array is listed in `tensors`, and given too; bytes are given as their span."""
        self._items += 1 + len(name) // 256
        check_limit("the count of its items", self._items, MAX_MSGPACK_ITEMS, where=self._source.path)
        check_limit("the nesting", depth, MAX_NESTING, where=self._source.path)
        code = self._number("B")
        if code < 0x80 or code >= 0xE0:
            return code if code < 0x80 else code - 0x100
        if code in _CONSTANTS or code in _NUMBERS:
            return _CONSTANTS[code] if code in _CONSTANTS else self._number(_NUMBERS[code])
        kind, size = self._kind_and_size(code)
        if kind in ("list", "map") and self.at + size <= self._source.size:  # Else it is cut, not too long.
            check_limit(
                "the count of its items", self._items + size, MAX_MSGPACK_ITEMS, where=self._source.path
            )
        match kind:
            case "text":
                return self._take(size).decode(errors="backslashreplace")
            case "bytes":
                return self._skip(size)
            case "list":
                return [self.value(f"{name}.{at}".removeprefix("."), depth + 1) for at in range(size)]
            case "map":
                return self._map(name, size, depth)
        return self._extension(name, size, depth)

    def _kind_and_size(self, code: int) -> tuple[str, int]:
        if code < 0xC0:
            return (
                ("map", code & 15)
                if code < 0x90
                else ("list", code & 15)
                if code < 0xA0
                else ("text", code & 31)
            )
        if code in _SIZED:
            return _SIZED[code][0], self._number(_SIZED[code][1])
        if not 0xD4 <= code <= 0xD8:
            raise self._damaged("that is no msgpack")
        return "extension", 1 << code - 0xD4

    def _map(self, name: str, size: int, depth: int) -> Any:
        items = {}
        for _ in range(size):
            if not isinstance(key := self.value(name, depth + 1), str | int):
                raise self._damaged("a key is neither text nor a number")
            items[str(key)] = self.value(f"{name}.{key}" if name else str(key), depth + 1)
        return self._joined(name, items) if _CHUNKED in items else items

    def _extension(self, name: str, size: int, depth: int) -> Any:
        kind, end = self._number("b"), self.at + size
        if kind not in _ARRAY_TYPES:
            self._skip(size)
            return f"<extension {kind}>"
        match self.value(name, depth + 1):
            case [list(dims), str(type_name), Span() as span] if self.at == end and {*map(type, dims)} <= {
                int
            }:
                shape = checked_shape(dims, where=f"{self._source.path}, tensor {name!r}")
            case _:
                raise self._damaged(f"the array {name!r} is invalid")
        dtype = (
            DTYPES[type_name] if type_name in DTYPES and DTYPES[type_name].bits >= 8 else opaque(type_name)
        )
        if dtype.bits and dtype.nbytes(math.prod(shape)) != span.nbytes:
            raise self._damaged(f"{span.nbytes:,} bytes are not {dtype} {list(shape)}, in {name!r}")
        return self._listed(Tensor(name or "tensor", dtype, shape, RawStorage(span, dtype)))

    def _listed(self, tensor: Tensor) -> Tensor:
        while tensor.name in self.tensors:  # Different keys can join to one name.
            tensor = replace(tensor, name=f"{tensor.name}#{len(self.tensors)}")
        self.tensors[tensor.name] = tensor
        return tensor

    def _joined(self, name: str, items: dict[str, Any]) -> Tensor:
        """An array above 1 GiB is flattened and cut up. Its shape and its pieces are maps by position."""
        dims, chunks = (
            [*each.values()] if isinstance(each := items.get(k), dict) else [] for k in ("shape", "chunks")
        )
        if (
            {*map(type, chunks)} != {Tensor}
            or {*map(type, dims)} - {int}
            or len({c.dtype for c in chunks}) > 1
        ):
            raise self._damaged(f"the pieces of {name!r} are invalid")
        where, dtype, tiles, at = f"{self._source.path}, tensor {name!r}", chunks[0].dtype, [], 0
        for chunk in chunks:
            self.tensors.pop(chunk.name, None)
            tiles.append(Tile((slice(at, at := at + chunk.size),), chunk.storage))
        shape = checked_shape(dims, where=where)
        try:
            storage: Storage = tiled(tiles, dtype, (math.prod(shape),), where=where)
        except CkptscopeError as error:
            storage = MissingStorage(error)
        return self._listed(Tensor(name or "tensor", dtype, shape, storage))


def _plain(value: Any) -> Any:
    """As metadata; an empty dict for what has no place there."""
    if isinstance(value, Span):
        return f"<{value.nbytes:,} bytes>"
    if isinstance(value, list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        kept = {str(key): each for key, item in items if (each := _plain(item)) != {}}
        return [*kept.values()] if isinstance(value, list) and len(kept) == len(value) else kept
    return {} if isinstance(value, Tensor) else value
