"""Reading the part of a stored tensor that a numpy index selects."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ckptscope.errors import BadIndexError, LimitError
from ckptscope.model.storage import Storage, Values
from ckptscope.model.tensor import Tensor

_MAX_READ = 1 << 20
"""Elements in one read."""
_LOCAL_GAP, _REMOTE_GAP = 1 << 13, 1 << 16
"""Unwanted elements that cost less to read than a second request does."""

_Picks: TypeAlias = "range | Values"
"""The wanted positions along one axis, ascending."""


def selected_shape(tensor: Tensor, index: Any) -> tuple[int, ...]:
    """The shape of `tensor[index]`, with nothing read."""
    try:
        return tuple(np.broadcast_to(np.empty((), np.bool_), tensor.shape)[index].shape)
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        raise BadIndexError(
            str(error),
            where=f"tensor {tensor.name!r}",
            hint=f"Its shape is {list(tensor.shape)}; index it as in numpy, such as [0, :5].",
        ) from None


def selects_everything(tensor: Tensor, index: Any) -> bool:
    """Whether `tensor[index]` reads every value, and so verifies the checksum."""
    selected_shape(tensor, index)
    return tensor.slices_are_read_whole or tuple(map(len, _split(tensor.shape, index)[0])) == tensor.shape


def read_selection(tensor: Tensor, index: Any) -> Any:
    if selects_everything(tensor, index):
        return tensor.numpy()[index]
    tensor.check_readable()
    picks, rest = _split(tensor.shape, index)
    try:
        box = np.empty([len(axis) for axis in picks], tensor.dtype.to_numpy())
    except MemoryError:
        raise LimitError(
            "that part does not fit in memory", where=f"tensor {tensor.name!r}", hint="Read a smaller part."
        ) from None
    if box.size:
        strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.ndim)]
        _fill(box, tensor.storage, 0, picks, strides)
    return box[rest]


def _split(shape: tuple[int, ...], index: Any) -> tuple[list[_Picks], tuple[Any, ...]]:
    """The box of values that a valid index touches, and the index that gives the same result from it."""
    parts: list[Any] = []
    for part in index if isinstance(index, tuple) else (index,):
        if part is None or part is Ellipsis or isinstance(part, slice):
            parts.append(part)
        elif (array := np.asarray(part)).dtype != bool:
            parts.append(array.astype(np.intp))
        else:
            parts.extend(array.nonzero() if array.ndim else [bool(array)])
    named = sum(isinstance(part, slice | np.ndarray) for part in parts)
    picks: list[_Picks] = []
    rest: list[Any] = []
    for part in parts:
        if part is Ellipsis:
            picks.extend(map(range, shape[len(picks) : len(picks) + len(shape) - named]))
        elif isinstance(part, slice):
            chosen = range(shape[len(picks)])[part]
            part = slice(None, None, 1 if chosen.step > 0 else -1)
            picks.append(chosen[part])
        elif isinstance(part, np.ndarray):
            wanted, inverse = np.unique(part % max(shape[len(picks)], 1), return_inverse=True)
            picks.append(wanted)
            part = inverse.reshape(part.shape) if part.ndim else operator.index(inverse.item())
        rest.append(part)
    picks.extend(map(range, shape[len(picks) :]))
    return picks, tuple(rest)


def _fill(box: Values, storage: Storage, base: int, picks: list[_Picks], strides: list[int]) -> None:
    """Read a box whose axes lie `strides` elements apart, with neighbouring ranges merged."""
    gap = _REMOTE_GAP if storage.is_remote else _LOCAL_GAP
    rows, stride = picks[0], strides[0]
    inner = list(zip(picks[1:], strides[1:], strict=True))
    low = sum(int(axis[0]) * step for axis, step in inner)
    extent = sum(int(axis[-1]) * step for axis, step in inner) - low + 1
    if extent > _MAX_READ or extent > gap * (box.size // len(rows)):
        for at, row in enumerate(rows):
            _fill(box[at], storage, base + int(row) * stride, picks[1:], strides[1:])
        return
    for begin, end in _runs(rows, most=max(_MAX_READ // stride, 1), apart=(gap + extent) // stride):
        first, last = int(rows[begin]), int(rows[end - 1])
        values = storage.read(base + first * stride + low, base + last * stride + low + extent)
        if values.size != box[begin:end].size:
            offsets = (np.asarray(rows[begin:end]) - first) * stride - low
            for axis, step in inner:
                offsets = offsets[..., None] + np.asarray(axis) * step
            values = values[offsets]
        box[begin:end] = values.reshape(box[begin:end].shape)


def _runs(rows: _Picks, *, most: int, apart: int) -> Iterator[tuple[int, int]]:
    """Cut `rows` into runs that span at most `most` rows, with neighbours at most `apart` rows apart."""
    if isinstance(rows, range):
        length = max(most // rows.step, 1) if rows.step <= apart else 1
        yield from ((begin, min(begin + length, len(rows))) for begin in range(0, len(rows), length))
        return
    breaks = np.flatnonzero((np.diff(rows) > apart) | (np.diff(rows // most) > 0)) + 1
    yield from zip([0, *breaks.tolist()], [*breaks.tolist(), len(rows)], strict=True)
