"""A state dict of DTensors, which each rank has saved to a file of its own."""

from __future__ import annotations

from dataclasses import replace

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.ranks import other_ranks, rank_of
from ckptscope.readers.pytorch.containers import read_container
from ckptscope.readers.pytorch.saves import contents_of, model_of
from ckptscope.sources import Location, Source


def read_ranks(location: Location, source: Source, options: OpenOptions) -> Model:
    """Files with no DTensor in them are models of their own, whatever they are called."""
    container = read_container(source)
    own = contents_of(container, source.path)
    count = max((each.piece.ranks for each in own.tensors.values() if each.piece), default=0)
    by_rank, sources, problems = {rank_of(location.name) or 0: own}, [source], []
    others = list(other_ranks(Folder(location.parent), location.name, count)) if count else []
    location.open_ahead(name for _, name in others)
    for rank, name in others:
        try:
            sources.append(location.inside(name, follow_links=options.follow_links).open())
            by_rank[rank] = contents_of(read_container(sources[-1]), sources[-1].path)
        except CkptscopeError as error:
            problems.append(problem_of(error))
    by_rank = dict(sorted(by_rank.items()))
    model = model_of(source, container, next(iter(by_rank.values())), by_rank)
    notes = (f"joined the files of {len(by_rank):,} ranks",) if len(by_rank) > 1 else ()
    return replace(model, problems=(*problems, *model.problems), notes=notes, sources=tuple(sources))
