"""TensorProto to `Tensor`, with the values left where they are."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ckptscope.errors import CkptscopeError, UnsupportedError
from ckptscope.model import DecodedStorage, DType, Kind, MissingStorage, Problem, RawStorage, Storage, Tensor
from ckptscope.model.storage.sparse import SparseStorage
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.wire import Outline
from ckptscope.readers.onnx.external import ExternalData, is_external
from ckptscope.readers.onnx.schema import DATA_FIELDS, text
from ckptscope.readers.onnx.storage import Integers, Listed, Sparse, damaged, entry_count
from ckptscope.readers.onnx.types import element_type
from ckptscope.sources import MemorySource, Span

if TYPE_CHECKING:
    from onnx import SparseTensorProto, TensorProto

_FLOAT_FIELDS = {"float_data": "float32", "double_data": "float64"}
_TYPED_FIELDS = {
    "float32": "float_data",
    "complex64": "float_data",
    "float64": "double_data",
    "complex128": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
    "string": "string_data",
}
"""Where values are without `raw_data`. All other types use `int32_data`."""


class TensorReader:
    """A tensor whose values are damaged is still listed, and adds to `problems`."""

    def __init__(
        self, path: str, outline: Outline | None = None, external: ExternalData | None = None
    ) -> None:
        self.path = path
        self.problems: list[Problem] = []
        self.outline = outline or Outline(b"")
        self._external = external

    def dense(self, proto: TensorProto, fallback_name: str = "") -> Tensor:
        name = text(proto.name) or fallback_name
        where = f"{self.path}, tensor {name!r}"
        dtype = element_type(proto.data_type)
        shape = checked_shape(proto.dims, where=where)
        try:
            storage = self._storage(proto, dtype, math.prod(shape), where)
        except CkptscopeError as error:
            storage = self._lost(name, error)
        return Tensor(name, dtype, shape, storage)

    def sparse(self, proto: SparseTensorProto, fallback_name: str = "") -> Tensor:
        values = self.dense(proto.values, fallback_name)
        where = f"{self.path}, tensor {values.name!r}"
        shape = checked_shape(proto.dims, where=where)
        try:
            indices = self.dense(proto.indices, values.name) if values.size else values
            storage = (
                values.storage if values.storage.fault else _sparse_storage(values, indices, shape, where)
            )
        except CkptscopeError as error:
            storage = self._lost(values.name, error)
        return Tensor(values.name, values.dtype, shape, storage)

    def _lost(self, name: str, error: CkptscopeError) -> Storage:
        kind = "unsupported" if isinstance(error, UnsupportedError) else "bad-tensor"
        self.problems.append(Problem(kind, error.summary, error.hint, (name,)))
        return MissingStorage(error)

    def _storage(self, proto: TensorProto, dtype: DType, count: int, where: str) -> Storage:
        if dtype.kind is Kind.OPAQUE or proto.HasField("segment"):
            what = f"the type {dtype}" if dtype.kind is Kind.OPAQUE else "a tensor stored in segments"
            raise UnsupportedError(f"{what} cannot be read", where=where, hint="Only its shape can be shown.")
        if is_external(proto) and self._external is None and not proto.raw_data:
            hint = "Open the model by its path, or load it with its external data."
            raise UnsupportedError("its external data is not loaded", where=where, hint=hint)
        if is_external(proto) and self._external is not None:
            if dtype.kind is Kind.STRING:
                raise UnsupportedError("its external data cannot be read", where=where)
            return self._external.storage(proto, dtype, dtype.nbytes(count), where)
        left = self.outline.payloads(proto)
        field = _TYPED_FIELDS.get(dtype.name, "int32_data")
        if dtype.kind is not Kind.STRING:
            if spans := left.get(DATA_FIELDS["raw_data"]):
                return _raw(spans[-1], dtype, count, where)
            if data := proto.raw_data:
                return _raw(Span(MemorySource(data, self.path), 0, len(data)), dtype, count, where)
        entries = tuple(getattr(proto, field))
        spans = left.get(DATA_FIELDS.get(field, 0), [])
        if len(spans) + bool(entries) > 1:
            raise UnsupportedError(
                f"its {field} is written in several pieces",
                where=where,
                hint="Load the model with the onnx package and save it again.",
            )
        if spans:
            return _packed(spans[0], field, dtype, count, where)
        return _listed(entries, field, dtype, count, where)


def _raw(span: Span, dtype: DType, count: int, where: str) -> Storage:
    if span.nbytes != (nbytes := dtype.nbytes(count)):
        raise damaged(f"expected {nbytes:,} bytes for {count:,} {dtype} values, found {span.nbytes:,}", where)
    return RawStorage(span, dtype)


def _packed(span: Span, field: str, dtype: DType, count: int, where: str) -> Storage:
    if field in _FLOAT_FIELDS:  # Packed floats are laid out as raw ones are.
        return _raw(span, dtype, count, where)
    if span.nbytes < entry_count(dtype, count):
        raise damaged(f"expected {count:,} values, found only {span.nbytes:,} bytes", where)
    return DecodedStorage(Integers(span, dtype, count, where), count)


def _listed(entries: tuple[Any, ...], field: str, dtype: DType, count: int, where: str) -> Storage:
    wanted = 2 * count if dtype.kind is Kind.COMPLEX else entry_count(dtype, count)
    if len(entries) != wanted:
        raise damaged(f"expected {wanted:,} stored values, found {len(entries):,}", where)
    if dtype.kind is Kind.STRING:
        return DecodedStorage(Listed(entries, "object", dtype), count, sum(map(len, entries)))
    if field in _FLOAT_FIELDS:
        return DecodedStorage(Listed(entries, _FLOAT_FIELDS[field], dtype), count)
    return DecodedStorage(Integers(entries, dtype, count, where), count)


def _sparse_storage(values: Tensor, indices: Tensor, shape: tuple[int, ...], where: str) -> Storage:
    fitting = [(values.size,), (values.size, len(shape))] if shape else [(values.size,)]
    if values.size and (
        values.ndim != 1 or indices.shape not in fitting or indices.dtype.kind is not Kind.INT
    ):
        found = f"{indices.dtype} indices of shape {list(indices.shape)}"
        raise damaged(f"{found} do not fit sparse values of shape {list(values.shape)}", where)
    return SparseStorage(Sparse(values, indices, shape, where), math.prod(shape), where)
