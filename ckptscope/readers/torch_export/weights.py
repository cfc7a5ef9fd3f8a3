"""A program's state dict and constants. Each is a view of a record of raw bytes, or a `torch.save`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, Literal

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, UnsupportedError
from ckptscope.model import DType, Kind, MissingStorage, Model, RawStorage, Role, Storage, Tensor, Usage
from ckptscope.model.dtypes import opaque
from ckptscope.model.storage.base import too_expanded
from ckptscope.model.storage.strided import Axis, Elements
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.parts import model_of_tensors
from ckptscope.readers.pytorch.saves import read_saved
from ckptscope.readers.torch_export.archive import Archive, Program
from ckptscope.readers.torch_export.schema import STRIDED_LAYOUT, scalar_type
from ckptscope.sources import Span

_FROZEN = "_frozen_param"
"""Quantization turns each weight into a buffer of such a name."""


def read_weights(archive: Archive, program: Program, prefix: str) -> Iterator[Model]:
    """In parts. Buffers and constants are no parameters."""
    yield from _read_record(archive, program.weights, prefix)
    try:
        yield from map(_as_buffers, _read_record(archive, program.constants, prefix))
    except CkptscopeError as error:
        yield Model(archive.path, "", problems=(problem_of(error),))


def _read_record(archive: Archive, record: str, prefix: str) -> list[Model]:
    if not record.endswith("_config.json"):
        source = archive.open(record)
        return [read_saved(source, prefix.removesuffix("."))] if source.size else []
    entries = archive.json(record).get("config")
    if not isinstance(entries, dict):
        raise CorruptFileError("lists no tensors", where=f"{archive.path}/{record}", hint=AGAIN)
    views, parts = _Views(archive), []
    tensors: list[Tensor] = []
    buffers = []
    for key, entry in entries.items():
        name = prefix + key
        try:
            match entry:
                case {"path_name": str(file), "use_pickle": True}:
                    part = read_saved(archive.open(f"{record.rpartition('/')[0]}/{file}"), name)
                    parts.append(part if entry.get("is_param") else _as_buffers(part))
                case {"path_name": str(file), "tensor_meta": meta}:
                    tensors.append(views.tensor(name, f"{record.rpartition('/')[0]}/{file}", meta))
                    buffers += [] if entry.get("is_param") else [name]
                case _:
                    raise _invalid(archive, name)
        except CkptscopeError as error:
            tensors.append(Tensor(name, opaque("unknown"), (), MissingStorage(error)))
    raw = _as_buffers(model_of_tensors(archive.path, "", tensors), buffers)
    ties = {
        name: replace(raw.usage.get(name, Usage(Role.PARAMETER)), tied_to=first)
        for name, first in views.ties.items()
        if raw.role(name) is raw.role(first)
    }
    return [replace(raw, usage={**raw.usage, **ties}), *parts]


def _as_buffers(model: Model, names: list[str] | None = None) -> Model:
    changed = {
        name: replace(model.usage.get(name, Usage(Role.OTHER)), role=Role.OTHER)
        for name in (model.tensors if names is None else names)
        if model.role(name) is Role.PARAMETER and _FROZEN not in name
    }
    return replace(model, usage={**model.usage, **changed})


def _invalid(archive: Archive, name: str) -> CorruptFileError:
    where = f"{archive.path}, tensor {name!r}"
    return CorruptFileError("its type, shape, strides or offset is invalid", where=where, hint=AGAIN)


class _Views:
    def __init__(self, archive: Archive) -> None:
        self.ties: dict[str, str] = {}
        """For a name, the earlier one of the same tensor."""
        self._archive = archive
        self._first: dict[Hashable, str] = {}
        self._elements: dict[tuple[str, DType], Elements] = {}
        is_big = "byteorder" in archive.names and archive.open("byteorder").head == b"big"
        self._byteorder: Literal["little", "big"] = "big" if is_big else "little"

    def tensor(self, name: str, record: str, meta: Any) -> Tensor:
        match meta:
            case {"dtype": int(code), "sizes": list(sizes), "strides": list(steps), "storage_offset": at} if (
                len(sizes) == len(steps)
            ):
                dims, strides, (offset,) = (self._integers(name, each) for each in (sizes, steps, [at]))
            case _:
                raise _invalid(self._archive, name)
        where = f"{self._archive.path}, tensor {name!r}"
        dtype, shape = scalar_type(code), checked_shape(dims, where=where)
        try:
            if meta.get("layout", STRIDED_LAYOUT) != STRIDED_LAYOUT:
                raise UnsupportedError("its values cannot be read: its layout is not strided", where=where)
            storage = self._view(self._record(record, dtype), offset, shape, strides, where)
        except CkptscopeError as error:
            return Tensor(name, dtype, shape, MissingStorage(error))
        first = self._first.setdefault((record, dtype, offset, shape, strides), name)
        if first != name and 0 not in shape:
            self.ties[name] = first
        return Tensor(name, dtype, shape, storage)

    def _integers(self, name: str, values: list[Any]) -> tuple[int, ...]:
        found: list[Any] = [each.get("as_int") if isinstance(each, dict) else None for each in values]
        if not all(type(n) is int and 0 <= n < 1 << 62 for n in found):
            raise _invalid(self._archive, name)
        return tuple(found)

    def _record(self, record: str, dtype: DType) -> Elements:
        if (record, dtype) not in self._elements:
            source = self._archive.open(record)
            count, rest = divmod(source.size, dtype.bits // 8 or 1)
            checksum = None if rest else self._archive.checksum(record)
            storage = RawStorage(Span(source, 0, source.size), dtype, checksum, self._byteorder)
            self._elements[record, dtype] = Elements(storage, dtype, count)
        return self._elements[record, dtype]

    @staticmethod
    def _view(
        elements: Elements, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], where: str
    ) -> Storage:
        if elements.dtype.kind is Kind.OPAQUE:
            return elements.storage
        needed = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if needed and not elements.count:
            message = "its values cannot be read: none were saved, as for a fake or meta tensor"
            raise UnsupportedError(message, where=where, hint="Export the model with its real weights.")
        if needed and offset + needed > elements.count:
            message = f"reaches element {offset + needed:,} of a record of {elements.count:,}"
            raise CorruptFileError(message, where=where, hint=AGAIN)
        if (size := math.prod(shape)) > needed and (
            unread := too_expanded(elements.dtype.nbytes(size), where)
        ):
            return unread
        axes = [Axis(range(n), stride if n > 1 else 0) for n, stride in zip(shape, strides, strict=True)]
        return elements.view(offset, axes)
