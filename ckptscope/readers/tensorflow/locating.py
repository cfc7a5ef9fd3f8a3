"""TensorFlow's rules for folders: SavedModels, checkpoint prefixes, runs and their state file."""

import re
from contextlib import suppress
from dataclasses import replace

from ckptscope.errors import CkptscopeError, NotFoundError, quote_names
from ckptscope.model import Model
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.claim import Claim, Format
from ckptscope.readers.locating.detect import content_of, format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.files import FORMAT, Checkpoint, checkpoint_named, checkpoints_in, prefix_of
from ckptscope.readers.tensorflow.state_file import STATE_NAMES, State, read_state, state_in
from ckptscope.sources import Location

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


class TensorFlow(Format):
    name = FORMAT

    def claim(self, place: Location) -> list[Claim]:
        folder, name = Folder(place.parent), place.name.lower()
        if not place.is_file():
            is_prefix = not place.is_dir() or (place.parent / f"{place.name}.index").is_file()
            return _or_saved_model(_of_prefix(folder, place.name)) if is_prefix else []
        if name in _GRAPH_FILES:
            return [_saved_model(place)] if content_of(place) in ("saved-model", None) else []
        if name in ("fingerprint.pb", "keras_metadata.pb"):
            return [each.announced() for each in _saved_model_in(folder)]
        if prefix_of(name) is not None:
            return _or_saved_model(_of_file(place))
        row = format_by_name(name)
        may_be_graph = row is None or row.name in ("saved-model", "tf-graph")
        return [Claim(FORMAT, place, (place,))] if may_be_graph and content_of(place) == "saved-model" else []

    def claims_in(self, folder: Folder) -> list[Claim]:
        return _saved_model_in(folder) + _or_saved_model(_newest_in(folder, state_in(folder)))

    def resolve(self, place: Folder, found: list[Claim]) -> list[Claim]:
        if not found and place.location.is_file():  # A V1 checkpoint or a state file may have any name.
            return _of_file(place.location)
        if len(found) > 1 or (not found and place.is_listed):
            return _named_below(state := state_in(place)) or found or _explain_folder(place, state)
        return found or _explain_prefix(Folder(place.location.parent), place.location)

    def saves_in(self, folder: Folder) -> list[Claim]:
        """Where the folder cannot be listed, those that its state file names."""
        if folder.is_listed or (state := state_in(folder)) is None:
            return [*checkpoints_in(folder)]
        kept = (checkpoint_named(folder, name) for name in dict.fromkeys(state.kept))
        return sorted((each for each in kept if each and each.files), key=lambda each: each.step or 0)

    def read(self, claim: Claim, options: OpenOptions) -> Model:
        from ckptscope.readers.tensorflow import checkpoint  # It imports protobuf, which others do without.

        if isinstance(claim, Checkpoint):
            return checkpoint.read_checkpoint(claim, options)
        return replace(checkpoint.read_saved_model(claim.files[0], options), path=claim.path)


def is_complete(checkpoint: Checkpoint) -> bool:
    """Whether all files of its values are there at their full size. Checksums are not verified."""
    from ckptscope.readers.tensorflow.checkpoint import read_values

    with suppress(CkptscopeError), read_values(checkpoint) as model:
        return all(problem.is_warning for problem in model.problems)
    return False


def _saved_model(file: Location) -> Claim:
    """Its folder is spelled out where a dot would not say which model it is."""
    return Claim(FORMAT, file.parent.real() if str(file.parent) == "." else file.parent, (file,))


def _saved_model_in(folder: Folder) -> list[Claim]:
    return [_saved_model(file)] if (file := folder.file(*_GRAPH_FILES)) else []


def _or_saved_model(found: list[Claim]) -> list[Claim]:
    """The SavedModel in place of its `variables/variables`."""
    if len(found) == 1 and found[0].name == found[0].location.parent.name == "variables":
        return [c.announced() for c in _saved_model_in(Folder(found[0].location.parent.parent))] or found
    return found


def _of_file(file: Location) -> list[Claim]:
    folder, state = Folder(file.parent), read_state(file)
    if state.latest:
        return _newest_in(folder, state) or _named_below(state) or _explain_folder(folder, state)
    named = checkpoint_named(folder, file.name)
    # A `.meta` alone is an exported graph, unless the state file shows that it had values.
    if named and (named.files or named.data or ((own := state_in(folder)) and own.base_name == named.name)):
        return [_with_index(named)]
    return _newest_in(folder, None) if file.name.lower() in STATE_NAMES else []


