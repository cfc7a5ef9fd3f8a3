"""A training run's folder: its checkpoints and its logged scalars, as they come and go."""

import os
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError, NotFoundError
from ckptscope.model import Model, Problem
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.detect import format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.locate import AmbiguousModelError, locate, path_text
from ckptscope.readers.locating.numbered import NUMBERED, numbered_saves
from ckptscope.readers.locating.search import format_of
from ckptscope.readers.opening import open_model, read_claim
from ckptscope.readers.tensorboard import EventFile, event_files
from ckptscope.sources import Location, as_archive, location_of
from ckptscope.sources.checksum import Crc

_FINGERPRINT_NBYTES = 1 << 16

Fingerprint = tuple[tuple[int, int], ...]


class TrainingRun:
    """`path` is the folder, or any of its checkpoints or files."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path_text(path, "the run")
        place = _folder_if_archive(location_of(self._path))
        if not place.is_dir() and not place.is_file():
            locate(self._path)  # Its error says what is near.
        self._is_folder = place.is_dir()
        self.folder = place if self._is_folder else place.parent
        self._name = place.name
        self._member: Claim | None = None
        self.others: list[str] = []
        """The checkpoints of other series, as of the last call of `checkpoints`."""
        self._files: dict[Location, EventFile] = {}
        self._values: dict[tuple[str, str], dict[int, float]] = {}
        self.problems: list[Problem] = []
        """Those of the event files, as of the last call of `scalars`."""

    def checkpoints(self) -> list[Claim]:
        """Those that are there now, by step.

        Of several series in a folder, such as `model-N` and `best-N`, it is the one named, else the longest.
        """
        member = self._member = self._member or self._find_member()
        if member is None:
            found = numbered_saves(Folder(self.folder))
            series = next((each.series for each in found if each.name == self._name), "")
        else:
            found = format_of(member).saves_in(Folder(member.location.parent)) or [member]
            series = member.series
        if self._is_folder:
            counts = Counter(each.series for each in found)
            series = max(counts, key=lambda each: (counts[each], each == series), default=series)
        self.others = [each.name for each in found if each.series != series and self._is_folder]
        return [each for each in found if each.series == series]

    def _find_member(self) -> Claim | None:
        """Other models beside the run, such as an export, are passed over."""
        try:
            found = [locate(self._path)]
        except NotFoundError:
            return None
        except AmbiguousModelError as error:
            found = [each for each in error.claims if each.series is not None]
            if len({each.location.parent for each in found}) > 1:
                raise
        return next((each for each in found if each.series is not None), None)

    def scalars(self) -> dict[str, list[tuple[int, float]]]:
        """Each tag's steps and values. Only what is new is read, and the later record of a step wins."""
        self.problems = []
        for subfolder, location in event_files(self.folder):
            file = self._files.setdefault(location, EventFile(location))
            for tag, step, value in file.new_scalars():
                self._values.setdefault((subfolder, tag), {})[step] = value
            self.problems += file.problems
        uses = Counter(tag for _, tag in self._values)
        named: dict[str, list[tuple[int, float]]] = {}
        for (subfolder, tag), values in self._values.items():
            name = f"{subfolder}/{tag}" if subfolder and uses[tag] > 1 else tag
            while name in named:  # The tag `eval/loss`, and the tag `loss` of the folder `eval`.
                name = f"{subfolder or '.'}/{name}"
            named[name] = sorted(values.items())
        return named

    @staticmethod
    def open(checkpoint: Claim) -> Model:
        """Its tensors, without a graph that is in a file of its own."""
        if checkpoint.format == NUMBERED:
            return replace(open_model(checkpoint.path), step=checkpoint.step)
        return read_claim(checkpoint, OpenOptions(values_only=True))


def _folder_if_archive(place: Location) -> Location:
    """An archive of a run often holds nothing but the run's folder."""
    top = as_archive(place) if place.is_file() and not format_by_name(place.name) else None
    match top and top.children():
        case [only] if only.is_dir():
            return only
    return top or place


def fingerprint(checkpoint: Claim) -> Fingerprint | None:
    """What changes when a checkpoint's files grow or are saved again. None if one of them is gone."""
    with suppress(CkptscopeError):
        listings = [_size_and_crc(file, _FINGERPRINT_NBYTES) for file in checkpoint.files]
        return (*listings, *(_size_and_crc(file, 0) for file in checkpoint.data))
    return None


def _size_and_crc(file: Location, most_nbytes: int) -> tuple[int, int]:
    with closing(file.open()) as source:
        nbytes = min(source.size, most_nbytes)
        ends = (source.span(at, nbytes, "ends").read() for at in (0, source.size - nbytes))
        return source.size, Crc.CASTAGNOLI.of(b"".join(ends))
