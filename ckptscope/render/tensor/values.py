"""A tensor's values, as numpy prints them."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from ckptscope.model import Tensor
from ckptscope.model.storage.base import Values
from ckptscope.render.layout.text import shorten

_THRESHOLD, _EDGE = 1000, 3
"""numpy's defaults: above so many values, so many are shown at each end of an axis."""
_MAX_STRING_LENGTH = 200
_FORMATTED_AT_ONCE_SIZE = 1 << 16


def is_elided(tensor: Tensor, most: int = _THRESHOLD) -> bool:
    """Whether `value_lines` reads and shows only the tensor's edges."""
    return tensor.size > most and max(tensor.shape) > 2 * _EDGE


def value_lines(tensor: Tensor, width: int = 75, most: int = _THRESHOLD) -> list[str]:
    """All values of a small tensor, and the edges of a large one."""
    if not is_elided(tensor, most):
        return _formatted(tensor.numpy(), width, threshold=sys.maxsize, longest=_MAX_STRING_LENGTH)
    # One position more than is shown makes numpy put its dots between the two ends.
    edges = [
        range(size) if size <= 2 * _EDGE else [*range(_EDGE + 1), *range(size - _EDGE, size)]
        for size in tensor.shape
    ]
    return _formatted(tensor[np.ix_(*edges)], width, threshold=0, longest=_MAX_STRING_LENGTH)


def all_value_lines(tensor: Tensor, width: int = 75) -> Iterator[str]:
    """Every value. A large tensor is verified first, and then read and formatted a few rows at a time."""
    if tensor.slices_are_read_whole or tensor.size <= _FORMATTED_AT_ONCE_SIZE:
        return _part_lines(tensor.numpy(), (), width)
    for _ in tensor.blocks() if tensor.storage.has_checksum else ():
        pass
    return _part_lines(tensor, (), width)


def _part_lines(source: Tensor | Values, index: tuple[int, ...], width: int) -> Iterator[str]:
    """The lines of `source[index]`."""
    shape = source.shape[len(index) :]
    if (size := math.prod(shape)) <= _FORMATTED_AT_ONCE_SIZE:
        yield from _in_full(source, (*index, ...), width)
        return
    rows, last = max(_FORMATTED_AT_ONCE_SIZE * shape[0] // size, 1), None
    for first in range(0, shape[0], rows):
        lines: Iterable[str]
        if rows > 1:
            lines = _in_full(source, (*index, slice(first, first + rows)), width)
            lines[0] = " " + lines[0][1:]
            lines[-1] = lines[-1][:-1]
        else:
            lines = (line and f" {line}" for line in _part_lines(source, (*index, first), width - 1))
        for line in chain([""] * (len(shape) - 2) if first else (), lines):
            if last is not None:  # A line waits for the next, as the last one takes a bracket.
                yield last
            last = "[" + line[1:] if last is None else line
    yield f"{last}]"


def _in_full(source: Tensor | Values, index: Any, width: int) -> list[str]:
    return _formatted(source[index], width, threshold=sys.maxsize, longest=sys.maxsize)


def _formatted(values: Values, width: int, *, threshold: int, longest: int) -> list[str]:
    if values.ndim == 0 and values.dtype.kind != "O":
        return [str(values[()])]
    text = np.array2string(
        values,
        max_line_width=width,
        threshold=threshold,
        edgeitems=_EDGE,
        formatter={"object": lambda string: shorten(repr(string), longest)},
    )
    return text.split("\n")
