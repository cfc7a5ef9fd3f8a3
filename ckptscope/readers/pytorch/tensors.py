"""Tensors from the calls by which a pickle would rebuild them."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from ckptscope.errors import AGAIN, CorruptFileError, UnsupportedError
from ckptscope.limits import MAX_NESTING
from ckptscope.model import (
    DecodedStorage,
    DType,
    Kind,
    MissingStorage,
    Quantization,
    RawStorage,
    Tensor,
)
from ckptscope.model.dtypes import opaque
from ckptscope.model.storage.base import ConvertedStorage, Values, too_expanded
from ckptscope.model.storage.sparse import SparseStorage
from ckptscope.model.storage.strided import Axis, Elements
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.common.diagnose import Diagnosis, lost_storage
from ckptscope.readers.pytorch.arrays import pickled_array
from ckptscope.readers.pytorch.containers import Container, read_legacy
from ckptscope.readers.pytorch.dtensors import Piece, piece_of
from ckptscope.readers.pytorch.pickles import Global, Instance, Persistent, as_span, attributes_of
from ckptscope.readers.pytorch.sparse import sparse_entries
from ckptscope.readers.pytorch.storages import Reference, named_dtype, storage_reference
from ckptscope.sources import Window
from ckptscope.sources.checksum import Digest

_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "Parameter", "Variable")
_FROM_TYPE = ("_rebuild_from_type", "_rebuild_from_type_v2")
_BITSANDBYTES_STATE = ("quant_state", "SCB")
_NO_STORAGE = Diagnosis("damaged-file", "lacks a storage that its pickle refers to")


class Subclass(NamedTuple):
    """One of torchao's, whose codes are listed as the tensor."""

    kind: str
    shape: tuple[int, ...]
    attributes: dict[Any, Any]
    parts: dict[str, Tensor]


class Rebuilt(NamedTuple):
    tensor: Tensor
    identity: Hashable = None
    """Equal for tensors that are the same elements in the same order."""
    quantization: Quantization | None = None
    piece: Piece | None = None
    """For a DTensor, of which the tensor is one rank's part."""
    subclass: Subclass | None = None


