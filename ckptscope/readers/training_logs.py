"""A run's logged scalars: TensorBoard's events, `trainer_state.json` and Lightning's CSV files."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress

from ckptscope.errors import CkptscopeError, CorruptFileError, FileChangedError
from ckptscope.model import Problem
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.tensorboard import EventFile, Restart, Scalar, file_age
from ckptscope.sources import Location, Source

_TRAINER_STATE, _CSV = "trainer_state.json", "metrics.csv"
_COUNTERS = ("step", "epoch")
_MAX_DEPTH = 4
_MAX_FOLDERS = 500

_Values = dict[tuple[str, str], dict[int, float]]
"""By subfolder and tag, and then by step."""


class Logs:
    """Those in a folder and below it. Of an event file, only what is new is read again."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._files: dict[Location, EventFile] = {}
        self._events: _Values = {}
        self.problems: list[Problem] = []
        """As of the last call of `scalars`."""

    def scalars(self) -> dict[str, list[tuple[int, float]]]:
        """Each tag's steps and values. The later record of a step wins."""
        self.problems = []
        tables: _Values = {}
        states: dict[str, list[Location]] = {}
        for subfolder, files in _folders(self._folder):
            for location in sorted((each for each in files if "tfevents" in each.name), key=file_age):
                file = self._files.setdefault(location, EventFile(location))
                _record(self._events, subfolder, file.new_scalars())
                self.problems += file.problems
            for location in (each for each in files if each.name == _CSV):
                _record(tables, subfolder, self._read(location, _csv_scalars))
            for location in (each for each in files if each.name == _TRAINER_STATE):
                states.setdefault(re.sub(r"/?checkpoint-[0-9]+$", "", subfolder), []).append(location)
        for subfolder, found in states.items():
            _record(tables, subfolder, self._latest_state(found))
        return _named({key: values for key, values in (tables | self._events).items() if values})

    def _latest_state(self, files: list[Location]) -> list[Scalar]:
        """Each has the whole history up to its step. One at the top is written when training ends."""
        saves = {
            int(n[1]): f for f in files if (n := re.fullmatch(r"checkpoint-([0-9]{1,18})", f.parent.name))
        }
        readings = (self._read(saves[step], _trainer_scalars) for step in sorted(saves, reverse=True))
        final = [self._read(file, _trainer_scalars) for file in files if file not in saves.values()]
        return max([*final, next(filter(None, readings), [])], key=lambda each: each[-1].step if each else -1)

    def _read(self, file: Location, parse: Callable[[Source], Iterable[Scalar]]) -> list[Scalar]:
        try:
            with closing(file.open()) as source:
                return list(parse(source))
        except FileChangedError:
            self.problems.append(
                Problem("unfinished", f"left out {file}, which is being written", is_warning=True)
            )
        except CkptscopeError as error:
            self.problems.append(problem_of(error))
        return []


def _folders(top: Location) -> Iterator[tuple[str, list[Location]]]:
    """Each one's path from `top`, which is "" for `top`, and its files."""
    queue: deque[tuple[Location, tuple[str, ...]]] = deque([(top, ())])
    seen: set[Location] = set()
    while queue and len(seen) < _MAX_FOLDERS:
        folder, parts = queue.popleft()
        if (real := folder.real()) in seen:
            continue
        seen.add(real)
        entries = [entry for entry in folder.children() or () if not entry.name.startswith(".")]
        logs = (
            entry for entry in entries if "tfevents" in entry.name or entry.name in (_TRAINER_STATE, _CSV)
        )
        yield "/".join(parts), [entry for entry in logs if entry.is_file()]
        if len(parts) < _MAX_DEPTH:
            queue.extend((entry, (*parts, entry.name)) for entry in entries if entry.is_dir())


def _record(values: _Values, subfolder: str, records: Iterable[Scalar | Restart]) -> None:
    for record in records:
        if isinstance(record, Scalar):
            values.setdefault((subfolder, record.tag), {})[record.step] = record.value
            continue
        for key in (key for key in values if key[0] == subfolder):
            values[key] = {step: value for step, value in values[key].items() if step < record.step}


def _named(values: _Values) -> dict[str, list[tuple[int, float]]]:
    uses = Counter(tag for _, tag in values)
    named: dict[str, list[tuple[int, float]]] = {}
    for (subfolder, tag), by_step in values.items():
        name = f"{subfolder}/{tag}" if subfolder and uses[tag] > 1 else tag
        while name in named:  # The tag `eval/loss`, and the tag `loss` of the folder `eval`.
            name = f"{subfolder or '.'}/{name}"
        named[name] = sorted(by_step.items())
    return named


def _trainer_scalars(source: Source) -> Iterator[Scalar]:
    history = parse_json_object(read_text(source), where=source.path).get("log_history")
    for row in history if isinstance(history, list) else ():
        if isinstance(row, dict) and type(row.get("step")) is int:
            for tag, value in row.items():
                with suppress(OverflowError):
                    if tag not in _COUNTERS and type(value) in (int, float):
                        yield Scalar(tag, row["step"], float(value))


def _csv_scalars(source: Source) -> Iterator[Scalar]:
    """A row leaves blank the metrics that were not logged with it."""
    try:
        rows = csv.DictReader(io.StringIO(read_text(source)), skipinitialspace=True)
        if rows.fieldnames is not None and "step" not in rows.fieldnames:
            raise ValueError("it has no column `step` among its comma-separated ones")
        for row in (row for row in rows if row["step"] and None not in row.values()):
            step = int(float(row["step"]))
            for tag in (tag for tag in rows.fieldnames or () if tag not in _COUNTERS):
                with suppress(ValueError):
                    yield Scalar(tag, step, float(row[tag]))
    except (ValueError, OverflowError, csv.Error) as error:
        raise CorruptFileError(f"is not a log as Lightning writes it: {error}", where=source.path) from None
