"""numpy's arrays and scalars inside a pickle."""

from __future__ import annotations

from typing import Any

from ckptscope.model import Kind, Tensor
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.numpy_files import Layout
from ckptscope.readers.pytorch.pickles import Instance, as_bytes
from ckptscope.sources import MemorySource, Span


def pickled_array(name: str, value: Instance, path: str) -> Tensor | None:
    """None unless `value` is an array of numbers or strings."""
    if not value.name.startswith("numpy."):
        return None
    match value.name.rpartition(".")[2], value.args, value.state:
        case "scalar", (dtype, data), _:
            return _array(name, dtype, (), False, data, path)
        case "_reconstruct", _, (_, tuple(dims), dtype, is_fortran, data):
            return _array(name, dtype, dims, is_fortran in (True, 1), data, path)
        case "_frombuffer", (data, dtype, tuple(dims), "C" | "F" as order), _:
            return _array(name, dtype, dims, order == "F", data, path)
    return None


def _array(name: str, dtype: Any, dims: Any, is_fortran: bool, stored: Any, path: str) -> Tensor | None:
    match dtype, as_bytes(stored):
        case Instance(args=(str(code), *_), state=(_, str(order), *_)), bytes(data) if all(
            type(n) is int and n.bit_length() < 64 for n in dims
        ):
            layout = Layout(order + code, checked_shape(dims, where=f"{path}, tensor {name!r}"), is_fortran)
            if layout.dtype.kind is not Kind.OPAQUE and layout.nbytes == len(data):
                storage = layout.storage(Span(MemorySource(data, path), 0, len(data)))
                return Tensor(name, layout.dtype, layout.shape, storage)
    return None
