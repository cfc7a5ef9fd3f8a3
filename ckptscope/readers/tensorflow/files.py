"""Which files make up a checkpoint, going by their names."""

import re
from collections import defaultdict
from dataclasses import dataclass

from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.folder import Folder, peek
from ckptscope.readers.tensorflow.table import is_table
from ckptscope.sources import Location

FORMAT = "tensorflow"
_V2_NAME = re.compile(r"(.*)\.(index|meta|data)(?:(?<=data)-[0-9?]{5}-of-[0-9?]{5}|(?<!data))", re.I | re.S)
_V1_SHARD = re.compile(r"(.+)-([0-9?]{5}|\*)-of-([0-9?]{5}|\*)", re.S)
_STEP = re.compile(r"(?:-|(?:(?<=step)|(?<=epoch)|(?<=iter))_?)([0-9]{1,18})(?=(?:\.ckpt)?$)", re.I)
_V1_START = re.compile(rb"\0\0(?:[\x80-\xff]{0,4}[\1-\x7f]\n){3}")
"""The empty key, then the list of tensors, its first entry and that one's name. It tells a cut V1 file."""
_COPY_MARK = re.compile(r" ?\([0-9]+\)| - Copy| copy")
_MAX_SNIFFED = 200


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Claim):
    """What is there of one save, under its prefix. `files` is its index, or the tables of a V1 checkpoint."""

    folder: Folder
    index: Location | None
    meta: Location | None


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
    found = filter(None, (_gather(folder, prefix, groups[prefix]) for prefix in [*likely, *others]))
    return sorted(filter(_has_values, found), key=lambda c: (-1 if c.step is None else c.step, c.name))


def _has_values(found: Checkpoint) -> bool:
    """Other programs have `.index` files too."""
    is_lone_index = found.index and not (found.data or found.meta)
    return _is_table(found.files[0]) if is_lone_index else bool(found.files or found.data)


def _gather(folder: Folder, prefix: str, names: list[str]) -> Checkpoint | None:
    kinds: dict[str, list[Location]] = defaultdict(list)
    for name in names:
        found = None if name == prefix else _V2_NAME.fullmatch(name)
        kind = found[2].lower() if found else "whole" if name == prefix else "shard"
        kinds[kind].append(folder.location / name)
    index, meta = (next(iter(kinds[kind]), None) for kind in ("index", "meta"))
    tables = [] if index else [file for file in kinds["whole"] if file.is_file()] or kinds["shard"]
    # A damaged V1 file is known by the graph beside it. Unity puts a `.meta` beside files of any kind.
    is_expected = meta is not None and not re.search(r"\.(?!ckpt$)[a-z][a-z0-9]*$", prefix, re.I)
    if not is_expected and not any(map(_is_table, tables[:2])):
        tables = []
    files, data = (index,) if index else tuple(tables), tuple(kinds["data"])
    if not (files or data or meta):
        return None
    place, bare = folder.location / prefix, without_copy_mark(prefix)
    series, step = _STEP.sub("", bare), next(map(int, _STEP.findall(bare)), None)
    return Checkpoint(FORMAT, place, files, data, series, step, folder=folder, index=index, meta=meta)


def _is_table(file: Location) -> bool:
    return bool(peek(file, lambda source: is_table(source) or _V1_START.match(source.head)))