class TensorBuilder:
    def __init__(self, container: Container, path: str) -> None:
        self._container = container
        self._path = path
        self._storages = dict(container.storages)
        self._elements: dict[tuple[str, DType], Elements] = {}

    def build(self, name: str, value: Any) -> Rebuilt | None:
        """None if `value` is no tensor."""
        if isinstance(value, Persistent) and (flat := storage_reference(value)):
            return self._view(name, value, 0, (flat.count_stored - flat.start,), (1,))
        function, args = _unwrap(value)
        state = _own_state(value) if function else {}
        if any(state.get(key) is not None for key in _BITSANDBYTES_STATE):
            why = "bitsandbytes quantized it, and only a state dict of such a model is supported"
            return Rebuilt(self._unreadable(name, opaque("bitsandbytes"), (), why))
        match function, args:
            case "_rebuild_tensor", (storage, _, (), ()) if _is_empty(storage):
                return self._view(name, storage, 0, (0,), (1,))  # Before version 0.4, rank 0 meant empty.
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (storage, offset, shape, strides, *rest):
                return _with_flags(self._view(name, storage, offset, shape, strides), rest[2:])
            case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, Global(dtype), *rest):
                return _with_flags(
                    self._view(name, storage, offset, shape, strides, named_dtype(dtype)), rest
                )
            case "_rebuild_qtensor", (storage, offset, shape, strides, parameters, *_):
                rebuilt = self._view(name, storage, offset, shape, strides)
                if quantization := self._quantization(name, parameters):
                    return rebuilt._replace(quantization=quantization)
                codes, why = rebuilt.tensor, "its scales are lost, or of an unknown scheme"
                return (
                    rebuilt
                    if codes.storage.fault
                    else Rebuilt(self._unreadable(name, codes.dtype, codes.shape, why))
                )
            case "_rebuild_sparse_tensor", (Instance(args=(str(layout),)), tuple(parts)):
                return Rebuilt(self._sparse(name, layout.removeprefix("torch."), parts))
            case "_rebuild_device_tensor_from_numpy", (Instance() as array, Global(dtype), *_):
                if tensor := pickled_array(name, array, self._path):
                    return Rebuilt(_as_saved(tensor, named_dtype(dtype)))
            case "_rebuild_wrapper_subclass", (Global(kind), _, shape, *_) if found := self._subclass(
                name, kind, shape, state
            ):
                return found
            case ("_rebuild_meta_tensor_no_storage", (Global(dtype), shape, *_)) | (
                "_rebuild_wrapper_subclass",
                (_, Global(dtype), shape, *_),
            ):
                why = (
                    "it was on the meta device"
                    if "meta" in function
                    else "its class keeps them in its own way"
                )
                return Rebuilt(self._unreadable(name, named_dtype(dtype), self._shape(name, shape), why))
        if function.startswith("_rebuild_"):
            why = f"PyTorch rebuilds it with {function}, in a way that is unknown here"
            return Rebuilt(self._unreadable(name, opaque("unknown"), (), why))
        return None

    def _subclass(self, name: str, kind: str, dims: Any, state: dict[Any, Any]) -> Rebuilt | None:
        shape = self._shape(name, dims)
        inner = {
            key: item
            for key, item in state.items()
            if isinstance(key, str) and "_rebuild" in _unwrap(item)[0]
        }
        if not all(_unwrap(item)[0].startswith("_rebuild_tensor") for item in inner.values()):
            return None
        if kind.endswith(".DTensor") and "_local_tensor" in inner:
            local, piece = self.build(name, inner["_local_tensor"]), piece_of(state.get("_spec"), shape)
            return local._replace(piece=piece) if local and piece else None
        if not kind.startswith("torchao.") or "qdata" not in inner:
            return None
        codes = self.build(name, inner.pop("qdata"))
        parts = {key: self._part(f"{name}.{key}", item) for key, item in inner.items()}
        return codes and codes._replace(subclass=Subclass(kind.rpartition(".")[2], shape, state, parts))

    def _reference(self, storage: Any) -> Reference | None:
        """In a plain pickle, a storage is the bytes of a `torch.save` of its own."""
        match storage:
            case Instance(name="torch.storage._load_from_bytes", args=(data,)):
                if (span := as_span(data, self._path)) is None:
                    return None
                inner, key = read_legacy(Window(span)), f"embedded {id(storage)}"
                if (found := storage_reference(inner.pickle.value)) and found.key in inner.storages:
                    self._storages[key] = inner.storages[found.key]
                return found and found._replace(key=key)
        return storage_reference(storage)

    def _where(self, name: str) -> str:
        return f"{self._path}, tensor {name!r}"

    def _invalid(self, name: str, what: str) -> CorruptFileError:
        return CorruptFileError(what, where=self._where(name), hint=AGAIN)

    def _unreadable(self, name: str, dtype: DType, shape: tuple[int, ...], why: str) -> Tensor:
        hint = "Save it as a plain tensor on the CPU."
        error = UnsupportedError(f"its values cannot be read: {why}", where=self._where(name), hint=hint)
        return Tensor(name, dtype, shape, MissingStorage(error))

    def _integers(self, name: str, value: Any) -> tuple[int, ...]:
        match value:
            case Instance(name="torch.Size", args=(inner,)):
                value = inner
        if not isinstance(value, tuple | list) or not all(type(n) is int and 0 <= n < 1 << 62 for n in value):
            raise self._invalid(name, "its shape, strides or offset is invalid")
        return tuple(value)

    def _shape(self, name: str, value: Any) -> tuple[int, ...]:
        return checked_shape(self._integers(name, value), where=self._where(name))

    def _view(
        self, name: str, storage: Any, offset: Any, dims: Any, steps: Any, dtype: DType | None = None
    ) -> Rebuilt:
        reference = self._reference(storage)
        shape, strides = self._shape(name, dims), self._integers(name, steps)
        if reference is None or len(shape) != len(strides):
            raise self._invalid(name, "its storage or strides is invalid")
        dtype = dtype or reference.dtype
        start = reference.start + self._integers(name, [offset])[0]
        identity = (id(self), reference.key, dtype, start, shape, strides) if 0 not in shape else None
        if reference.key not in self._storages:
            lost = lost_storage(self._container.fault or _NO_STORAGE, self._path, name)
            return Rebuilt(Tensor(name, dtype, shape, lost), identity)
        elements = self._elements_of(name, reference, dtype)
        if dtype.kind is Kind.OPAQUE:
            return Rebuilt(Tensor(name, dtype, shape, elements.storage), identity)
        needed = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if needed and start + needed > elements.count:
            raise self._invalid(
                name, f"reaches element {start + needed:,} of a storage of {elements.count:,}"
            )
        if (size := math.prod(shape)) > needed and (
            unread := too_expanded(dtype.nbytes(size), self._where(name))
        ):
            return Rebuilt(Tensor(name, dtype, shape, unread), identity)
        axes = [Axis(range(n), stride if n > 1 else 0) for n, stride in zip(shape, strides, strict=True)]
        return Rebuilt(Tensor(name, dtype, shape, elements.view(start, axes)), identity)

    def _elements_of(self, name: str, reference: Reference, dtype: DType) -> Elements:
        if (reference.key, dtype) not in self._elements:
            span, checksum = self._storages[reference.key]
            count, rest = divmod(span.nbytes, dtype.bits // 8 or 1)
            if span.nbytes < reference.nbytes:
                raise self._invalid(name, f"expected {reference.nbytes:,} bytes, found {span.nbytes:,}")
            storage = RawStorage(span, dtype, None if rest else checksum, self._container.byteorder)
            self._elements[reference.key, dtype] = Elements(storage, dtype, count)
        return self._elements[reference.key, dtype]

    def _part(self, name: str, value: Any) -> Tensor:
        """A plain tensor that another is made from."""
        function, _ = _unwrap(value)
        if not function.startswith("_rebuild_tensor") or (rebuilt := self.build(name, value)) is None:
            raise self._invalid(name, "one of its parts is no plain tensor")
        return rebuilt.tensor

    def _quantization(self, name: str, parameters: Any) -> Quantization | None:
        match parameters:
            case (_, float(scale), int(zero_point)):
                return Quantization((scale,), (zero_point,))
            case (_, Instance() as scales, Instance() as zero_points, int(axis)):
                parts = [self._part(name, scales), self._part(name, zero_points)]
                if all(part.storage.fault is None and part.size < 1 << 24 for part in parts):
                    first, second = (tuple(part.numpy().reshape(-1).tolist()) for part in parts)
                    return Quantization(first, second, axis)
        return None

    def _sparse(self, name: str, layout: str, parts: tuple[Any, ...]) -> Tensor:
        """The parts are one or two tensors of indices, the values, and the shape."""
        count = 2 if layout == "sparse_coo" else 3
        if len(parts) <= count:
            raise self._invalid(name, "it lacks parts of a sparse tensor")
        stored = [self._part(name, part) for part in parts[:count]]
        dtype, shape = stored[-1].dtype, self._shape(name, parts[count])
        if fault := next(filter(None, (part.storage.fault for part in stored)), None):
            return Tensor(name, dtype, shape, MissingStorage(fault))
        decode = partial(sparse_entries, layout, stored, shape, self._where(name))
        checksummed = all(part.storage.has_checksum for part in stored)
        return Tensor(
            name,
            dtype,
            shape,
            SparseStorage(decode, math.prod(shape), self._where(name), checksummed, adds_repeats=True),
        )


def _is_empty(storage: Any) -> bool:
    return (found := storage_reference(storage)) is not None and not found.count_stored


def _unwrap(value: Any) -> tuple[str, tuple[Any, ...]]:
    """The name and arguments of PyTorch's function that makes the tensor in a parameter or a subclass."""
    for _ in range(MAX_NESTING):
        if not isinstance(value, Instance) or not value.name.startswith("torch."):
            break
        function, args = value.name.rpartition(".")[2], value.args
        if function in _FROM_TYPE and len(args) > 2 and isinstance(args[2], tuple):
            value = Instance(args[0], args[2])
        elif function in _WRAPPERS:
            inner = value.state if isinstance(value.state, tuple) and value.state else args
            value = inner[0] if inner else None
        elif function.endswith("Tensor") and isinstance(value.state, tuple):
            return "_rebuild_tensor", value.state  # Before that function, a tensor had these as its state.
        elif function == "_rebuild_device_tensor_from_cpu_tensor" and args:
            value = args[0]
        else:
            return function, args
    return "", ()


def _own_state(value: Any) -> dict[Any, Any]:
    """The attributes of a tensor subclass or of a parameter."""
    match value:
        case Instance(args=(_, _, _, state)) if value.name.endswith((*_FROM_TYPE, "_with_state")):
            return attributes_of(Instance(None, (), state))
    return {}


def _as_saved(array: Tensor, dtype: DType) -> Tensor:
    """numpy had no bfloat16, so such a tensor went through float32."""
    if array.dtype == dtype or (array.dtype.name, dtype.name) != ("float32", "bfloat16"):
        return array
    return Tensor(array.name, dtype, array.shape, DecodedStorage(partial(_cast, array, dtype), array.size))


def _cast(array: Tensor, dtype: DType) -> Values:
    return array.numpy().astype(dtype.to_numpy())


def _with_flags(rebuilt: Rebuilt, rest: list[Any]) -> Rebuilt:
    """`conj()` and negation can be flags on a view, with the stored values left as they were."""
    flags = rest[0] if rest and isinstance(rest[0], dict) else {}
    conjugate, negate = flags.get("conj") is True, flags.get("neg") is True
    if not (conjugate or negate) or rebuilt.tensor.storage.fault:
        return rebuilt
    return Rebuilt(replace(rebuilt.tensor, storage=_Flagged(rebuilt.tensor.storage, conjugate, negate)))


@dataclass(frozen=True, slots=True)
class _Flagged(ConvertedStorage):
    conjugate: bool
    negate: bool

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        values = self.stored.read(start, stop, digest, out)
        values = values.conj() if self.conjugate and values.dtype.kind == "c" else values
        return -values if self.negate and values.dtype.kind != "b" else values
