"""Where arrays live: in this process's memory, or on a GPU."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from ckptscope.errors import LimitError, UnsupportedError, UsageError
from ckptscope.model import Tensor
from ckptscope.runtime.arrays import Array, ArrayModule, Value, is_array
from ckptscope.runtime.memory import free_nbytes

_INSTALL = 'In ckptscope\'s folder run: pip install ".[cuda12]" (or cuda13), or use the CPU.'
_HOST_SIZE = 64
"""Vectors up to this long stay on the host: they are mostly shapes, which the host has to read."""


class Backend:
    """The CPU."""

    name = "cpu"
    xp: ArrayModule = np
    is_device = False
    note: str | None = None
    """Why this is not the backend that the user hoped for."""

    def load(self, tensor: Tensor) -> Array:
        """A stored tensor's values, on the host."""
        return tensor.numpy()

    def holds(self, dtype: np.dtype[Any]) -> bool:
        return True

    def free_nbytes(self) -> int:
        return free_nbytes()

    def to_host(self, value: Value) -> Value:
        return value

    def to_device(self, value: Value) -> Value:
        return value

    def place(self, value: Value) -> Value:
        """A new value, moved to where it is best kept."""
        return value

    def keep(self, array: Array) -> Array:
        """As `place`, for a constant that many runs read."""
        return array

    def choose(self, values: list[Value]) -> ArrayModule:
        """The module that should compute on these values."""
        return np

    def synchronize(self) -> None:
        """Wait for all work that was started."""

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def out_of_memory(self, detail: str, where: str) -> LimitError:
        ways = ", raise `device_memory=`, or use `device='cpu'`" if self.is_device else ""
        message = f"{self.name} ran out of memory{detail}"
        return LimitError(message, where=where, hint=f"Feed a smaller batch{ways}.")


class DeviceBackend(Backend):
    """A device whose arrays, like CuPy's, do not mix with numpy's."""

    is_device = True

    def __init__(self, name: str, xp: ArrayModule, *, host_size: int = _HOST_SIZE) -> None:
        self.name = name
        self.xp = xp
        self._host_size = host_size
        self._small_constants: dict[int, tuple[Array, Array | None]] = {}

    def holds(self, dtype: np.dtype[Any]) -> bool:
        """Not strings, nor ml_dtypes' types, which numpy counts as user-defined: those go there widened."""
        return dtype.kind in "biufc" and dtype.isbuiltin != 2

    def to_host(self, value: Value) -> Value:
        return _map(lambda array: array if isinstance(array, np.ndarray) else array.get(), value)

    def to_device(self, value: Value) -> Value:
        return _map(self._upload, value)

    def place(self, value: Value) -> Value:
        if isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= self._host_size:
            return value
        return self._upload(value) if is_array(value) else value

    def keep(self, array: Array) -> Array:
        placed = self.place(array)
        if placed is array:
            self._small_constants[id(array)] = array, None  # Holding the array keeps its id its own.
        return placed

    def choose(self, values: list[Value]) -> ArrayModule:
        arrays = list(_arrays(values))
        on_device = any(not isinstance(array, np.ndarray) for array in arrays)
        return self.xp if on_device and all(self.holds(each.dtype) for each in arrays) else np

    def _upload(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray) or not self.holds(array.dtype):
            return array
        if id(array) not in self._small_constants:
            return self.xp.asarray(array)
        if self._small_constants[id(array)][1] is None:
            self._small_constants[id(array)] = array, self.xp.asarray(array)
        return self._small_constants[id(array)][1]


class CudaBackend(DeviceBackend):
    def __init__(self, index: int, memory_limit: int | None, *, host_size: int = _HOST_SIZE) -> None:
        if os.environ.get("CUPY_TF32", "0") != "0":
            raise UnsupportedError("CUPY_TF32 would round every product to 10 bits", hint="Unset it.")
        try:
            import cupy
        except ImportError as error:
            raise UnsupportedError(
                f"the device 'cuda' needs CuPy, which cannot be imported ({_first_line(error)})",
                hint=_INSTALL,
            ) from None
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except (RuntimeError, OSError) as error:
            raise UnsupportedError(
                f"no usable GPU was found ({error})",
                hint="Check the driver with nvidia-smi, or use `device='cpu'`.",
            ) from None
        if index >= count:
            raise UnsupportedError(
                f"there is no GPU {index}: {count} found", hint="GPUs are numbered from 0."
            )
        super().__init__(f"cuda:{index}", cupy, host_size=host_size)
        self._device = cupy.cuda.Device(index)
        # A pool of its own, so that the limit binds this session and nothing else in the process.
        self._pool = cupy.cuda.MemoryPool()
        if memory_limit is not None:
            with self._device:
                self._pool.set_limit(size=memory_limit)
        self._try_out()

    def _try_out(self) -> None:
        """CuPy imports, and finds the GPU, even where it can compile nothing and has no cuBLAS."""
        try:
            with self._device:
                ones = self.xp.asarray(np.ones((2, 2), np.float32))
                ((ones + ones) @ ones).get()
        except Exception as error:  # noqa: BLE001  Its compiler, driver and loader each have their own.
            reason = f"{type(error).__name__}: {_first_line(error)}"
            raise UnsupportedError(f"CuPy cannot compute on {self.name} ({reason})", hint=_INSTALL) from None

    def free_nbytes(self) -> int:
        limit = self._pool.get_limit()
        free = self._device.mem_info[0] + self._pool.free_bytes()
        return int(min(free, limit - self._pool.used_bytes()) if limit else free)

    def synchronize(self) -> None:
        self._device.synchronize()

    @contextmanager
    def activate(self) -> Iterator[None]:
        with self._device, self.xp.cuda.using_allocator(self._pool.malloc):
            yield


def open_backend(device: str, *, memory_limit: int | None = None) -> Backend:
    """The backend for `cpu`, `cuda`, `cuda:N` or `auto`."""
    if device == "cpu":
        return Backend()
    if device == "auto":
        try:
            with warnings.catch_warnings(action="ignore"):
                return CudaBackend(0, memory_limit)
        except UnsupportedError as error:
            backend = Backend()
            backend.note = f"running on the CPU: {error.message}"
            return backend
    if match := re.fullmatch(r"cuda(?::(\d{1,4}))?", device):
        return CudaBackend(int(match[1] or 0), memory_limit)
    raise UsageError(f"unknown device {device!r}", hint="Use cpu, cuda, cuda:N or auto.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _map(function: Callable[[Array], Array], value: Value) -> Value:
    if isinstance(value, list):
        return [_map(function, item) for item in value]
    return function(value) if is_array(value) else value


def _arrays(value: Value) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from _arrays(item)
    elif is_array(value):
        yield value
