"""What `torch.save` and `torch.jit.save` write, read with nothing imported and nothing called."""

from __future__ import annotations

from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.shards import read_with_siblings
from ckptscope.readers.locating.ranks import rank_of
from ckptscope.readers.pytorch.ranks import read_ranks
from ckptscope.readers.pytorch.saves import read_saved
from ckptscope.sources import Location, Source


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    if rank_of(location.name) is not None:
        return read_ranks(location, source, options)
    return read_with_siblings(location, source, options, read_shard)


def read_shard(source: Source) -> Model:
    return read_saved(source, "")