def _of_prefix(folder: Folder, typed: str) -> list[Claim]:
    # Tab completion stops at the dot or the dash after which the names differ.
    name = re.sub(r"(\.data)?[.*-]*$", "", typed, count=1)
    found = filter(None, (checkpoint_named(folder, each) for each in dict.fromkeys([typed, name])))
    named = next((each for each in found if each.files or each.name not in _unfinished_saves(folder)), None)
    run = [] if named and named.files else [each for each in checkpoints_in(folder) if each.series == name]
    if not run or (named and not any(each.files for each in run)):
        return [_with_index(named)] if named else []
    return [each for each in _newest_in(folder, state_in(folder)) if each.series == name] or [_newest_of(run)]


def _with_index(named: Checkpoint) -> Claim:
    """Files with no index of their own belong to an index that is named as a copy, if there is one."""
    for other in () if named.files else checkpoints_in(named.folder):
        if other.index and not other.data and (other.series, other.step) == (named.series, named.step):
            return other.announced()
    return named


def _named_below(state: State | None) -> list[Claim]:
    """A state file may name a checkpoint below its folder, but is never followed out of it."""
    with suppress(CkptscopeError):
        place = state and state.file.inside(state.latest or "")
        if place and (named := checkpoint_named(Folder(place.parent), place.name)):
            return [named.announced()]
    return []


def _newest_in(folder: Folder, state: State | None) -> list[Claim]:
    """The checkpoint that the state file names, or else the newest of each run."""
    name = state and state.base_name
    named = checkpoint_named(folder, name) if name else None
    if state and named and named.files:
        elsewhere = "" if state.latest == name else f" (as {state.latest}; the files beside it come first)"
        return [_chosen(named, f", which the `{state.file.name}` file names{elsewhere}")]
    runs: dict[str | None, list[Checkpoint]] = {}
    for checkpoint in checkpoints_in(folder):
        runs.setdefault(checkpoint.series, []).append(checkpoint)
    # A run with nothing to list may be the shard that a renamed index will be paired with.
    listable = [run for run in runs.values() if any(each.files for each in run)]
    found = [_newest_of(run) for run in listable or runs.values()]
    if state and name:
        found = [replace(each, problems=(state.stale(each.path),)) for each in found]
    return found or ([named] if named else [])


def _newest_of(run: list[Checkpoint]) -> Claim:
    """The highest-numbered complete checkpoint of one run, which is given in order."""
    if len(run) == 1:
        return _chosen(run[0], "")
    newest_first = sorted(run, key=lambda each: bool(each.files))[::-1]
    complete = next(filter(is_complete, newest_first), None)
    chosen, kind = (complete, "newest complete") if complete else (newest_first[0], "newest")
    later = [each.name for each in run[run.index(chosen) + 1 :] if each.step != chosen.step]
    skipped = f"; incomplete: {quote_names(later)}" if later else ""
    return _chosen(chosen, f", the {kind} of {len(run):,} checkpoints{skipped}")


def _chosen(checkpoint: Checkpoint, why: str) -> Claim:
    notes = [f"opened {checkpoint.path}{why}"]
    if unfinished := _unfinished_saves(checkpoint.folder):
        notes.append(f"the save of {quote_names(unfinished)} never finished, or is still being written")
    return replace(checkpoint, notes=tuple(notes))


def _unfinished_saves(folder: Folder) -> list[str]:
    """The prefixes that have a temporary folder or file, which TensorFlow removes when a save ends."""
    found = (re.match(r"(.+?)(?:_temp(?:_[0-9a-f]{32})?|\.tempstate[0-9]+)$", name) for name in folder.names)
    return list(dict.fromkeys(prefix_of(match[1]) or match[1] for match in found if match))


def _explain_folder(folder: Folder, state: State | None) -> list[Claim]:
    """Raises if the folder shows why it holds no checkpoint."""
    if unfinished := _unfinished_saves(folder):
        message = f"holds no model: the save of {quote_names(unfinished)} never finished"
        hint = "If it is still being written, try again soon."
        raise NotFoundError(message, where=str(folder.location), hint=hint)
    if state and state.latest:
        message = f"names {state.latest}, but no file of {state.base_name} is in this folder"
        hint = "Copy its .index, .data and .meta files here, or name them where they are."
        raise NotFoundError(message, where=str(state.file), hint=hint)
    return []


def _explain_prefix(folder: Folder, prefix: Location) -> list[Claim]:
    folder.check_access(f"{prefix.name}.index")
    if prefix.name.rstrip(".") in _unfinished_saves(folder):
        complete = next(filter(is_complete, reversed(checkpoints_in(folder))), None)
        message = "this save never finished: only its temporary files are there"
        hint = f"{complete.path} is complete." if complete else "No checkpoint beside it is complete."
        raise NotFoundError(message, where=str(prefix), hint=hint)
    return []
