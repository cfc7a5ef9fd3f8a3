"""Tensors with their axes in another order."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations

from ckptscope.model import Tensor

Dims = tuple[int, ...]
Permutation = tuple[int, ...]

_MAX_AXES = 6
"""Beyond it, there are too many orders to try."""
_USUAL = ((3, 2, 0, 1), (2, 3, 1, 0), (0, 3, 1, 2), (0, 2, 3, 1))
"""HWIO to OIHW, NHWC to NCHW, and back."""


def identity(rank: int) -> Permutation:
    return tuple(range(rank))


def inverse(permutation: Permutation) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def layouts(rank: int) -> tuple[Permutation, Permutation, Permutation]:
    """For a batch of images: no change, channels from last to first, and from first to last."""
    axes = identity(rank)
    return (axes, (0, rank - 1, *axes[1:-1]), (0, *axes[2:], 1)) if rank > 2 else (axes, axes, axes)


def permuted(shape: Dims, permutation: Permutation) -> Dims:
    return tuple(shape[axis] for axis in permutation)


def squeezed(shape: Dims) -> Dims:
    return tuple(size for size in shape if size != 1)


def shape_class(shape: Dims) -> Dims:
    """What is the same for all shapes that transposing, and adding axes of size 1, can reach."""
    return tuple(sorted(squeezed(shape)))


def moved_axes(shape: Dims, permutation: Permutation) -> Permutation:
    """The same for permutations that put the values in the same order."""
    return tuple(axis for axis in permutation if shape[axis] != 1)


def keeps_order(shape: Dims, permutation: Permutation) -> bool:
    return moved_axes(shape, permutation) == moved_axes(shape, identity(len(shape)))


@lru_cache(maxsize=4096)
def ways_to(a: Dims, b: Dims) -> tuple[Permutation, ...]:
    """The distinct ways to transpose shape `a` into `b`, axes of size 1 apart; the usual ones first."""
    if shape_class(a) != shape_class(b):
        return ()
    fitting = [way for way in _orders(len(a)) if squeezed(permuted(a, way)) == squeezed(b)]
    distinct: dict[Permutation, Permutation] = {}
    for way in sorted(fitting, key=lambda way: permuted(a, way) != b):
        distinct.setdefault(moved_axes(a, way), way)
    return tuple(distinct.values())


def _orders(rank: int) -> Iterator[Permutation]:
    yield identity(rank)
    yield from (way for way in _USUAL if len(way) == rank)
    if rank <= _MAX_AXES:
        yield from permutations(range(rank))


def aligned(a: Tensor, b: Tensor, permutation: Permutation) -> tuple[Tensor, Tensor]:
    """The tensors with one transposed, so that their flat values correspond as `a.transpose(...)` and `b`.

    A band of rows of the result is a strip of columns in the file, so the side is chosen that makes the
    strips wider.
    """
    if keeps_order(a.shape, permutation) or not a.size:
        return a, b
    rank_a, rank_b = ((each.storage.granule >= each.size, squeezed(each.shape)[0]) for each in (a, b))
    if rank_b >= rank_a:
        return a.transposed(permutation), b
    return a, b.reshaped(permuted(a.shape, permutation)).transposed(inverse(permutation))
