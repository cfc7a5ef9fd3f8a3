"""From what a user typed to the model that they mean."""

from __future__ import annotations

import os
import re
from contextlib import closing, suppress
from dataclasses import replace

from ckptscope.errors import (
    CkptscopeError,
    CorruptFileError,
    NotFoundError,
    UsageError,
    nearest_names,
    quote_names,
)
from ckptscope.readers.common.diagnose import wrong_file_type
from ckptscope.readers.locating.candidates import (
    Candidate,
    SavedModel,
    candidates_below,
    newest_of,
    run_candidates,
    saved_model_in,
)
from ckptscope.readers.locating.detect import format_by_content, format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.files import (
    Checkpoint,
    checkpoint_named,
    checkpoints_in,
    prefix_of,
    unfinished_saves,
)
from ckptscope.readers.tensorflow.state_file import State, has_state_name, read_state, state_in
from ckptscope.sources import Location, as_archive, location_of

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "keras_metadata.pb")
_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|gz|bz2|xz|zst|7z|rar)$", re.I)
_MAX_LISTED = 10


class AmbiguousModelError(UsageError):
    """A folder holds several models of equal rank."""

    candidates: tuple[str, ...] = ()
    """What to open each by."""


def locate(path: str | os.PathLike[str]) -> Candidate:
    typed = os.fspath(path)
    place = location_of(typed)
    if place.is_file():
        found = _from_file(place)
    elif place.is_dir() and (typed.endswith(("/", os.sep, "/.")) or not _is_prefix(place)):
        found = _from_folder(place)
    else:
        found = _from_prefix(place)
    return _as_saved_model(found) or found


def find_models(path: str | os.PathLike[str] = ".") -> list[str]:
    """What to open each model by that `path` could mean."""
    try:
        return [locate(path).path]
    except AmbiguousModelError as error:
        return list(error.candidates)
    except NotFoundError:
        return []


def run_checkpoints(path: str | os.PathLike[str] = ".") -> list[Checkpoint]:
    """The checkpoints of the run that `path` is the folder or a part of, by step. Empty if it is no run.

    Each has a `path` to open it by, the `step` in its name, and `is_complete`.
    """
    try:
        chosen = locate(path).target
    except NotFoundError:
        return []
    if not isinstance(chosen, Checkpoint):
        return []
    folder = chosen.folder
    found = checkpoints_in(folder) if folder.is_listed else _named_by_state(folder)
    return [each for each in found if each.series == chosen.series] or [chosen]


def _named_by_state(folder: Folder) -> list[Checkpoint]:
    state = state_in(folder)
    found = (checkpoint_named(folder, name) for name in dict.fromkeys(state.kept if state else ()))
    return sorted((each for each in found if each and each.is_listable), key=lambda each: each.step or 0)


def _is_prefix(place: Location) -> bool:
    return (place.parent / f"{place.name}.index").is_file()


def _from_file(file: Location) -> Candidate:
    folder = Folder(file.parent)
    if file.name.lower() in _SAVED_MODEL_FILES[:2]:
        if _content_of(file) in ("saved-model", None):
            return Candidate(SavedModel(file))
    elif file.name.lower() in _SAVED_MODEL_FILES and (saved_model := saved_model_in(folder)):
        return _announced(saved_model)
    if prefix_of(file.name) is None and _content_of(file) is not None:
        return Candidate(file)
    if prefix_of(file.name) is None and (archive := _as_archive(file)):
        return _from_folder(archive)
    state = read_state(file)
    checkpoint = None if state.latest else checkpoint_named(folder, file.name)
    if checkpoint and (checkpoint.is_listable or checkpoint.data or _is_latest(checkpoint)):
        return _from_checkpoint_file(checkpoint)
    if state.latest or has_state_name(file):
        if found := run_candidates(folder, state) or _in_subfolder(state):
            return _only(found, folder)
        if state.latest:
            raise _no_model(folder, state)
    if ".tfevents." in file.name:
        return _from_folder(file.parent)
    return Candidate(file)


def _as_archive(file: Location) -> Location | None:
    """A broken zip under a model's name is left to that model's reader, which may save a part."""
    try:
        return as_archive(file)
    except CorruptFileError:
        if format_by_name(file.name) is None:
            raise
    return None


def _content_of(file: Location) -> str | None:
    with closing(file.open()) as source:
        row = format_by_content(source)
    return None if row is None else row.name


def _is_latest(checkpoint: Checkpoint) -> bool:
    """A `.meta` alone is an exported graph, unless the state file shows that it had values."""
    state = state_in(checkpoint.folder)
    return state is not None and state.base_name == checkpoint.name


def _from_checkpoint_file(checkpoint: Checkpoint) -> Candidate:
    """A file with no index of its own belongs to an index that is named as a copy, if there is one."""
    if not checkpoint.is_listable:
        for other in checkpoints_in(checkpoint.folder):
            if (
                other.index
                and not other.data
                and (other.series, other.step) == (checkpoint.series, checkpoint.step)
            ):
                return _announced(Candidate(other))
    return Candidate(checkpoint)


