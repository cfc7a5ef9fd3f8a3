"""Which files make up a checkpoint, going by their names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

from ckptscope.errors import CkptscopeError
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.table import is_table
from ckptscope.sources import Location

_V2_NAME = re.compile(r"(.*)\.(index|meta|data)(?:(?<=data)-[0-9?]{5}-of-[0-9?]{5}|(?<!data))", re.I | re.S)
_V1_SHARD = re.compile(r"(.+)-([0-9?]{5}|\*)-of-([0-9?]{5}|\*)", re.S)
_STEP = re.compile(r"(?:-|(?:(?<=step)|(?<=epoch)|(?<=iter))_?)([0-9]{1,18})(?=(?:\.ckpt)?$)", re.I)
_V1_START = re.compile(rb"\0\0(?:[\x80-\xff]{0,4}[\1-\x7f]\n){3}")
"""The empty key, then the list of tensors, its first entry and that one's name. It tells a cut V1 file."""
_COPY_MARK = re.compile(r" ?\([0-9]+\)| - Copy| copy")
_MAX_SNIFFED = 200


@dataclass(frozen=True)
class Checkpoint:
    """The files that are there, of one save."""

    folder: Folder
    name: str
    """The last part of its prefix."""
    index: Location | None = None
    data: tuple[Location, ...] = ()
    tables: tuple[Location, ...] = ()
    """The file or the shards of a V1 checkpoint."""
    meta: Location | None = None

    @property
    def path(self) -> str:
        """What to open it by."""
        return str(self.folder.location / self.name)

    @property
    def step(self) -> int | None:
        """The number in its name."""
        found = _STEP.search(without_copy_mark(self.name))
        return int(found[1]) if found else None

    @property
    def series(self) -> str:
        """What the names of one run's checkpoints share."""
        return _STEP.sub("", without_copy_mark(self.name))

    @property
    def is_listable(self) -> bool:
        return self.index is not None or bool(self.tables)

    @cached_property
    def is_complete(self) -> bool:
        """Whether all files of its values are there at their full size. Checksums are not verified."""
        from ckptscope.readers.tensorflow.checkpoint import read_values

        try:
            with read_values(self) as model:
                return all(problem.is_warning for problem in model.problems)
        except CkptscopeError:
            return False


def without_copy_mark(name: str) -> str:
    """`model.index` of `model (1).index`, as browsers and file managers name a second copy."""
    return _COPY_MARK.sub("", name)


def prefix_of(name: str) -> str | None:
    """The prefix of a name such as `P.index`, `P.meta`, `P.data-00000-of-00001` or `P-?????-of-00002`."""
    found = _V2_NAME.fullmatch(name) or _V1_SHARD.fullmatch(name)
    return found[1] if found else None


def v1_shard_count(table: Location) -> int:
    found = _V1_SHARD.fullmatch(table.name)
    return int(found[3]) if found and found[3].isdigit() else 1


def checkpoint_named(folder: Folder, name: str) -> Checkpoint | None:
    """The checkpoint that `name` is the prefix or a file of, if any file of it is there."""
    for prefix in dict.fromkeys([prefix_of(name) or name, name]):
        if folder.is_listed:
            names = [other for other in folder.names if other == prefix or prefix_of(other) == prefix]
        else:
            names = [other for other in _usual_names(prefix, name) if folder.file(other)]
        if checkpoint := _gather(folder, prefix, names):
            return checkpoint
    return None


def _usual_names(prefix: str, name: str) -> list[str]:
    shard = _V1_SHARD.fullmatch(name)
    count = int(shard[3]) if shard and shard[1] == prefix and shard[3].isdigit() else 0
    shards = [f"{prefix}-{number:05}-of-{count:05}" for number in range(min(count, _MAX_SNIFFED))]
    return [f"{prefix}.index", f"{prefix}.meta", *(shards or [prefix])]


def checkpoints_in(folder: Folder) -> list[Checkpoint]:
    """Those with a file of values, complete or not, by step."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in folder.names:
        groups[prefix_of(name) or name].append(name)
    # Any file may be a V1 checkpoint, but a folder may hold a million others.
    likely = {p for p, names in groups.items() if names != [p] or "ckpt" in p or p[-1].isdigit()}
    most_others = 0 if folder.location.is_remote else _MAX_SNIFFED
    others = [prefix for prefix in groups if prefix not in likely][:most_others]
    found = [_gather(folder, prefix, groups[prefix]) for prefix in [*likely, *others]]
    kept = [each for each in found if each and (each.data or each.tables or _has_real_index(each))]
    return sorted(kept, key=lambda each: (-1 if each.step is None else each.step, each.name))


def _has_real_index(checkpoint: Checkpoint) -> bool:
    """Other programs have `.index` files too."""
    return checkpoint.index is not None and (checkpoint.meta is not None or _is_table(checkpoint.index))


def _gather(folder: Folder, prefix: str, names: Iterable[str]) -> Checkpoint | None:
    kinds: dict[str, list[Location]] = defaultdict(list)
    for name in names:
        found = None if name == prefix else _V2_NAME.fullmatch(name)
        kinds[found[2].lower() if found else "whole" if name == prefix else "shard"].append(
            folder.location / name
        )
    index, meta = (next(iter(kinds[kind]), None) for kind in ("index", "meta"))
    tables = [] if index else [file for file in kinds["whole"] if file.is_file()] or kinds["shard"]
    # A damaged V1 file is known by the graph beside it. Unity puts a `.meta` beside files of any kind.
    is_expected = meta is not None and not re.search(r"\.(?!ckpt$)[a-z][a-z0-9]*$", prefix, re.I)
    if not is_expected and not any(map(_is_table, tables[:2])):
        tables = []
    if not (index or meta or tables or kinds["data"]):
        return None
    return Checkpoint(folder, prefix, index, tuple(kinds["data"]), tuple(tables), meta)


def _is_table(file: Location) -> bool:
    try:
        with closing(file.open()) as source:
            return is_table(source) or _V1_START.match(source.head) is not None
    except CkptscopeError:
        return False


def unfinished_saves(folder: Folder) -> list[str]:
    """The prefixes that have a temporary folder or file, which TensorFlow removes when a save ends."""
    found = (re.match(r"(.+?)(?:_temp(?:_[0-9a-f]{32})?|\.tempstate[0-9]+)$", name) for name in folder.names)
    return list(dict.fromkeys(prefix_of(match[1]) or match[1] for match in found if match))
