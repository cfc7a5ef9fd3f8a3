"""numpy's and JAX's arrays and scalars inside a pickle."""

from __future__ import annotations

from typing import Any

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.model import Kind, MissingStorage, RawStorage, Tensor
from ckptscope.model.tensor import checked_shape
from ckptscope.readers.numpy_files import Layout
from ckptscope.readers.pytorch.pickles import Global, Instance, as_span
from ckptscope.sources import Span


def pickled_array(name: str, value: Instance, path: str) -> Tensor | None:
    """None unless `value` is an array. One of objects is none, and its items are looked into."""
    match value:
        case Instance(
            name="jax._src.array._reconstruct_array", args=(Global() as make, tuple(args), state, *_)
        ):
            value = Instance(make, args, state)
    if not value.name.startswith("numpy."):
        return None
    match value.name.rpartition(".")[2], value.args, value.state:
        case "scalar", (dtype, data), _:
            return _array(name, dtype, (), False, data, path)
        case "_reconstruct", _, (_, tuple(dims), dtype, is_fortran, data):
            return _array(name, dtype, dims, is_fortran in (True, 1), data, path)
        case "_frombuffer", (data, dtype, tuple(dims), "C" | "F" as order, *_), _:
            return _array(name, dtype, dims, order == "F", data, path)
        case "_frombuffer", (data, dtype, tuple(dims), "K", tuple(axes)), _:
            stored = _array(name, dtype, dims, False, data, path)
            is_order = {*map(type, axes)} == {int} and sorted(axes) == [*range(len(dims))]
            return stored.transposed(axes) if stored and is_order else None
    return None


def _array(name: str, dtype: Any, dims: Any, is_fortran: bool, stored: Any, path: str) -> Tensor | None:
    match dtype, as_span(stored, path):
        case Instance(args=(str() | Global() as code, *_), state=(_, str(order), *_)), Span() as span if all(
            type(n) is int and n.bit_length() < 64 for n in dims
        ):
            where = f"{path}, tensor {name!r}"
            shape = checked_shape(dims, where=where)
        case _:
            return None
    layout = Layout(order + (code if isinstance(code, str) else code.name), shape, is_fortran)
    if layout.dtype.kind is Kind.OPAQUE:
        return Tensor(name, layout.dtype, shape, RawStorage(span, layout.dtype)) if shape else None
    if layout.nbytes != span.nbytes:
        message = f"expected {layout.nbytes:,} bytes for {layout.dtype} {list(shape)}, found {span.nbytes:,}"
        return Tensor(
            name, layout.dtype, shape, MissingStorage(CorruptFileError(message, where=where, hint=AGAIN))
        )
    return Tensor(name, layout.dtype, shape, layout.storage(span))
