"""DTensors, of which each rank saves its own piece, and the whole tensors that the pieces make up."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ckptscope.errors import CkptscopeError, CorruptFileError, NotFoundError
from ckptscope.model import MissingStorage, RawStorage, Tensor
from ckptscope.model.storage.strided import StridedStorage
from ckptscope.model.storage.tiled import Box, Tile, tiled
from ckptscope.readers.pytorch.pickles import Instance, attributes_of

_MAX_RUNS = 1024


class Piece(NamedTuple):
    shape: tuple[int, ...]
    """Of the whole."""
    runs: tuple[tuple[range, ...], ...]
    """For each axis, the positions of the whole that the piece has, in its own order."""
    ranks: int


def piece_of(spec: Any, shape: tuple[int, ...]) -> Piece | None:
    """From a `DTensorSpec`. None for a placement that is not known here, such as a pending sum."""
    fields = attributes_of(spec)
    mesh, placements = attributes_of(fields.get("mesh")), fields.get("placements")
    sizes, coordinates = _mesh_shape(mesh), mesh.get("_coordinate_on_dim")
    if not all(
        isinstance(each, tuple | list) and len(each) == len(sizes) for each in (placements, coordinates)
    ):
        return None
    runs: list[tuple[range, ...]] = [(range(size),) if size else () for size in shape]
    for placement, count, at in zip(placements or (), sizes, coordinates or (), strict=True):
        kind = placement.name.rpartition(".")[2] if isinstance(placement, Instance) else ""
        stated = attributes_of(placement)
        axis, split = stated.get("dim"), stated.get("split_factor", stated.get("_split_factor", 1))
        if kind == "Replicate":
            continue
        if kind not in ("Shard", "_StridedShard") or not (type(axis) is type(split) is type(at) is int):
            return None
        if not (-len(shape) <= axis < len(shape) and 0 < split * (len(runs[axis]) + 1) <= _MAX_RUNS):
            return None
        parts = (_chunk(runs[axis], split, part) for part in range(split))
        runs[axis] = tuple(run for part in parts for run in _chunk(part, count, at))
    return Piece(shape, tuple(runs), math.prod(sizes)) if math.prod(map(len, runs)) <= _MAX_RUNS else None


def _mesh_shape(mesh: Mapping[Any, Any]) -> list[int]:
    """Up to PyTorch 2.8 it is that of a tensor of ranks; then a layout has it, for all axes or for each."""
    layout = attributes_of(mesh.get("_layout"))
    match mesh.get("mesh"), layout:
        case (Instance(args=(_, _, tuple(dims), *_)), _) | (_, {"shape": tuple(dims)}):
            nested = list(dims)
        case _, {"axes": tuple(axes)}:
            nested = [attributes_of(axis).get("shape") for axis in axes]
        case _:
            return []
    factors = [each if isinstance(each, tuple) else (each,) for each in nested]
    is_valid = all(
        len(each) < 16 and all(type(n) is int and 0 < n < 1 << 24 for n in each) for each in factors
    )
    return list(map(math.prod, factors)) if is_valid and len(factors) < 16 else []


def _chunk(runs: Sequence[range], count: int, number: int) -> list[range]:
    """As `torch.chunk`: all are of one size, but for the last ones."""
    size = -(-sum(map(len, runs)) // count)
    start, stop, taken = number * size, (number + 1) * size, []
    for run in runs:
        taken.append(run[max(start, 0) : max(stop, 0)])
        start, stop = start - len(run), stop - len(run)
    return list(filter(None, taken))


def joined(held: Mapping[int, tuple[Tensor, Piece | None]], path: str) -> Iterator[Tensor]:
    """The whole, from each rank's tensor; then any rank's copy of a part that differs from the first one."""
    first, piece = next(iter(held.values()))
    shape, where = first.shape if piece is None else piece.shape, f"{path}, tensor {first.name!r}"
    tiles: dict[str, Tile] = {}
    copies: dict[str, list[Tensor]] = {}
    others = []
    try:
        for rank, (local, own) in held.items():
            if own is None and piece is not None:
                local.check_readable()
            runs = own.runs if own else tuple((range(size),) for size in local.shape)
            fits = tuple(sum(map(len, each)) for each in runs) == local.shape or not (local.size or all(runs))
            if piece and not (own and fits and (own.shape, local.dtype) == (shape, first.dtype)):
                raise CorruptFileError(f"the piece of rank {rank} does not fit the others", where=where)
            if alike := copies.setdefault(str(runs) if piece else "", []):
                if _checksum(local) != _checksum(alike[0]) or local.storage.fault:
                    others.append(Tensor(f"{local.name}@rank{rank}", local.dtype, local.shape, local.storage))
            elif piece:
                tiles |= {str(box): Tile(box, local.sliced(part).storage) for box, part in _boxes(runs)}
            alike.append(local)
        if piece and sum(math.prod(map(_length, tile.box)) for tile in tiles.values()) < math.prod(shape):
            message = f"has the files of {len(held)} of its {piece.ranks} ranks; the others are missing"
            hint = "Keep all in one folder, with names that differ only in the number after `rank`."
            raise NotFoundError(message, where=path, hint=hint)
        storage = tiled(list(tiles.values()), first.dtype, shape, where=where) if tiles else first.storage
    except CkptscopeError as error:
        storage = MissingStorage(error)
    yield Tensor(first.name, first.dtype, shape, storage)
    yield from others


def _length(part: slice) -> int:
    return int(part.stop - part.start)


def _boxes(runs: Sequence[Sequence[range]]) -> Iterator[tuple[Box, Box]]:
    """Each part of a piece: its place in the whole, and in the piece."""
    by_axis = [
        [
            (slice(run.start, run.stop), slice(end - len(run), end))
            for run, end in zip(each, itertools.accumulate(map(len, each)), strict=True)
        ]
        for each in runs
    ]
    for parts in itertools.product(*by_axis):
        yield tuple(whole for whole, _ in parts), tuple(own for _, own in parts)


def _checksum(tensor: Tensor) -> object:
    """The zip's directory has it, so copies are compared with no value read."""
    storage = (
        tensor.storage.elements.storage if isinstance(tensor.storage, StridedStorage) else tensor.storage
    )
    return tensor.shape, storage.checksum if isinstance(storage, RawStorage) else None
