"""A training run's folder: its checkpoints and its logged scalars, as they come and go."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model, Problem
from ckptscope.readers.locating.detect import format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.locate import AmbiguousModelError, locate, run_checkpoints
from ckptscope.readers.locating.numbered import NumberedSave, numbered_saves
from ckptscope.readers.opening import open_model
from ckptscope.readers.tensorflow.checkpoint import read_weights
from ckptscope.readers.tensorflow.events import EventFile, event_files
from ckptscope.readers.tensorflow.files import Checkpoint, checkpoints_in
from ckptscope.sources import Location, as_archive, location_of
from ckptscope.sources.checksum import Crc

_FINGERPRINT_NBYTES = 1 << 16

Fingerprint = tuple[tuple[int, int], ...]
Save = Checkpoint | NumberedSave


class TrainingRun:
    """`path` is the folder, or any of its checkpoints or files."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        place = _folder_if_archive(location_of(self._path))
        if not place.is_dir() and not place.is_file():
            locate(self._path)  # Its error says what is near.
        self._is_folder = place.is_dir()
        self.folder = place if self._is_folder else place.parent
        self._name = place.name
        self._member: Checkpoint | None = None
        self.others: list[str] = []
        """The checkpoints of other series, as of the last call of `checkpoints`."""
        self._files: dict[Location, EventFile] = {}
        self._values: dict[tuple[str, str], dict[int, float]] = {}
        self.problems: list[Problem] = []
        """Those of the event files, as of the last call of `scalars`."""

    def checkpoints(self) -> list[Save]:
        """Those that are there now, by step.

        Of several series in a folder, such as `model-N` and `best-N`, it is the one named, else the longest.
        """
        self._member = self._member or self._find_member()
        found: Sequence[Save]
        if self._member is None:
            found = numbered_saves(Folder(self.folder))
            series = next((each.series for each in found if each.name == self._name), "")
        else:
            found = checkpoints_in(Folder(self._member.folder.location)) or run_checkpoints(self._path)
            series = self._member.series
        if self._is_folder:
            counts = Counter(each.series for each in found)
            series = max(counts, key=lambda each: (counts[each], each == series), default=series)
        self.others = [each.name for each in found if each.series != series and self._is_folder]
        return [each for each in found if each.series == series]

    def _find_member(self) -> Checkpoint | None:
        """Other models beside the run, such as an export, are passed over."""
        try:
            runs = [run_checkpoints(self._path)]
        except AmbiguousModelError as error:
            runs = [run for path in error.candidates if (run := run_checkpoints(path))]
            if len({run[0].folder.location for run in runs}) > 1:
                raise
        return runs[0][-1] if runs and runs[0] else None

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
    def open(checkpoint: Save) -> Model:
        """Its tensors, without a graph that is in a file of its own."""
        if isinstance(checkpoint, Checkpoint):
            return read_weights(checkpoint)
        return replace(open_model(checkpoint.path), step=checkpoint.step)


def _folder_if_archive(place: Location) -> Location:
    """An archive of a run often holds nothing but the run's folder."""
    top = as_archive(place) if place.is_file() and not format_by_name(place.name) else None
    match top and top.children():
        case [only] if only.is_dir():
            return only
    return top or place


def fingerprint(checkpoint: Save) -> Fingerprint | None:
    """What changes when a checkpoint's files grow or are saved again. None if one of them is gone."""
    with suppress(CkptscopeError):
        if isinstance(checkpoint, NumberedSave):
            return tuple(_size_and_crc(file, _FINGERPRINT_NBYTES) for file in checkpoint.files())
        listings = (checkpoint.index,) if checkpoint.index else checkpoint.tables
        return (
            *(_size_and_crc(file, _FINGERPRINT_NBYTES) for file in listings),
            *(_size_and_crc(file, 0) for file in checkpoint.data),
        )
    return None


def _size_and_crc(file: Location, most_nbytes: int) -> tuple[int, int]:
    with closing(file.open()) as source:
        nbytes = min(source.size, most_nbytes)
        ends = (source.span(at, nbytes, "ends").read() for at in (0, source.size - nbytes))
        return source.size, Crc.CASTAGNOLI.of(b"".join(ends))
