"""Whole tensors from pieces at known offsets."""

from __future__ import annotations

from collections.abc import Mapping

from ckptscope.errors import CkptscopeError, CorruptFileError
from ckptscope.model import DType, MissingStorage, RawStorage, Tensor
from ckptscope.model.storage.tiled import Tile, tiled
from ckptscope.sources import MemorySource, Span

FORMAT = "torch-distributed"


def whole(
    name: str, dtype: DType, shape: tuple[int, ...], pieces: Mapping[tuple[int, ...], Tensor], path: str
) -> Tensor:
    """Unreadable unless the pieces are sound and cover it."""
    where, tiles = f"{path}, tensor {name!r}", []
    try:
        for offsets, piece in pieces.items():
            box = tuple(slice(at, at + size) for at, size in zip(offsets, piece.shape, strict=False))
            fits = len(offsets) == piece.ndim == len(shape) and piece.dtype == dtype
            if not fits or any(part.stop > size for part, size in zip(box, shape, strict=True)):
                message = f"a piece of {piece.dtype} {list(piece.shape)} at {list(offsets)} does not fit it"
                raise CorruptFileError(message, where=where, hint="The files may be from two saves.")
            tiles.append(Tile(box, piece.storage))
        if 0 in shape:
            return Tensor(name, dtype, shape, RawStorage(Span(MemorySource(b""), 0, 0), dtype))
        if not tiles:
            raise CorruptFileError("no rank has saved a piece of it", where=where)
        return Tensor(name, dtype, shape, tiled(tiles, dtype, shape, where=where))
    except CkptscopeError as error:
        return Tensor(name, dtype, shape, MissingStorage(error))
