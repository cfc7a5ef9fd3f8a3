"""A run's saves in formats that have no notion of a run: `epoch-3.pt`, or a folder `checkpoint-500`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.detect import format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.search import claims_in
from ckptscope.sources import Location

NUMBERED = "numbered"
_NUMBER = re.compile(r"(?<![0-9])(?<![0-9]\.)([0-9]{1,18})(?![0-9]|\.[0-9])")
"""A whole one: a decimal in a name is a loss or a score."""
_NO_SAVE = re.compile(r"[0-9]-of-[0-9]|\.orbax-checkpoint-tmp")
"""A shard, or a save that is still being written."""
_LABELS = (r"steps?|iter(ation)?s?", r"epochs?", r"checkpoint|ckpt")
"""The words before a number that counts saves, the finest first."""


def numbered_saves(folder: Folder) -> list[Claim]:
    """Those of every series, by step. A series is what is left of the names without their numbers."""
    by_series: dict[str, list[tuple[Claim, list[str]]]] = {}
    for entry, stem, files in _models_in(folder):
        parts = _NUMBER.split(stem)
        series = re.sub(r"[0-9.]*[0-9]", "#", "#".join(parts[::2])) + entry.name[len(stem) :]
        by_series.setdefault(series, []).append((Claim(NUMBERED, entry, files, series=series), parts))
    saves = [
        replace(save, step=int(parts[at]))
        for members in by_series.values()
        if (at := _counter([parts for _, parts in members])) is not None
        for save, parts in members
    ]
    return sorted(saves, key=lambda save: save.step or 0)


def _models_in(folder: Folder) -> Iterator[tuple[Location, str, tuple[Location, ...]]]:
    """Each with its name less any suffix, and its files."""
    for name in folder.names:
        entry = folder.location / name
        if not _NUMBER.search(name) or _NO_SAVE.search(name):
            continue
        if not entry.is_dir() and format_by_name(name):
            yield entry, name.rpartition(".")[0], (entry,)
        elif entry.is_dir() and len(found := claims_in(inner := Folder(entry))) == 1:
            yield entry, name, (*found[0].files, *(entry / n for n in inner.names if format_by_name(n)))


def _counter(names: list[list[str]]) -> int | None:
    """Which part of these names, words and numbers in turn, counts the saves. It differs in each."""
    places = range(1, min(map(len, names)), 2)
    distinct = [at for at in places if len({int(parts[at]) for parts in names}) == len(names)]
    for label in _LABELS:
        for at in distinct:
            if re.search(rf"(?:{label})[\W_]*$", names[0][at - 1], re.I):
                return at
    return distinct[0] if distinct and len(names) > 1 else None
