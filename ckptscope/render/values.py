"""A tensor's values, as numpy prints them."""

import sys
from collections.abc import Iterator

import numpy as np

from ckptscope.model import Tensor
from ckptscope.model.storage import Values
from ckptscope.render.text import shorten

_THRESHOLD, _EDGE = 1000, 3
"""numpy's defaults: above so many values, so many are shown at each end of an axis."""
_LONGEST_STRING = 200
_FORMATTED_AT_ONCE_SIZE = 1 << 16


def is_elided(tensor: Tensor) -> bool:
    """Whether `value_lines` reads and shows only the tensor's edges."""
    return tensor.size > _THRESHOLD and max(tensor.shape) > 2 * _EDGE


def value_lines(tensor: Tensor, width: int = 75) -> list[str]:
    """All values of a small tensor, and the edges of a large one."""
    if not is_elided(tensor):
        return _formatted(tensor.numpy(), width, threshold=sys.maxsize, longest=_LONGEST_STRING)
    # One position more than is shown makes numpy put its dots between the two ends.
    edges = [
        range(size) if size <= 2 * _EDGE else [*range(_EDGE + 1), *range(size - _EDGE, size)]
        for size in tensor.shape
    ]
    return _formatted(tensor[np.ix_(*edges)], width, threshold=0, longest=_LONGEST_STRING)


def all_value_lines(values: Values, width: int = 75) -> Iterator[str]:
    """Every value. A large array is formatted a row at a time, so that its first lines come at once."""
    if values.ndim < 2 or values.size <= _FORMATTED_AT_ONCE_SIZE:
        yield from _formatted(values, width, threshold=sys.maxsize, longest=sys.maxsize)
        return
    rows = max(_FORMATTED_AT_ONCE_SIZE * len(values) // values.size, 1)
    for first in range(0, len(values), rows):
        if rows > 1:
            lines = list(all_value_lines(values[first : first + rows], width))
            lines[0], lines[-1] = " " + lines[0][1:], lines[-1][:-1]
        else:
            lines = [line and f" {line}" for line in all_value_lines(values[first], width - 1)]
        if first == 0:
            lines[0] = "[" + lines[0][1:]
        if first + rows >= len(values):
            lines[-1] += "]"
        else:
            lines += [""] * (values.ndim - 2)
        yield from lines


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
