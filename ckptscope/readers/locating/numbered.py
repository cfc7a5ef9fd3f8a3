"""A run's saves in formats that have no notion of a run: `epoch-3.pt`, or a folder `checkpoint-500`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ckptscope.readers.locating.candidates import model_files
from ckptscope.readers.locating.detect import format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location

_NUMBER = re.compile(r"(?<![0-9])(?<![0-9]\.)([0-9]{1,18})(?![0-9]|\.[0-9])")
"""A whole one: a decimal in a name is a loss or a score."""
_SHARD = re.compile(r"[0-9]-of-[0-9]")
_LABELS = (r"steps?|iter(ation)?s?", r"epochs?", r"checkpoint|ckpt")
"""The words before a number that counts saves, the finest first."""


@dataclass(frozen=True)
class NumberedSave:
    location: Location
    step: int
    series: str
    """What is left of its name without the numbers."""

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def path(self) -> str:
        return str(self.location)

    def files(self) -> list[Location]:
        if not self.location.is_dir():
            return [self.location]
        return [self.location / name for name in Folder(self.location).names if format_by_name(name)]


def numbered_saves(folder: Folder) -> list[NumberedSave]:
    """Those of every series, by step."""
    by_series: dict[str, list[tuple[Location, list[str]]]] = {}
    for entry, stem in _models_in(folder):
        parts = _NUMBER.split(stem)
        series = re.sub(r"[0-9.]*[0-9]", "#", "#".join(parts[::2])) + entry.name[len(stem) :]
        by_series.setdefault(series, []).append((entry, parts))
    saves = [
        NumberedSave(entry, int(parts[at]), series)
        for series, members in by_series.items()
        if (at := _counter([parts for _, parts in members])) is not None
        for entry, parts in members
    ]
    return sorted(saves, key=lambda save: save.step)


def _models_in(folder: Folder) -> Iterator[tuple[Location, str]]:
    """Each with its name less any suffix."""
    for name in folder.names:
        entry = folder.location / name
        if not _NUMBER.search(name) or _SHARD.search(name):
            continue
        if not entry.is_dir():
            if format_by_name(name):
                yield entry, name.rpartition(".")[0]
        elif len(model_files(Folder(entry), by_content=False)) == 1:
            yield entry, name


def _counter(names: list[list[str]]) -> int | None:
    """Which part of these names, words and numbers in turn, counts the saves. It differs in each."""
    places = range(1, min(map(len, names)), 2)
    distinct = [at for at in places if len({int(parts[at]) for parts in names}) == len(names)]
    for label in _LABELS:
        for at in distinct:
            if re.search(rf"(?:{label})[\W_]*$", names[0][at - 1], re.I):
                return at
    return distinct[0] if distinct and len(names) > 1 else None
