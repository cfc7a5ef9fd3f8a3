"""How a checkpoint names and places the parts of a partitioned variable."""

from __future__ import annotations

from collections.abc import Sequence

from ckptscope.errors import CorruptFileError
from ckptscope.model.storage.tiled import Box
from ckptscope.readers.tensorflow.schema import Message

_WHOLE_AXIS = -1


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
    return tuple(slice(*ends) for ends in box)
