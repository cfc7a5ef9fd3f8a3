"""Running a graph for its shapes alone. No weight is read; shapes, ids and masks are still computed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ckptscope.errors import NotFoundError
from ckptscope.model import Model, Tensor, Variable
from ckptscope.model.storage.base import MissingStorage
from ckptscope.runtime.arrays import Array, ArrayModule, Value
from ckptscope.runtime.backend import Backend
from ckptscope.runtime.hollow import MACS, Hollow, hollow
from ckptscope.runtime.session import Session

_MAX_VECTOR_SIZE, _MAX_INDEX_SIZE = 1 << 8, 1 << 20
_MAX_ITERATIONS = 20_000
"""A loop that waits for a value to come about would never end."""


class _Module:
    """numpy, but for the functions that would give a hollow array memory."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def asarray(self, value: Any, dtype: Any = None, **options: Any) -> Array:
        return value.astype(dtype or value.dtype) if isinstance(value, Hollow) else np.asarray(value, dtype)

    ascontiguousarray = asarray

    def empty(self, shape: Any, dtype: Any = float) -> Array:
        shape = tuple(np.atleast_1d(shape).astype(int).tolist())
        return hollow(shape, dtype) if _is_data(shape, np.dtype(dtype)) else np.zeros(shape, dtype)

    zeros = empty


class DryBackend(Backend):
    is_device = True
    xp = _Module()

    def __init__(self) -> None:
        self._macs: list[int] = []

    def take_macs(self) -> int:
        """The multiply-adds since the last call."""
        total = sum(self._macs)
        self._macs.clear()
        return total

    def load(self, tensor: Tensor) -> Array:
        dtype = tensor.dtype.to_numpy()
        if _is_data(tensor.shape, dtype) or (tensor.storage.fault and dtype.kind != "O"):
            return hollow(tensor.shape, dtype)
        return tensor.numpy()

    def place(self, value: Value) -> Value:
        is_new = type(value) is np.ndarray and _is_data(value.shape, value.dtype)
        return hollow(value.shape, value.dtype) if is_new else value

    def choose(self, values: list[Value]) -> ArrayModule:
        return self.xp if any(isinstance(each, Hollow) for each in values) else np

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = MACS.set(self._macs)
        try:
            yield
        finally:
            MACS.reset(token)


def _is_data(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Whether an array is sure to have no say in any shape."""
    size = np.prod(shape, dtype=np.float64)
    if dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize >= 4):
        return bool(
            size > _MAX_INDEX_SIZE or (len(shape) > 1 and min(shape) > 8 and size > _MAX_INDEX_SIZE >> 6)
        )
    return dtype.kind != "O" and bool(size > (1 if len(shape) > 1 else _MAX_VECTOR_SIZE))


def dry_session(model: Model, backend: DryBackend | None = None) -> Session:
    """A variable needs no stored values, if its shape is known."""

    def filled(variable: Variable) -> Variable:
        shape = tuple(size or 0 for size in variable.shape or ())
        if variable.tensor or variable.dtype is None or shape != variable.shape:
            return variable
        storage = MissingStorage(NotFoundError("has no stored values", where=variable.name))
        return replace(variable, tensor=Tensor(variable.name, variable.dtype, shape, storage))

    model = replace(model, variables=tuple(map(filled, model.variables)))
    return Session(model, backend or DryBackend(), init=True, max_iterations=_MAX_ITERATIONS)
