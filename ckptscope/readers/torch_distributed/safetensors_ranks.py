"""`shard-RANK-model-N-of-M.safetensors`, whose metadata has each piece's offsets but no whole shape."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, quote_names
from ckptscope.model import Model, Problem, Tensor
from ckptscope.model.tensor import checked_shape
from ckptscope.readers import safetensors
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.parts import model_of_tensors
from ckptscope.readers.common.text import parse_json_object
from ckptscope.readers.hugging_face import with_config
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.torch_distributed.pieces import FORMAT, whole

_NAME = re.compile(r"shard-([0-9]{5})-model-([0-9]{5})-of-([0-9]{5})")


def read_ranks(claim: Claim, options: OpenOptions) -> Model:
    pieces: dict[str, dict[tuple[int, ...], Tensor]] = {}
    parts, errors = [], []
    claim.files[0].open_ahead(file.name for file in claim.files)
    for file in claim.files:
        try:
            parts.append(safetensors.read_shard(file.open()))
            for offsets, piece in list(_placed(parts[-1])):
                pieces.setdefault(piece.name, {}).setdefault(offsets, piece)
        except CkptscopeError as error:
            errors.append(error)
    if errors and not pieces:
        raise errors[0]
    model = model_of_tensors(claim.path, FORMAT, (_joined(each, claim.path) for each in pieces.values()))
    problems = (*map(problem_of, errors), *_gaps([file.name for file in claim.files], claim.path))
    sources = tuple(source for part in parts for source in part.sources)
    model = replace(model, problems=(*problems, *model.problems), sources=sources)
    return with_config(model, claim.location / "model.safetensors")


def _placed(part: Model) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    stated = parse_json_object(str(part.metadata.get("DCP_SHARDING_INFO")), where=part.path)
    for name, piece in part.tensors.items():
        match stated.get(name):
            case {"saved_offsets": list(offsets)} if [*map(type, offsets)] == [int] * piece.ndim:
                if piece.size or not any(offsets):
                    yield checked_shape(offsets, where=part.path), piece
            case _:
                raise CorruptFileError(f"does not say where {name!r} lies", where=part.path, hint=AGAIN)


def _joined(pieces: dict[tuple[int, ...], Tensor], path: str) -> Tensor:
    """The whole reaches as far as its pieces do."""
    first = next(iter(pieces.values()))
    ends = (
        [at + size for at, size in zip(offsets, each.shape, strict=True)] for offsets, each in pieces.items()
    )
    shape = checked_shape(map(max, zip(*ends, strict=False)), where=f"{path}, tensor {first.name!r}")
    return whole(first.name, first.dtype, shape, pieces, path)


def _gaps(names: Sequence[str], path: str) -> Iterator[Problem]:
    """Only a rank below the highest shows by its absence."""
    found = [tuple(map(int, each.groups())) for each in map(_NAME.match, names) if each]
    for what, at, last in (("ranks", 0, 0), ("parts", 1, 2)):
        expected = range(1, max((each[last] for each in found), default=0) + 1)
        if absent := sorted({*expected} - {each[at] for each in found}):
            numbers = quote_names(f"{number:05}" for number in absent)
            yield Problem("missing-file", f"{path}: the files of the {what} {numbers} are missing", AGAIN)
