"""The table of formats, and the search of a folder for what they claim."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ckptscope.model import Model
from ckptscope.readers.common.diagnose import wrong_file_type
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.shards import read_if_holder
from ckptscope.readers.hugging_face import TRAINER_FILE, HuggingFace, with_config
from ckptscope.readers.locating import detect
from ckptscope.readers.locating.claim import FILE, Claim, Format
from ckptscope.readers.locating.containers import CONTAINERS
from ckptscope.readers.locating.folder import Folder, peek
from ckptscope.readers.locating.ranks import RankByRank
from ckptscope.readers.tensorflow.locating import TensorFlow
from ckptscope.sources import Location

_SHARD_NUMBER = re.compile(r"-[0-9]{5}(?=-of-[0-9]{5,6}\.)")
_SKIPPED_FOLDER = re.compile(r"\..*|__\w+__|__MACOSX|node_modules|site-packages|.*_temp(_[0-9a-f]{32})?")
_MAX_SNIFFED = 200
_MAX_OWNERS_TRIED = 16
_MAX_DEPTH = 4
_MAX_FOLDERS = 500


class SingleFiles(Format):
    """All formats that one file's content tells. A sharded model is given by its index or first shard."""

    name = FILE

    def claim(self, place: Location) -> list[Claim]:
        return [Claim(FILE, place, (place,))] if place.is_file() and detect.content_of(place) else []

    def claims_in(self, folder: Folder, *, by_content: bool = False) -> list[Claim]:
        """The files of the best rank. `by_content` also looks into those with unusual names."""
        names = list({_SHARD_NUMBER.sub("", name): name for name in reversed(folder.names)}.values())[::-1]
        others = [n for n in names if not detect.format_by_name(n)][:_MAX_SNIFFED] if by_content else []
        files = [folder.location / name for name in [*filter(detect.format_by_name, names), *others]]
        ranks = {file: rank for file in files if (rank := _rank(file))}
        best = min(ranks.values(), default=0)
        return [Claim(FILE, f, (f,), is_minor=best >= detect.ARRAYS_RANK) for f in ranks if ranks[f] == best]

    def resolve(self, place: Folder, found: list[Claim]) -> list[Claim]:
        """Reading a file that no format claims tells what is wrong with it."""
        return found or ([Claim(FILE, place.location)] if place.location.is_file() else [])

    def read(self, claim: Claim, options: OpenOptions) -> Model:
        file = claim.location
        try:
            return with_config(detect.read_file(file, options), file)
        except detect.UnknownFormatError:  # It may hold the values of a model beside it.
            siblings = self.claims_in(Folder(file.parent))
            siblings.sort(key=lambda other: not file.name.startswith(other.name.rpartition(".")[0]))
            for other in siblings[:_MAX_OWNERS_TRIED]:
                if model := read_if_holder(file, partial(detect.read_file, other.location, options)):
                    note = f"opened {other.path}, whose values are in {file.name}"
                    return replace(model, notes=(note, *model.notes))
            raise


def _rank(file: Location) -> int | None:
    row = detect.format_by_name(file.name)
    if row is None or not row.owns_suffixes or file.is_dir():
        # A pointer or a page under a model's name is opened, so that the error can say what it is.
        row = peek(file, detect.format_by_content) or (row if row and peek(file, wrong_file_type) else None)
    if row and TRAINER_FILE.fullmatch(file.name):
        return max(detect.ARRAYS_RANK, row.rank)
    # A `.bin` is often an older copy of the weights, or the data of the model beside it.
    return None if row is None else detect.COPY_RANK if file.name.endswith(".bin") else row.rank


FORMATS: tuple[Format, ...] = (TensorFlow(), HuggingFace(), *CONTAINERS, RankByRank(), SingleFiles())
"""They are asked in this order, and the first answer counts."""


def format_of(claim: Claim) -> Format:
    return next(each for each in FORMATS if each.name == claim.format)


def first_answer(answers: Iterable[list[Claim]]) -> list[Claim]:
    return next(filter(None, answers), [])


def claims_in(folder: Folder) -> list[Claim]:
    return first_answer(each.claims_in(folder) for each in FORMATS)


def claims_below(top: Folder) -> tuple[list[Claim], str | None]:
    """The best of the folder's own models, or else those of its subfolders; and what went unsearched."""
    own = claims_in(top)
    own = SingleFiles().claims_in(top, by_content=True) if _are_minor(own) else own
    found: list[Claim] = []
    queue = [(folder, 1) for folder in _subfolders(top)] if _are_minor(own) else []
    unsearched = None
    for count, (folder, depth) in enumerate(queue):  # It grows on the way.
        if count == _MAX_FOLDERS or depth > _MAX_DEPTH:
            reach = f"{_MAX_DEPTH} folders deep" if depth > _MAX_DEPTH else f"after {_MAX_FOLDERS} folders"
            unsearched = f"the search stopped {reach}, before {folder.location}"
            break
        found += (inner := claims_in(folder))
        if _are_minor(inner):
            queue.extend((each, depth + 1) for each in _subfolders(folder))
    return [each for each in found if not each.is_minor] or own or found, unsearched


def _are_minor(found: list[Claim]) -> bool:
    return all(each.is_minor for each in found)


def _subfolders(folder: Folder) -> list[Folder]:
    entries = (folder.location / name for name in folder.names if not _SKIPPED_FOLDER.fullmatch(name))
    return [Folder(entry) for entry in entries if entry.is_dir()]
