"""Tensors whose axes were merged, and those that were split, joined or stacked."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ckptscope.analysis.pairing.axes import Dims, shape_class, squeezed
from ckptscope.analysis.pairing.engine import Found
from ckptscope.analysis.pairing.names import numbers_of, words_of
from ckptscope.analysis.pairing.samples import ALIKE, SampleIndex, without_likes
from ckptscope.analysis.pairing.side import Weights
from ckptscope.analysis.pairing.sketch import sample_of

_MAX_MERGED_RANK = 5
_MAX_SINE = 0.8
_MIN_PIECE_SIZE = 4
_MAX_PIECES = 32
"""Of a split; a stack may have any number."""
_MAX_SAMPLES = 50_000
_ORDERS = {
    r"qkv|in_proj|c_attn|query_key_value|W_pack": ("q query", "k key", "v value"),
    r"gate_up": ("gate", "up"),
}
"""For a fused layer of such a name, the words in the names of its parts."""


def merge_axes(side: Weights, other: Weights) -> Found:
    """Attention's axis of heads, or a depthwise kernel's multiplier, which makes channel c * M + m."""
    index = SampleIndex(other, other.free())
    merges = cache(lambda shape: [each for each in _merges(shape) if shape_class(each) in index.classes])
    for key in without_likes(side, other, (key for key in side.free() if merges(side.shape(key)))):
        tensor, shape = side.entries[key].tensor, side.shape(key)
        options = merges(shape)
        scored = [
            (found.apart, each)
            for each in options
            for sample in [sample_of(tensor.reshaped(each))]
            for found in index.parallel(each, np.array([sample, np.sign(sample)]))
        ]
        apart, best = min(scored, default=(1.0, shape))
        if apart > _MAX_SINE and len(shape) == 4 and shape_class(shape) not in index.classes:
            apart, best = 0, (*shape[:2], shape[2] * shape[3])
        if apart <= _MAX_SINE and best in options:
            side.derive(key, tensor.reshaped(best), f"reshaped from {list(shape)}")
    return ()


def _merges(shape: Dims) -> Iterator[Dims]:
    seen = {squeezed(shape)}
    for cuts in product((True, False), repeat=len(shape) - 1) if 1 < len(shape) <= _MAX_MERGED_RANK else ():
        ends = [0, *(at for at, is_cut in enumerate(cuts, 1) if is_cut), len(shape)]
        merged = tuple(math.prod(shape[start:stop]) for start, stop in pairwise(ends))
        if squeezed(merged) not in seen:
            seen.add(squeezed(merged))
            yield merged


class _Piece(NamedTuple):
    start: int
    stop: int
    partner: str | None


def split(side: Weights, other: Weights) -> Found:
    """Cut each tensor of which the other side has the pieces. Matrices go first, with their biases."""
    index, shapes = SampleIndex(other, other.free()), set(map(side.shape, side.free()))
    if not any(_sizes(shape, axis, index) for shape in shapes for axis in range(len(shape))):
        return
    index, room = SampleIndex(other, without_likes(other, side)), _MAX_SAMPLES
    for key in (
        sorted(without_likes(side, other), key=lambda key: -len(side.shape(key))) if index.classes else ()
    ):
        shape = side.shape(key) if key in side.entries else ()
        for axis in range(len(shape)):
            sizes = _sizes(shape, axis, index)
            if (room := room - 2 * len(sizes)) < 0:
                side.gave_up = "the search for split and joined weights ran out of its budget"
                return
            if pieces := _pieces(side, key, axis, sizes, index, other):
                yield from _cut(side, other, key, axis, pieces)
                break


def _sizes(shape: Dims, axis: int, index: SampleIndex) -> list[int]:
    """The lengths along the axis at which a piece has the shape of some tensor of the index."""
    rest = Counter(squeezed((*shape[:axis], *shape[axis + 1 :])))
    extras = ([*(Counter(kind) - rest).elements()] for kind in index.classes if not rest - Counter(kind))
    sizes = {math.prod(extra) for extra in extras if len(extra) < 2}
    return sorted(
        size
        for size in sizes
        if size < shape[axis] and (size == 1 or size * _MAX_PIECES >= shape[axis])
        if math.prod(shape) // shape[axis] * size >= _MIN_PIECE_SIZE
    )


def _box(rank: int, axis: int, start: int, stop: int) -> list[slice]:
    return [slice(start, stop) if at == axis else slice(None) for at in range(rank)]


def _pieces(
    side: Weights, key: str, axis: int, sizes: Sequence[int], index: SampleIndex, other: Weights
) -> list[_Piece]:
    """From each end inwards. What is between has no partner: it may be the piece that is wrong."""
    tensor, found = side.entries[key].tensor, list[_Piece]()
    low, high = 0, tensor.shape[axis]

    def best(places: Iterator[tuple[int, int]]) -> _Piece | None:
        parts = ((at, tensor.sliced(_box(tensor.ndim, axis, *at), verify=False)) for at in places)
        likes = [(like, at) for at, part in parts if (like := index.nearest(part.shape, sample_of(part)))]
        if not likes or min(likes)[0].apart >= ALIKE:
            return None
        like, (start, stop) = min(likes)
        other.taken.add(like.key)
        found.append(_Piece(start, stop, like.key))
        return found[-1]

    while piece := best((low, low + size) for size in sizes if low + size <= high):
        low = piece.stop
    while piece := best((high - size, high) for size in sizes if high - size >= low):
        high = piece.start
    if len(found) < 2 and 2 * (high - low) > tensor.shape[axis]:
        other.taken -= {piece.partner for piece in found}
        return []
    size = found[0].stop - found[0].start
    size = high - low if (high - low) % size else size
    for start in range(low, high, size or 1):
        if not best(iter([(start, start + size)])):
            found.append(_Piece(start, start + size, None))
    return sorted(found)


def _cut(side: Weights, other: Weights, key: str, axis: int, pieces: Sequence[_Piece]) -> Found:
    bias, length = side.bias_of(key), side.shape(key)[axis]
    partners = [piece.partner for piece in pieces]
    doubt = _misorder(side.entries[key].name, [other.entries[each].name for each in partners if each])
    biases = [each and other.bias_of(each) for each in partners]
    wholes = [(key, axis, partners)]
    if bias and side.shape(bias) == (length,) and len(side.shape(key)) > 1 and any(biases):
        wholes.append((bias, 0, biases))
    for whole, along, others in wholes:
        rank = len(side.shape(whole))
        for (start, stop, _), partner in zip(pieces, others, strict=True):
            part = side.part(whole, _box(rank, along, start, stop))
            if partner and math.prod(other.shape(partner)) == math.prod(side.shape(part)):
                yield part, partner, doubt
        side.remove(whole)


def _misorder(whole: str, parts: Sequence[str]) -> str | None:
    """Names that say where each part belongs: `q`, `k` and `v`, or the numbers of experts."""
    words = [words_of(name) for name in parts]
    for pattern, order in _ORDERS.items():
        places = [[at for at, each in enumerate(order) if {*each.split()} & {*own}] for own in words]
        if re.search(pattern, whole) and all(len(each) == 1 for each in places) and places != sorted(places):
            return f"the parts of {whole} are in another order than their names say"
    numbers = [numbers_of(name) for name in parts]
    if len({*words}) == 1 and "experts" in words[0] and numbers != sorted(numbers):
        return f"the parts of {whole} are in another order than their numbers say"
    return None