def _from_folder(location: Location) -> Candidate:
    folder = Folder(location)
    found = candidates_below(folder)
    state = state_in(folder)
    if len(found) != 1 and state and (named := _in_subfolder(state)):
        found = named
    if not found:
        raise _no_model(folder, state)
    chosen = _only(found, folder)
    return chosen if chosen.path == str(location) else _announced(chosen)


def _in_subfolder(state: State) -> list[Candidate]:
    """A state file may name a checkpoint below its folder, but is never followed out of it."""
    with suppress(CkptscopeError):
        place = state.file.inside(state.latest or "")
        if checkpoint := checkpoint_named(Folder(place.parent), place.name):
            return [_announced(Candidate(checkpoint))]
    return []


def _from_prefix(place: Location) -> Candidate:
    folder = Folder(place.parent)
    # Tab completion stops at the dot or the dash after which the names differ.
    name = re.sub(r"(\.data)?[.*-]*$", "", place.name, count=1)
    for each in dict.fromkeys([place.name, name]):
        checkpoint = checkpoint_named(folder, each)
        if checkpoint and (checkpoint.is_listable or each not in unfinished_saves(folder)):
            run = [] if checkpoint.is_listable else _run_named(folder, name)
            return _newest(run) if any(c.is_listable for c in run) else _from_checkpoint_file(checkpoint)
    if run := _run_named(folder, name):
        return _newest(run)
    if not folder.is_listed and (found := candidates_below(Folder(place))):
        return _announced(_only(found, Folder(place)))
    for refused in (place.name, f"{place.name}.index"):
        folder.check_access(refused)
    raise _not_found(place, folder)


def _run_named(folder: Folder, series: str) -> list[Checkpoint]:
    return [each for each in checkpoints_in(folder) if each.series == series]


def _newest(run: list[Checkpoint]) -> Candidate:
    folder = run[0].folder
    for found in run_candidates(folder, state_in(folder)):
        if isinstance(found.target, Checkpoint) and found.target.series == run[0].series:
            return found
    return newest_of(run)


def _as_saved_model(found: Candidate) -> Candidate | None:
    """The SavedModel whose `variables/variables` was found."""
    target = found.target
    if isinstance(target, Checkpoint) and target.name == target.folder.location.name == "variables":
        saved_model = saved_model_in(Folder(target.folder.location.parent))
        return saved_model and _announced(saved_model)
    return None


def _announced(found: Candidate) -> Candidate:
    return found if found.notes else replace(found, notes=(f"opened {found.path}",))


def _only(found: list[Candidate], folder: Folder) -> Candidate:
    if len(found) == 1:
        return found[0]
    paths = tuple(each.path for each in found)
    error = AmbiguousModelError(
        f"holds {len(paths):,} models: {quote_names(paths, _MAX_LISTED)}",
        where=str(folder.location),
        hint="Name the one that you mean.",
    )
    error.candidates = paths
    raise error


def _no_model(folder: Folder, state: State | None) -> NotFoundError:
    where = str(folder.location)
    if unfinished := unfinished_saves(folder):
        message = f"holds no model: the save of {quote_names(unfinished)} never finished"
        return NotFoundError(message, where=where, hint="If it is still being written, try again soon.")
    if state and state.latest:
        return NotFoundError(
            f"names {state.latest}, but no file of {state.base_name} is in this folder",
            where=str(state.file),
            hint="Copy its .index, .data and .meta files here, or name them where they are.",
        )
    if not folder.is_listed:
        return NotFoundError("cannot be listed", where=where, hint="Name the model's file, or check access.")
    if archives := [name for name in folder.names if _ARCHIVE_NAME.search(name)]:
        hint = f"If it is in an archive, name that: {quote_names(archives)}."
        return NotFoundError("holds no model", where=where, hint=hint)
    return NotFoundError("holds no model", where=where, hint="Name a model file, a checkpoint or its folder.")


def _not_found(place: Location, folder: Folder) -> CkptscopeError:
    checkpoints = checkpoints_in(folder)
    if place.name.rstrip(".") in unfinished_saves(folder):
        complete = next((each for each in reversed(checkpoints) if each.is_complete), None)
        return NotFoundError(
            "this save never finished: only its temporary files are there",
            where=str(place),
            hint=f"{complete.path} is complete." if complete else "No checkpoint beside it is complete.",
        )
    if folder.location.is_file():
        with closing(folder.location.open()) as source:
            if found := wrong_file_type(source):
                return found.error(source.path)
    models = [each.name for each in checkpoints] + [name for name in folder.names if format_by_name(name)]
    models = [name for name in models if prefix_of(name) is None]
    if near := nearest_names(place.name, models or folder.names):
        hint = f"Did you mean {quote_names(str(folder.location / name) for name in near)}?"
    else:
        hint = f"That folder has {quote_names(models)}." if models else "Check the path."
    if place.is_remote and not folder.is_listed:
        hint = "Check the address. Where a server lists no folders, name the model's file or prefix."
        return NotFoundError("no such file or checkpoint (404 Not Found)", where=str(place), hint=hint)
    return NotFoundError("no such file, folder or checkpoint", where=str(place), hint=hint)
