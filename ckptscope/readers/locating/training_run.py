"""A training run's folder: its checkpoints and its logged scalars, as they come and go."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError, NotFoundError
from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.detect import format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.locating.locate import AmbiguousModelError, locate, path_text
from ckptscope.readers.locating.numbered import NUMBERED, numbered_saves
from ckptscope.readers.locating.search import format_of
from ckptscope.readers.opening import open_model, read_claim
from ckptscope.readers.training_logs import Logs
from ckptscope.sources import Location, as_archive, location_of
from ckptscope.sources.checksum import Crc

_LIGHTNING_SAVES = "checkpoints"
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
        is_inner = self.folder.name == _LIGHTNING_SAVES and (self.folder.parent / "hparams.yaml").is_file()
        self.logs = Logs(self.folder.parent if is_inner else self.folder)

    def checkpoints(self) -> list[Claim]:
        """Those that are there now, by step.

        Of several series in a folder, such as `model-N` and `best-N`, it is the one named, else the longest.
        """
        member = self._member = self._member or self._find_member()
        if member is None:
            found = next(filter(None, map(numbered_saves, _save_folders(self.folder))), [])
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

    @staticmethod
    def open(checkpoint: Claim) -> Model:
        """Its tensors, without a graph that is in a file of its own."""
        if checkpoint.format == NUMBERED:
            return replace(open_model(checkpoint.path), step=checkpoint.step)
        return read_claim(checkpoint, OpenOptions(values_only=True))


def _save_folders(top: Location) -> Iterator[Folder]:
    """The folder, and then where Lightning saves: `lightning_logs/version_N/checkpoints`, for the last N."""
    yield Folder(top)
    for root in (top, top / "lightning_logs"):
        names = Folder(root).names if root.is_dir() else []
        versions = sorted((n for n in names if re.fullmatch(r"version_[0-9]+", n)), key=lambda n: (len(n), n))
        places = (each / _LIGHTNING_SAVES for each in (root, *(root / name for name in versions[::-1])))
        yield from (Folder(place) for place in places if names and place.is_dir())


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
