"""Folders that are one model, and their pieces. An archive's folders count too."""

import re
from dataclasses import dataclass, replace
from importlib import import_module

from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.claim import Claim, Format
from ckptscope.readers.locating.folder import Folder, peek
from ckptscope.readers.locating.signatures import is_rank_file
from ckptscope.sources import Location

_MAX_PIECE_DEPTH = 6


@dataclass
class Container(Format):
    name: str
    pieces: str = ""
    """A pattern for the paths below its folder that are part of it."""
    marks: tuple[str, ...] = ()
    """Files, any of which shows that a folder is in this format."""
    remote_pieces: str = ""
    """The pieces that are worth a request to a server: they would pass for a model, and have rare names."""
    module: str | None = None
    """Under `ckptscope.readers`, with `read_folder(claim, options) -> Model`. None if it is refused."""

    def claim(self, place: Location) -> list[Claim]:
        piece, folder = place.name, place.parent
        pattern = self.remote_pieces if place.is_remote else self.pieces
        for _ in range(_MAX_PIECE_DEPTH):
            if re.fullmatch(pattern, piece) and any((folder / mark).is_file() for mark in self.marks):
                return [Claim(self.name, folder)]
            piece, folder = f"{folder.name}/{piece}", folder.parent
        return []

    def claims_in(self, folder: Folder) -> list[Claim]:
        marks = (folder.location / mark for mark in self.marks if mark.partition("/")[0] in folder.names)
        files = tuple(mark for mark in marks if mark.is_file())
        return [Claim(self.name, folder.location, files)] if files else []

    def resolve(self, place: Folder, found: list[Claim]) -> list[Claim]:
        if len(found) > 1 or (found and found[0].format == self.name):
            return found
        return self.claim(found[0].location if found else place.location) or found

    def read(self, claim: Claim, options: OpenOptions) -> Model:
        if self.module is None:
            return super().read(claim, options)
        model: Model = import_module(f"ckptscope.readers.{self.module}").read_folder(claim, options)
        return model


class RankFiles(Container):
    """A file for each rank. Those alone show it, since the hidden `.metadata` is often lost in a copy."""

    def claim(self, place: Location) -> list[Claim]:
        is_piece = re.fullmatch(rf"{self.pieces}|(__[0-9]+)?\.metadata", place.name) and place.is_file()
        return self.claims_in(Folder(place.parent)) if is_piece else []

    def claims_in(self, folder: Folder) -> list[Claim]:
        files = tuple(folder.location / n for n in filter(re.compile(self.pieces).fullmatch, folder.names))
        claim = Claim(self.name, folder.location, files, is_minor=folder.location.name.startswith("optim"))
        return [claim] if any(peek(file, is_rank_file) for file in files) else []


class Orbax(Container):
    """A manager's folder has a subfolder for each step, and stands for the last."""

    def claim(self, place: Location) -> list[Claim]:
        return [each for piece in super().claim(place) for each in self.claims_in(Folder(piece.location))]

    def claims_in(self, folder: Folder) -> list[Claim]:
        step = re.fullmatch(r"(?:.*[_-])?([0-9]{1,18})", folder.location.name)
        return [replace(each, step=int(step[1]) if step else None) for each in super().claims_in(folder)]

    def resolve(self, place: Folder, found: list[Claim]) -> list[Claim]:
        """A save that is still being written has a temporary name."""
        found = [each for each in found if ".orbax-checkpoint-tmp" not in each.name] or found
        steps = {each.step: each for each in found if each.format == self.name and each.step is not None}
        if len(steps) < max(len(found), 2) or len({str(each.location.parent) for each in found}) > 1:
            return super().resolve(place, found)
        last = steps[max(steps)]
        return [replace(last, notes=(f"opened {last.path}, the last of {len(steps):,} steps",))]


_OLD_PT2_PIECES = r"serialized_\w+\.(pt|json)"
CONTAINERS = (
    RankFiles(
        "torch-distributed", r".+\.distcp|shard-[0-9]{5}-model-.+\.safetensors", module="torch_distributed"
    ),
    Container(
        "torch-export",
        r"archive_\w+|(data|models|extra|\.data)(/.+)?",
        ("archive_format",),
        r"data/sample_inputs/.+|data/(weights|constants)/(model\.pt|(weight|tensor)_[0-9]+)",
        "torch_export",
    ),
    Container(
        "torch-export",
        _OLD_PT2_PIECES,
        ("serialized_exported_program.json",),
        _OLD_PT2_PIECES,
        "torch_export",
    ),
    Container("torch-package", r"\.data|.+/.+", (".data/extern_modules",)),
    Orbax(
        "orbax",
        r"_\w*METADATA|_sharding|manifest\.ocdbt|(d|ocdbt\.process_[0-9]+|array_metadatas)(/.+)?"
        r"|commit_success\.txt|[^/]+/(\.zarray|zarr\.json|0|[0-9]+(\.[0-9]+)+|c(/[0-9]+)*)",
        ("_METADATA", "_CHECKPOINT_METADATA", "_sharding", "default/_METADATA"),
        module="orbax",
    ),
)
