"""The models in a folder, and which checkpoint of a run to open."""

from __future__ import annotations

import re
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ckptscope.errors import CkptscopeError, quote_names
from ckptscope.model import Problem
from ckptscope.readers.common.diagnose import wrong_file_type
from ckptscope.readers.hugging_face import TRAINER_FILE, WEIGHT_FILES
from ckptscope.readers.locating.detect import ARRAYS_RANK, format_by_content, format_by_name
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.files import Checkpoint, checkpoint_named, checkpoints_in, unfinished_saves
from ckptscope.readers.tensorflow.state_file import State, state_in
from ckptscope.sources import Location

_SHARD_NUMBER = re.compile(r"-[0-9]{5}(?=-of-[0-9]{5,6}\.)")
_SKIPPED_FOLDER = re.compile(r"\..*|__\w+__|__MACOSX|node_modules|site-packages|.*_temp(_[0-9a-f]{32})?")
_MAX_SNIFFED = 200
_MAX_DEPTH = 4
_MAX_FOLDERS = 500


@dataclass(frozen=True)
class SavedModel:
    file: Location

    @property
    def path(self) -> str:
        """Its folder, which is spelled out where a dot would not say which model it is."""
        folder = self.file.parent
        return str(folder.real() if str(folder) == "." else folder)


@dataclass(frozen=True)
class Candidate:
    """A model that can be opened, with what the user should know of its choice."""

    target: Checkpoint | SavedModel | Location
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def path(self) -> str:
        return self.target.path if isinstance(self.target, Checkpoint | SavedModel) else str(self.target)


def saved_model_in(folder: Folder) -> Candidate | None:
    file = folder.file("saved_model.pb") or folder.file("saved_model.pbtxt")
    return None if file is None else Candidate(SavedModel(file))


def candidates_below(top: Folder) -> list[Candidate]:
    """The best of the folder's own models, or else those of its subfolders, to a bounded depth."""
    own = candidates_in(top, state_in(top), by_content=True)
    if not _are_arrays(own):
        return own
    found: list[Candidate] = []
    arrays: list[Candidate] = []
    queue = deque((folder, 1) for folder in _subfolders(top))
    for _ in range(_MAX_FOLDERS):
        if not queue:
            break
        folder, depth = queue.popleft()
        inner = candidates_in(folder, state_in(folder), by_content=False)
        if not _are_arrays(inner):
            found += inner
            continue
        arrays += inner
        if depth < _MAX_DEPTH:
            queue.extend((each, depth + 1) for each in _subfolders(folder))
    return found or own or arrays


def _are_arrays(found: list[Candidate]) -> bool:
    """Whether there is nothing but numpy's files, which give way to a model in a subfolder."""
    return all(each.path.lower().endswith((".npz", ".npy")) for each in found)


def _subfolders(folder: Folder) -> list[Folder]:
    entries = (folder.location / name for name in folder.names if not _SKIPPED_FOLDER.fullmatch(name))
    return [Folder(entry) for entry in entries if entry.is_dir()]


def candidates_in(folder: Folder, state: State | None, *, by_content: bool) -> list[Candidate]:
    """The folder's models of the best rank. `by_content` also looks into files with unusual names."""
    saved_model = saved_model_in(folder)
    found = [*([saved_model] if saved_model else []), *run_candidates(folder, state)]
    return found or [Candidate(file) for file in model_files(folder, by_content=by_content)]


def run_candidates(folder: Folder, state: State | None) -> list[Candidate]:
    """The checkpoint that the state file names, or else the newest of each run."""
    name = state.base_name if state else None
    named = checkpoint_named(folder, name) if name else None
    if state and named and named.is_listable:
        return [_with_unfinished(named, _why_named(state, named))]
    runs: dict[str, list[Checkpoint]] = {}
    for checkpoint in checkpoints_in(folder):
        runs.setdefault(checkpoint.series, []).append(checkpoint)
    if not runs:
        return [Candidate(named)] if named else []
    if len(runs) > 1:  # Such as a renamed index, and the shard that it will be paired with.
        runs = {series: run for series, run in runs.items() if any(c.is_listable for c in run)} or runs
    found = [newest_of(run) for run in runs.values()]
    if state and name:
        return [_with_stale_state(each, state) for each in found]
    return found


def newest_of(run: list[Checkpoint]) -> Candidate:
    """The highest-numbered complete checkpoint of one run, which is given in order."""
    newest_first = sorted(run, key=lambda each: each.is_listable)[::-1]
    if len(run) == 1:
        return _with_unfinished(run[0], None)
    chosen = next((each for each in newest_first if each.is_complete), newest_first[0])
    later = [each.name for each in run[run.index(chosen) + 1 :] if each.step != chosen.step]
    skipped = f"; incomplete: {quote_names(later)}" if later else ""
    kind = "newest complete" if chosen.is_complete else "newest"
    return _with_unfinished(chosen, f"opened {chosen.path}, the {kind} of {len(run):,} checkpoints{skipped}")


def _why_named(state: State, named: Checkpoint) -> str:
    elsewhere = (
        f" (as {state.latest}; the files beside it come first)" if state.latest != state.base_name else ""
    )
    return f"opened {named.path}, which the `{state.file.name}` file names{elsewhere}"


def _with_unfinished(checkpoint: Checkpoint, why: str | None) -> Candidate:
    notes = [why or f"opened {checkpoint.path}"]
    if unfinished := unfinished_saves(checkpoint.folder):
        notes.append(f"the save of {quote_names(unfinished)} never finished, or is still being written")
    return Candidate(checkpoint, tuple(notes))


def _with_stale_state(candidate: Candidate, state: State) -> Candidate:
    message = f"{state.file}: names {state.base_name}, which is missing; opened {candidate.path} instead"
    hint = "That checkpoint was deleted, renamed or never copied."
    return replace(candidate, problems=(Problem("stale-state", message, hint, is_warning=True),))


def model_files(folder: Folder, *, by_content: bool) -> list[Location]:
    """The single-file models of the best rank. A sharded one is given by its index or first shard."""
    if not folder.is_listed or folder.file("config.json"):
        for name in WEIGHT_FILES:
            if file := folder.file(name):
                return [file]
    names = list({_SHARD_NUMBER.sub("", name): name for name in reversed(folder.names)}.values())[::-1]
    ranks = _ranks(folder, [name for name in names if format_by_name(name)])
    if by_content and min(ranks.values(), default=ARRAYS_RANK) >= ARRAYS_RANK:
        ranks |= _ranks(folder, [name for name in names if not format_by_name(name)][:_MAX_SNIFFED])
    # A `.bin` is often an older copy of the weights, or the data of the model beside it.
    ranks |= {name: ARRAYS_RANK - 1 for name in ranks if name.endswith(".bin")}
    ranks |= {name: ARRAYS_RANK for name in ranks if TRAINER_FILE.fullmatch(name)}
    best = min(ranks.values(), default=None)
    return [folder.location / name for name, rank in ranks.items() if rank == best]


def _ranks(folder: Folder, names: list[str]) -> dict[str, int]:
    ranks = {}
    for name in names:
        file, row = folder.location / name, format_by_name(name)
        if row is not None and row.owns_suffixes and not file.is_dir():
            ranks[name] = row.rank
            continue
        with suppress(CkptscopeError), closing(file.open()) as source:
            # A pointer or a page under a model's name is opened, so that the error can say what it is.
            if row := format_by_content(source) or (row if row and wrong_file_type(source) else None):
                ranks[name] = row.rank
    return ranks
