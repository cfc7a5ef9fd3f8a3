"""TensorFlow's `tf.train.NewCheckpointReader`, method for method."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ckptscope.errors import unknown_name
from ckptscope.model import DType, Kind, Model
from ckptscope.model.storage.tiled import TiledStorage
from ckptscope.readers.locating.locate import locate, path_text
from ckptscope.readers.opening import open_model
from ckptscope.readers.tensorflow.checkpoint import read_values
from ckptscope.readers.tensorflow.dtypes import code_of, dtype_of
from ckptscope.readers.tensorflow.files import Checkpoint
from ckptscope.readers.tensorflow.schema import text
from ckptscope.readers.tensorflow.shards import index_entries

_ENUM_NAMES = {"float16": "half", "float32": "float", "float64": "double"}


@dataclass(frozen=True, eq=False)
class TensorFlowDType:
    """The parts of `tf.DType` that scripts use. It equals its name, its numpy type and TensorFlow's own."""

    _dtype: DType

    @property
    def name(self) -> str:
        return self._dtype.name

    @property
    def as_numpy_dtype(self) -> Any:
        return object if self._dtype.kind is Kind.STRING else self._dtype.to_numpy().type

    @property
    def as_datatype_enum(self) -> int:
        return code_of(self._dtype)

    @property
    def base_dtype(self) -> TensorFlowDType:
        return self

    @property
    def size(self) -> int:
        return self._dtype.nbytes(1)

    @property
    def is_floating(self) -> bool:
        return self._dtype.kind is Kind.FLOAT

    @property
    def is_quantized(self) -> bool:
        return self.name.startswith(("qint", "quint"))

    @property
    def is_integer(self) -> bool:
        return self._dtype.kind in (Kind.INT, Kind.UINT) and not self.is_quantized

    @property
    def is_complex(self) -> bool:
        return self._dtype.kind is Kind.COMPLEX

    @property
    def is_bool(self) -> bool:
        return self._dtype.kind is Kind.BOOL

    def __eq__(self, other: object) -> bool:
        return self.name == getattr(other, "name", getattr(other, "__name__", other))

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


class NewCheckpointReader:
    """Takes whatever `ckptscope.open` does. Names are matched exactly, as TensorFlow matches them."""

    def __init__(self, filepattern: str | bytes | os.PathLike[str]) -> None:
        claim = locate(path := path_text(filepattern))
        self._model = read_values(claim) if isinstance(claim, Checkpoint) else open_model(path)

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(tensor.shape) for name, tensor in self._model.tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, TensorFlowDType]:
        return {name: TensorFlowDType(tensor.dtype) for name, tensor in self._model.tensors.items()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return isinstance(tensor_str, str | bytes) and text(tensor_str) in self._model.tensors

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """An array, or for rank 0 a numpy scalar or `bytes`."""
        name = text(tensor_str) if isinstance(tensor_str, bytes) else tensor_str
        if name not in self._model.tensors:
            raise unknown_name("tensor", str(name), self._model.tensors, where=self._model.path)
        values = self._model.tensors[name].numpy()
        return values if values.ndim else values[()]

    def debug_string(self) -> bytes:
        """A V1 checkpoint's lines are sorted, where TensorFlow's come in no fixed order."""
        lines = _index_lines(self._model) if self._model.format == "tf-checkpoint" else _lines(self._model)
        return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _index_lines(model: Model) -> Iterator[str]:
    """TensorFlow lists a partitioned variable's parts, under their binary keys, in place of the whole."""
    for key, entry in index_entries(model.sources[0]):
        if not entry.slices:
            yield _line(text(key), dtype_of(entry.dtype), (dim.size for dim in entry.shape.dim))


def _lines(model: Model) -> Iterator[str]:
    for name, tensor in model.tensors.items():
        count = len(tensor.storage.tiles) if isinstance(tensor.storage, TiledStorage) else 1
        yield _line(name, tensor.dtype, tensor.shape) + (f", {count} slices" if count > 1 else "")


def _line(name: str, dtype: DType, shape: Iterable[int]) -> str:
    return f"{name} (DT_{_ENUM_NAMES.get(dtype.name, dtype.name).upper()}) [{','.join(map(str, shape))}]"
