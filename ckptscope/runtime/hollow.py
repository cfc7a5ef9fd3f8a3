"""Arrays that have a shape and one value, on which the ordinary ops tell their shapes and cost for nothing.

Products count their multiply-adds. What is not listed here is computed, on a view that takes no memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ckptscope.runtime.arrays import Array, is_float

Shape = tuple[int, ...]
MACS: ContextVar[list[int]] = ContextVar("macs")
"""Where the products of hollow arrays are counted."""
_EXACT_SIZE = 1 << 14
"""A reduction this small is carried out, as a length may come from the sum of a mask."""


def hollow(shape: Shape, dtype: Any, value: Any = 1) -> Hollow:
    one = np.asarray(value).astype(dtype).reshape(1)
    return np.ndarray.__new__(Hollow, shape, one.dtype, one, strides=(0,) * len(shape))


def product(shape: Shape, dtype: Any, macs: int) -> Hollow:
    MACS.get().append(macs)
    return hollow(shape, dtype)


def _first(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    plain = np.asarray(value)
    return np.array([plain[(0,) * plain.ndim]] if plain.size else [1], plain.dtype)


def _like(shape: Shape, sample: Array) -> Hollow:
    """A float stays 1, so that no check for NaN or for zero is set off."""
    sample = np.asarray(sample)
    return hollow(shape, sample.dtype, 1 if is_float(sample.dtype) else sample.flat[0])


class Hollow(np.ndarray[Any, np.dtype[Any]]):
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        options.pop("where", None)
        if ufunc is np.matmul:
            result: Any = _matmul(*inputs)
        elif method == "__call__" and ufunc.signature is None and ufunc.nout == 1:
            result = _like(
                np.broadcast_shapes(*map(np.shape, inputs)), ufunc(*map(_first, inputs), **options)
            )
        elif method == "reduce" and inputs[0].size > _EXACT_SIZE:
            x, axis, keeps = inputs[0], options.pop("axis", 0), options.pop("keepdims", False)
            axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
            shape = tuple(1 if at in axes else n for at, n in enumerate(x.shape) if keeps or at not in axes)
            result = _like(shape, ufunc.reduce(_first(x), **options))
        elif method == "at":
            return None
        else:
            plain = (np.asarray(each) if isinstance(each, Hollow) else each for each in inputs)
            result = _hollowed(getattr(ufunc, method)(*plain, **options))
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if own := _FUNCTIONS.get(function):
            out = kwargs.pop("out", None)
            return own(*args, **kwargs) if out is None else (own(*args, **kwargs), out)[1]
        return _hollowed(super().__array_function__(function, types, args, kwargs))

    def __setitem__(self, index: Any, value: Any) -> None:
        pass

    def fill(self, value: Any) -> None:
        pass

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return _like(self.shape, _first(self).astype(dtype))

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return _like(self.shape, _first(self))

    def ravel(self, *args: Any, **kwargs: Any) -> Any:
        return _like((self.size,), _first(self))

    flatten = ravel

    def take(self, indices: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _take(self, indices, axis)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        if not args or (isinstance(args[0], type) and issubclass(args[0], np.ndarray)) or not self.ndim:
            return super().view(*args, **kwargs)
        length = self.shape[-1] * self.itemsize // np.dtype(args[0]).itemsize
        return hollow((*self.shape[:-1], length), args[0])


def _hollowed(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(map(_hollowed, value)) if type(value) in (tuple, list) else value
    is_real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return hollow(value.shape, value.dtype) if is_real else value


def _matmul(a: Array, b: Array) -> Hollow:
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"{list(a.shape)} cannot be multiplied by {list(b.shape)}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return product(shape, np.result_type(a.dtype, b.dtype), math.prod(shape) * a.shape[-1])


def _tensordot(a: Array, b: Array, axes: Any = 2) -> Hollow:
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    if (summed := [a.shape[at] for at in ours]) != [b.shape[at] for at in theirs]:
        raise ValueError(f"{list(a.shape)} cannot be multiplied by {list(b.shape)}")
    shape = tuple(n for x, gone in ((a, ours), (b, theirs)) for at, n in enumerate(x.shape) if at not in gone)
    return product(shape, np.result_type(a.dtype, b.dtype), math.prod(shape) * math.prod(summed))


def _einsum(equation: str, *operands: Array, **options: Any) -> Hollow:
    """The operands are taken two at a time, from the left."""
    left, arrow, output = equation.partition("->")
    terms: list[list[str | int]] = []
    for term, operand in zip(left.split(","), operands, strict=True):
        before, dots, after = term.partition("...")
        terms.append([*before, *range(len(before + after) - operand.ndim if dots else 0, 0), *after])
    sizes: dict[str | int, int] = {}
    for axes, operand in zip(terms, operands, strict=True):
        for axis, size in zip(axes, operand.shape, strict=True):
            (sizes[axis],) = np.broadcast_shapes((sizes.get(axis, 1),), (size,))
    output = (
        output if arrow else "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    )
    before, dots, after = output.partition("...")
    kept = [*before, *sorted(axis for axis in sizes if isinstance(axis, int) and dots), *after]
    macs, held = 0, {*terms[0]}
    for at, (_, axes) in enumerate(pairwise(terms), 2):
        needed = {*kept}.union(*terms[at:])
        macs += math.prod(sizes[axis] for axis in held | {*axes}) * bool(held & {*axes} - needed)
        held = (held | {*axes}) & needed
    return product(tuple(sizes[axis] for axis in kept), np.result_type(*(x.dtype for x in operands)), macs)


def _take(x: Array, indices: Any, axis: int | None = None, **options: Any) -> Hollow:
    at = 0 if axis is None else normalize_axis_index(axis, x.ndim)
    around = (x.size,) if axis is None else x.shape
    return _like((*around[:at], *np.shape(indices), *around[at + 1 :]), _first(x))


def _concatenate(arrays: Any, axis: int = 0, **options: Any) -> Hollow:
    at = normalize_axis_index(axis, arrays[0].ndim)
    if len({(*each.shape[:at], *each.shape[at + 1 :]) for each in arrays}) > 1:
        raise ValueError(f"the shapes differ in more than axis {axis}")
    shape = (*arrays[0].shape[:at], sum(each.shape[at] for each in arrays), *arrays[0].shape[at + 1 :])
    return _like(shape, np.concatenate([*map(_first, arrays)], **options))


def _where(*inputs: Any) -> Any:
    if len(inputs) == 1:
        return np.asarray(inputs[0]).nonzero()
    return _like(np.broadcast_shapes(*map(np.shape, inputs)), np.where(*map(_first, inputs)))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.take: _take,
    np.concatenate: _concatenate,
    np.where: _where,
    np.copyto: lambda *args, **kwargs: None,
}
