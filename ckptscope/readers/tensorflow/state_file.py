"""The `checkpoint` file, which names a run's newest save. People edit it, so it is read leniently."""

from __future__ import annotations

import codecs
import re
from contextlib import closing
from typing import NamedTuple

from ckptscope.errors import CkptscopeError
from ckptscope.readers.common.text import leading_text
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location

_NAMES = ("checkpoint", "checkpoint.txt")
_LATEST = re.compile(r"""^[ \t]*model_checkpoint_path[ \t]*:[ \t]*(?:"(.*)"|'(.*)'|([^\s"']+))""", re.M)
_KEPT = re.compile(r"""^[ \t]*all_model_checkpoint_paths[ \t]*:[ \t]*"(?:.*[/\\])?(.+)\"""", re.M)
_ESCAPE = r"""\\(?:[0-3][0-7]{2}|[\\"'])"""
"""What TensorFlow writes. A path with any other backslash was typed, and means what it shows."""


class State(NamedTuple):
    file: Location
    latest: str | None
    """The path as stored, which is often another computer's. None if the file names no checkpoint."""
    kept: tuple[str, ...] = ()
    """The base names of all saves that the run has kept."""

    @property
    def base_name(self) -> str | None:
        return None if self.latest is None else re.split(r"[/\\]", self.latest)[-1]


def state_in(folder: Folder) -> State | None:
    file = next(filter(None, map(folder.file, _NAMES)), None)
    return None if file is None else read_state(file)


def has_state_name(file: Location) -> bool:
    return file.name.lower() in _NAMES


def read_state(file: Location) -> State:
    try:
        with closing(file.open()) as source:
            text = leading_text(source)
    except CkptscopeError:
        text = ""
    found = _LATEST.search(text)
    path = _unescape(found[1] or found[2] or found[3] or "").strip() if found else ""
    return State(file, path or None, tuple(_KEPT.findall(text)))


def _unescape(quoted: str) -> str:
    if "\\" in re.sub(_ESCAPE, "", quoted):
        return quoted
    return codecs.decode(quoted.encode(), "unicode_escape").encode("latin-1").decode(errors="surrogateescape")
