"""Tensors that are stored in parts, as partitioned variables are."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ckptscope.errors import CorruptFileError
from ckptscope.limits import check_limit
from ckptscope.model import DType, Storage
from ckptscope.model.storage import Values
from ckptscope.readers.tensorflow.schema import Message
from ckptscope.readers.views import boxes
from ckptscope.sources.checksum import Digest

Box: TypeAlias = tuple[tuple[int, int], ...]
"""The start and stop along each axis."""

_WHOLE_AXIS = -1
_MAX_SPLIT_AXES = 8


class Part(NamedTuple):
    box: Box
    storage: Storage


def slice_key(name: bytes, extents: Sequence[Message]) -> bytes:
    """The table key of one part, in TensorFlow's OrderedCode."""
    escaped = b"\x00\xff".join(piece.replace(b"\xff", b"\xff\x00") for piece in name.split(b"\x00"))
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    numbers = (n for e in extents for n in (e.start, e.length if e.HasField("length") else _WHOLE_AXIS))
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(map(_ordered, numbers))


def _ordered(number: int) -> bytes:
    """n big-endian bytes of two's complement, with the top n bits flipped."""
    nbytes = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * nbytes) ^ ((1 << nbytes) - 1) << 7 * nbytes).to_bytes(nbytes, "big")


def box_of(extents: Sequence[Message], shape: tuple[int, ...], *, where: str) -> Box:
    box = tuple(
        (e.start, e.start + e.length) if e.HasField("length") and e.length != _WHOLE_AXIS else (0, size)
        for e, size in zip(extents, shape, strict=False)
    )
    if len(extents) != len(shape) or not all(0 <= a <= b <= n for (a, b), n in zip(box, shape, strict=True)):
        raise CorruptFileError(
            f"has a part outside its shape {list(shape)}", where=where, hint="The file is damaged."
        )
    return box


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def assemble(parts: Sequence[Part], dtype: DType, shape: tuple[int, ...], *, where: str) -> Storage:
    """The storage of the whole. Raises unless the parts are readable and cover each element once."""
    for part in parts:
        if (fault := part.storage.fault) is not None:
            raise fault
    whole = tuple((0, size) for size in shape)
    if len(parts) == 1 and parts[0].box == whole:
        return parts[0].storage
    axes = [axis for axis in range(len(shape)) if any(part.box[axis] != whole[axis] for part in parts)]
    check_limit("the number of partitioned axes", len(axes), _MAX_SPLIT_AXES, where=where)
    if _corners([part.box for part in parts], axes) != _corners([whole], axes):
        stored = sum(math.prod(shape_of(part.box)) for part in parts)
        raise CorruptFileError(
            f"its parts do not make up the whole: they hold {stored:,} of {math.prod(shape):,} values",
            where=where,
            hint="A shard may be missing, or only some of the variable's parts were saved.",
        )
    return PartitionedStorage(tuple(parts), dtype, shape)


def _corners(tiles: Sequence[Box], axes: Sequence[int]) -> dict[tuple[int, ...], int]:
    """Corners, signed as in inclusion and exclusion. Boxes tile a box exactly if only its corners remain."""
    signs: Counter[tuple[int, ...]] = Counter()
    for box in tiles:
        for ends in itertools.product((0, 1), repeat=len(axes)):
            signs[tuple(box[axis][end] for axis, end in zip(axes, ends, strict=True))] += (-1) ** sum(ends)
    return {corner: sign for corner, sign in signs.items() if sign}


@dataclass(frozen=True, slots=True)
class PartitionedStorage(Storage):
    """A flat range of the whole is a flat range of each part, so parts are read in order and only once."""

    parts: tuple[Part, ...]
    dtype: DType
    shape: tuple[int, ...]

    def read(self, start: int, stop: int, digest: Digest | None = None, out: Values | None = None) -> Values:
        import numpy as np

        values = np.empty(stop - start, self.dtype.to_numpy()) if out is None else out
        at = 0
        for index, last in boxes(self.shape, start, stop):
            sizes = (1,) * (len(index) - len(last)) + last
            box = tuple((first, first + size) for first, size in zip(index, sizes, strict=True))
            count = math.prod(sizes)
            target = values[at : at + count].reshape(sizes)
            at += count
            for number, part in enumerate(self.parts):
                if part.box[0][0] < box[0][1] and box[0][0] < part.box[0][1]:
                    _copy_overlap(part, box, target, None if digest is None else digest.part(number))
        return values

    def verify(self, digest: Digest, name: str) -> None:
        for number, part in enumerate(self.parts):
            part.storage.verify(digest.part(number), name)

    @property
    def has_checksum(self) -> bool:
        return all(part.storage.has_checksum for part in self.parts)

    @property
    def granule(self) -> int:
        decoded_whole = any(part.storage.granule > 1 for part in self.parts)
        return max(math.prod(self.shape), 1) if decoded_whole else 1

    @property
    def stored_nbytes(self) -> int:
        return sum(part.storage.stored_nbytes or 0 for part in self.parts)

    @property
    def is_remote(self) -> bool:
        return any(part.storage.is_remote for part in self.parts)


def _copy_overlap(part: Part, box: Box, target: Values, digest: Digest | None) -> None:
    overlap = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(part.box, box, strict=True))
    shape = shape_of(overlap)
    if min(shape) <= 0:
        return
    first = 0
    for (at, _), (low, high) in zip(overlap, part.box, strict=True):
        first = first * (high - low) + at - low
    place = tuple(slice(a - origin, b - origin) for (a, b), (origin, _) in zip(overlap, box, strict=True))
    target[place] = part.storage.read(first, first + math.prod(shape), digest).reshape(shape)
