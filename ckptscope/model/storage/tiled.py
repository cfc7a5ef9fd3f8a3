"""A tensor that is stored in parts: partitioned variables, the pieces of ranks, stacked weights."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ckptscope.errors import CorruptFileError
from ckptscope.limits import check_limit
from ckptscope.model.dtypes import DType
from ckptscope.model.storage.base import Storage, Values
from ckptscope.model.storage.strided import StridedStorage, box_shape, boxes
from ckptscope.sources.checksum import Digest

Box: TypeAlias = tuple[slice, ...]
"""The start and stop along each axis."""

_MAX_SPLIT_AXES = 8


class Tile(NamedTuple):
    box: Box
    storage: Storage


def tiled(tiles: Sequence[Tile], dtype: DType, shape: tuple[int, ...], *, where: str) -> Storage:
    """The storage of the whole. Raises unless the tiles are readable and cover each element once."""
    for tile in tiles:
        if (fault := tile.storage.fault) is not None:
            raise fault
    whole = tuple(slice(0, size) for size in shape)
    if len(tiles) == 1 and tiles[0].box == whole:
        return tiles[0].storage
    axes = [axis for axis in range(len(shape)) if any(tile.box[axis] != whole[axis] for tile in tiles)]
    check_limit("the number of partitioned axes", len(axes), _MAX_SPLIT_AXES, where=where)
    if _corners([tile.box for tile in tiles], axes) != _corners([whole], axes):
        stored = sum(math.prod(box_shape(tile.box)) for tile in tiles)
        raise CorruptFileError(
            f"its parts do not make up the whole: they hold {stored:,} of {math.prod(shape):,} values",
            where=where,
            hint="A shard may be missing, or only some of its parts were saved.",
        )
    return TiledStorage(tuple(tiles), dtype, shape)


def _corners(tiles: Sequence[Box], axes: Sequence[int]) -> dict[tuple[int, ...], int]:
    """Corners, signed as in inclusion and exclusion. Boxes tile a box exactly if only its corners remain."""
    signs: Counter[tuple[int, ...]] = Counter()
    for box in tiles:
        for ends in itertools.product((0, 1), repeat=len(axes)):
            signs[
                tuple((box[axis].start, box[axis].stop)[end] for axis, end in zip(axes, ends, strict=True))
            ] += (-1) ** sum(ends)
    return {corner: sign for corner, sign in signs.items() if sign}


@dataclass(frozen=True, slots=True, eq=False)
class TiledStorage(Storage):
    """A flat range of the whole is a flat range of each tile, so tiles are read in order and only once."""

    tiles: tuple[Tile, ...]
    dtype: DType
    shape: tuple[int, ...]

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        values, at = np.empty(stop - start, self.dtype.to_numpy()) if out is None else out, 0
        for box in boxes(self.shape, start, stop):
            target = values[at : at + math.prod(box_shape(box))].reshape(box_shape(box))
            at += target.size
            for number, tile in enumerate(self.tiles):
                if tile.box[0].start < box[0].stop and box[0].start < tile.box[0].stop:
                    _copy_overlap(tile, box, target, None if digest is None else digest.part(number))
        return values

    def verify(self, digest: Digest, name: str) -> None:
        for number, tile in enumerate(self.tiles):
            tile.storage.verify(digest.part(number), name)

    @property
    def has_checksum(self) -> bool:
        return all(tile.storage.has_checksum for tile in self.tiles)

    @property
    def granule(self) -> int:
        """A tile's own granules lie anywhere in the whole. A view only prefers them; others need them."""
        coarse = [tile.storage for tile in self.tiles if tile.storage.granule > 1]
        if all(isinstance(storage, StridedStorage) for storage in coarse):
            return max((storage.granule for storage in coarse), default=1)
        return max(math.prod(self.shape), 1)

    @property
    def stored_nbytes(self) -> int:
        return sum(tile.storage.stored_nbytes or 0 for tile in self.tiles)

    @property
    def is_remote(self) -> bool:
        return any(tile.storage.is_remote for tile in self.tiles)


def _copy_overlap(tile: Tile, box: Box, target: Values, digest: Digest | None) -> None:
    overlap = [slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(tile.box, box, strict=True)]
    shape = box_shape(overlap)
    if min(shape) <= 0:
        return
    first = 0
    for part, own in zip(overlap, tile.box, strict=True):
        first = first * (own.stop - own.start) + part.start - own.start
    place = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(overlap, box, strict=True))
    target[place] = tile.storage.read(first, first + math.prod(shape), digest).reshape(shape)
