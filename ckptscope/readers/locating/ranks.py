"""Folders in which each rank has saved its own DTensors, as `model_rank_0.pt` and so on."""

import re
from collections.abc import Iterator

from ckptscope.readers.locating.claim import FILE, Claim, Format
from ckptscope.readers.locating.folder import Folder, peek
from ckptscope.sources import Source

_NAME = re.compile(r"(.*(?:rank|shard)[_.-]?)([0-9]{1,6})((?![0-9]|-of-).*)", re.I)
_TRAINING_STATE = ("optim", "extra_state", "rng", "scheduler")
_MAX_GUESSED = 4096


def rank_of(name: str) -> int | None:
    return int(found[2]) if (found := _NAME.fullmatch(name)) else None


def other_ranks(folder: Folder, name: str, count: int) -> Iterator[tuple[int, str]]:
    """The files whose names differ from this one only in the rank. Unlisted, `count` of them are assumed."""
    own = _NAME.fullmatch(name)
    assert own is not None
    width = len(own[2]) if own[2].startswith("0") else 1
    guessed = (f"{own[1]}{rank:0{width}}{own[3]}" for rank in range(min(count, _MAX_GUESSED)))
    for found in filter(None, map(_NAME.fullmatch, folder.names if folder.is_listed else guessed)):
        if (found[1], found[3]) == (own[1], own[3]) and found[0] != name:
            yield int(found[2]), found[0]


class RankByRank(Format):
    def claims_in(self, folder: Folder) -> list[Claim]:
        """One for each series of files. Those of the optimizer give way to the model's."""
        series: dict[tuple[str, str], list[str]] = {}
        for found in filter(None, map(_NAME.fullmatch, folder.names)):
            series.setdefault((found[1], found[3]), []).append(found[0])
        ranks = ([folder.location / name for name in sorted(names)] for names in series.values())
        claims = [Claim(FILE, files[0], tuple(files)) for files in ranks if peek(files[0], _has_dtensors)]
        return [each for each in claims if not each.name.startswith(_TRAINING_STATE)] or claims


def _has_dtensors(source: Source) -> bool:
    from ckptscope.sources.zip import MAGIC, read_directory

    members = read_directory(source) if source.head.startswith(MAGIC) else {}
    return any(b"DTensorSpec" in each.read() for name, each in members.items() if name.endswith("/data.pkl"))
