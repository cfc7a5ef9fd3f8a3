"""From what a user typed to the model that they mean."""

import os
import re
from dataclasses import replace

from ckptscope.errors import CorruptFileError, NotFoundError, UsageError, nearest_names, quote_names
from ckptscope.readers.common.diagnose import wrong_file_type
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.locating.detect import format_by_name
from ckptscope.readers.locating.folder import Folder, peek
from ckptscope.readers.locating.hub_cache import cached_path, not_cached
from ckptscope.readers.locating.search import FORMATS, claims_below, first_answer
from ckptscope.sources import Location, as_archive, location_of

_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|gz|bz2|xz|zst|7z|rar)$", re.I)
_MAX_LISTED = 10


class AmbiguousModelError(UsageError):
    """A folder holds several models of equal rank."""

    claims: tuple[Claim, ...] = ()
    candidates: tuple[str, ...] = ()
    """What to open each by."""


def path_text(path: object, what: str = "the model") -> str:
    """No path has a zero byte, so bytes that have one are a file's content."""
    if isinstance(path, str | os.PathLike) or (isinstance(path, bytes) and b"\0" not in path):
        return os.fsdecode(path)
    raise UsageError(f"{what} must be named by a path or URL; got {type(path).__name__}")


def locate(path: object) -> Claim:
    typed = path_text(path)
    if (cached := cached_path(typed)) is None:
        try:
            return _locate(typed)
        except NotFoundError as error:
            raise not_cached(typed) or error from None
    try:
        claim = _locate(cached)
    except NotFoundError as error:
        error.hint = (
            "Only some of its files were downloaded. Download its weights, or read them through hf://."
        )
        raise
    return replace(claim, notes=(f"{typed} is read from the Hugging Face cache", *claim.announced().notes))


def _locate(typed: str) -> Claim:
    place = location_of(typed)
    is_folder = not place.is_file() and place.is_dir()
    is_no_prefix = is_folder and typed.endswith(("/", os.sep, "/."))
    found = [] if is_no_prefix else first_answer(each.claim(place) for each in FORMATS)
    if not found and place.is_file() and (behind := _folder_behind(place)):
        place, is_folder = behind, True
    found = found or _search(place, is_folder)
    if len(found) == 1:
        return found[0]
    paths = tuple(each.path for each in found)
    message = f"holds {len(paths):,} models: {quote_names(paths, _MAX_LISTED)}"
    where = place.parent if place.is_file() else place
    error = AmbiguousModelError(message, where=str(where), hint="Name the one that you mean.")
    error.candidates, error.claims = paths, tuple(found)
    raise error


def _folder_behind(file: Location) -> Location | None:
    """What an archive holds, or the run that a TensorBoard log is of."""
    try:
        return as_archive(file) or (file.parent if ".tfevents." in file.name else None)
    except CorruptFileError:
        if format_by_name(file.name) is None:
            raise
    return None  # A broken zip under a model's name is left to that model's reader, which may save a part.


def _search(place: Location, is_folder: bool) -> list[Claim]:
    """Where the folder above cannot be listed, only a search shows whether `place` is a folder."""
    folder, parent = Folder(place), Folder(place.parent)
    may_be_folder = is_folder or not (place.is_file() or parent.is_listed)
    found, unsearched = claims_below(folder) if may_be_folder else ([], None)
    if not (found or is_folder or place.is_file()):
        parent.check_access(place.name)
    for each in FORMATS:
        found = each.resolve(folder, found)
    if not found and unsearched:
        hint = "Name the model's own folder."
        raise NotFoundError(f"no model was found, but {unsearched}", where=str(place), hint=hint)
    if not found:
        raise _no_model(folder) if is_folder else _not_found(place, parent)
    found = [each if each.path == str(place) else each.announced() for each in found]
    return [replace(each, notes=(*each.notes, unsearched)) for each in found] if unsearched else found


def _no_model(folder: Folder) -> NotFoundError:
    where, hint = str(folder.location), "Name a model file, a checkpoint or its folder."
    if not folder.is_listed:
        return NotFoundError("cannot be listed", where=where, hint="Name the model's file, or check access.")
    if archives := [name for name in folder.names if _ARCHIVE_NAME.search(name)]:
        hint = f"If it is in an archive, name that: {quote_names(archives)}."
    return NotFoundError("holds no model", where=where, hint=hint)


def _not_found(place: Location, folder: Folder) -> NotFoundError | CorruptFileError:
    if folder.location.is_file() and (found := peek(folder.location, wrong_file_type)):
        return found.error(str(folder.location))
    if place.is_remote and not folder.is_listed:
        hint = "Check the address. Where a server lists no folders, name the model's file or prefix."
        return NotFoundError("no such file or checkpoint (404 Not Found)", where=str(place), hint=hint)
    saves = tuple(save.name for each in FORMATS for save in each.saves_in(folder))
    models = [*saves, *(name for name in folder.names if format_by_name(name) and not name.startswith(saves))]
    if near := nearest_names(place.name, models or folder.names):
        hint = f"Did you mean {quote_names(str(folder.location / name) for name in near)}?"
    else:
        hint = f"That folder has {quote_names(models)}." if models else "Check the path."
    return NotFoundError("no such file, folder or checkpoint", where=str(place), hint=hint)
