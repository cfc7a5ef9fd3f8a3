"""Growable lists of tensors, some of which may be unset and stand for zeros."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError

PartialShape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown rank or size."""

_MAX_LENGTH = 1 << 27


def unset(count: int) -> list[Array | None]:
    """That many empty places."""
    if not 0 <= count <= _MAX_LENGTH:
        raise OpError(f"a list cannot have {count:,} elements; the limit is {_MAX_LENGTH:,}")
    return [None] * count


def check_index(index: int, length: int) -> int:
    if not 0 <= index < length:
        raise OpError(f"the index {index} is out of range for a list of {length}")
    return index


def merge_shapes(first: PartialShape, second: PartialShape) -> PartialShape:
    """All that is known from two descriptions of one shape."""
    if first is None or second is None or first == second:
        return second if first is None else first
    pairs = list(zip(first, second, strict=False))
    if len(first) != len(second) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise OpError(f"the element shapes {_show(first)} and {_show(second)} do not agree")
    return tuple(b if a is None else a for a, b in pairs)


def known_shape(shape: PartialShape) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise OpError(f"it reads an element that was never set, and whose shape is not known: {_show(shape)}")
    return tuple(dim or 0 for dim in shape)


def _show(shape: PartialShape) -> str:
    return "?" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def unstack(x: Array) -> list[Array]:
    if not x.ndim:
        raise OpError("a scalar cannot be split into elements")
    return [x[at, ...] for at in range(len(x))]


def split_rows(x: Array, lengths: HostArray) -> list[Array]:
    if not x.ndim or (lengths < 0).any() or lengths.sum() != len(x):
        raise OpError(f"the lengths {lengths.tolist()} do not add up to its rows")
    ends = lengths.cumsum().tolist()
    return [x[end - length : end] for end, length in zip(ends, lengths.tolist(), strict=True)]


def row_counts(items: Sequence[Array]) -> HostArray:
    return np.array([len(item) for item in items], np.int64)
