"""From a numpy index to the box of stored values that it touches."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ckptscope.errors import BadIndexError
from ckptscope.model.storage.base import Values


def selected_shape(name: str, shape: tuple[int, ...], index: Any) -> tuple[int, ...]:
    """The shape of `tensor[index]`, with nothing read."""
    try:
        return tuple(np.broadcast_to(np.empty((), np.bool_), shape)[index].shape)
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        hint = f"Its shape is {list(shape)}; index it as in numpy, such as [0, :5]."
        raise BadIndexError(str(error), where=f"tensor {name!r}", hint=hint) from None


def touched_box(shape: tuple[int, ...], index: Any) -> tuple[list[range | Values], tuple[Any, ...]]:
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
    picks: list[range | Values] = []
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
