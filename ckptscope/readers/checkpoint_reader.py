"""TensorFlow's `tf.train.NewCheckpointReader`, method for method."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from ckptscope.errors import unknown_name
from ckptscope.model import DType, Kind, Model, Tensor
from ckptscope.readers.locate import locate
from ckptscope.readers.opening import open_model
from ckptscope.readers.tensorflow.checkpoint import read_values
from ckptscope.readers.tensorflow.dtypes import code_of
from ckptscope.readers.tensorflow.files import Checkpoint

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
        path = os.fsdecode(filepattern)
        target = locate(path).target
        self._model: Model = read_values(target) if isinstance(target, Checkpoint) else open_model(path)

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(tensor.shape) for name, tensor in self._model.tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, TensorFlowDType]:
        return {name: TensorFlowDType(tensor.dtype) for name, tensor in self._model.tensors.items()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _as_text(tensor_str) in self._model.tensors

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """An array, or for rank 0 a numpy scalar or `bytes`."""
        name = _as_text(tensor_str)
        if name not in self._model.tensors:
            raise unknown_name("tensor", name, self._model.tensors, where=self._model.path)
        values = self._model.tensors[name].numpy()
        return values if values.ndim else values[()]

    def debug_string(self) -> bytes:
        lines = map(_describe, self._model.tensors.values())
        return "".join(lines).encode(errors="surrogateescape")


def _as_text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _describe(tensor: Tensor) -> str:
    kind = _ENUM_NAMES.get(tensor.dtype.name, tensor.dtype.name).upper()
    return f"{tensor.name} (DT_{kind}) [{','.join(map(str, tensor.shape))}]\n"
