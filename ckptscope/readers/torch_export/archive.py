"""The records of a `.pt2`, zipped or unpacked, and where each version of PyTorch puts a program's parts.

Since 2.8 there is one top folder, with `models/NAME.json`, `data/weights/`, `data/constants/` and
`data/sample_inputs/`. Before that there were four `serialized_*` files, and no top folder.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

from ckptscope.errors import AGAIN, CkptscopeError, CorruptFileError, NotFoundError
from ckptscope.readers.common.diagnose import Diagnosis, damage
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.common.zipped import sound_members
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location, MemorySource, Source
from ckptscope.sources.checksum import Checksum
from ckptscope.sources.zip import walk_members

_OLD_GRAPH = "serialized_exported_program.json"
_PROGRAM = re.compile(r"models/([^/]+)\.json|data/weights/([^/]+)(?:_weights_config\.json|\.pt)")
_FOLDERS = ("", "models/", "data/weights/", "data/constants/", "data/sample_inputs/", "data/aotinductor/")


class Program(NamedTuple):
    """The records of one exported program. Any of them may be missing from a damaged archive."""

    name: str
    graph: str
    weights: str
    """A `*_config.json` that lists records of raw bytes, or else what `torch.save` wrote."""
    constants: str


class Archive(ABC):
    path: str
    names: Collection[str]
    """Less the top folder."""
    sources: list[Source]
    fault: Diagnosis | None = None

    @abstractmethod
    def open(self, name: str) -> Source: ...

    def checksum(self, name: str) -> Checksum | None:
        return None

    def json(self, name: str) -> dict[str, Any]:
        source = self.open(name)
        return parse_json_object(read_text(source), where=source.path)

    def lacks(self, what: str) -> CkptscopeError:
        if self.fault is not None:
            return CorruptFileError(f"{self.fault.message}; {what} is lost", where=self.path, hint=AGAIN)
        return NotFoundError(f"is a torch.export archive that lacks {what}", where=self.path, hint=AGAIN)

    def programs(self) -> list[Program]:
        if _OLD_GRAPH in self.names:
            parts = (f"serialized_{part}" for part in ("state_dict", "constants"))
            return [Program("model", _OLD_GRAPH, *(self._first(f"{p}.json", f"{p}.pt") for p in parts))]
        matches = filter(None, map(_PROGRAM.fullmatch, self.names))
        return [
            Program(
                name,
                f"models/{name}.json",
                self._first(f"data/weights/{name}.pt", f"data/weights/{name}_weights_config.json"),
                self._first(f"data/constants/{name}.pt", f"data/constants/{name}_constants_config.json"),
            )
            for name in dict.fromkeys(found[1] or found[2] for found in matches)
        ]

    def _first(self, name: str, otherwise: str) -> str:
        return name if name in self.names else otherwise


class ZipArchive(Archive):
    def __init__(self, source: Source) -> None:
        members, self.fault = sound_members(source)
        if min((member.header_offset for member in members.values()), default=0):
            # A cut file may end with the directory of a zip inside it.
            members = {member.name: member for member in walk_members(source)}
            self.fault = damage(source) or Diagnosis("cut-file", "is cut short")
        if _OLD_GRAPH not in members:
            members = {name.partition("/")[2]: member for name, member in members.items()}
        self.path, self.sources, self.names = source.path, [source], members
        self._members = members

    def open(self, name: str) -> Source:
        if name not in self._members:
            raise self.lacks(name)
        return self._members[name].open()

    def checksum(self, name: str) -> Checksum | None:
        return self._members[name].checksum

    def json(self, name: str) -> dict[str, Any]:
        path = self.open(name).path
        return parse_json_object(read_text(MemorySource(self._members[name].read(), path)), where=path)


class FolderArchive(Archive):
    def __init__(self, folder: Location, options: OpenOptions) -> None:
        self.path, self.sources = str(folder), []
        if not Folder(folder).is_listed:
            message = "is an unpacked torch.export archive, in a folder that cannot be listed"
            raise NotFoundError(message, where=self.path, hint="Name the .pt2 file, or download the folder.")
        self.names = dict.fromkeys(
            inner + name
            for inner in _FOLDERS
            for name in Folder(folder / inner[:-1] if inner else folder).names
        )
        self._anchor, self._options = folder / "archive_format", options

    def open(self, name: str) -> Source:
        if name not in self.names:
            raise self.lacks(name)
        self.sources.append(self._anchor.inside(name, follow_links=self._options.follow_links).open())
        return self.sources[-1]
