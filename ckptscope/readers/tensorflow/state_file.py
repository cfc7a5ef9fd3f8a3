"""The `checkpoint` file, which names a run's newest save. People edit it, so it is read leniently."""

import codecs
import re
from typing import NamedTuple

from ckptscope.model import Problem
from ckptscope.readers.common.text import leading_text
from ckptscope.readers.locating.folder import Folder, peek
from ckptscope.sources import Location

STATE_NAMES = ("checkpoint", "checkpoint.txt")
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

    def stale(self, opened: str) -> Problem:
        message = f"{self.file}: names {self.base_name}, which is missing; opened {opened} instead"
        hint = "That checkpoint was deleted, renamed or never copied."
        return Problem("stale-state", message, hint, is_warning=True)


def state_in(folder: Folder) -> State | None:
    return read_state(file) if (file := folder.file(*STATE_NAMES)) else None


def read_state(file: Location) -> State:
    text = peek(file, leading_text) or ""
    found = _LATEST.search(text)
    path = _unescape(found[1] or found[2] or found[3] or "").strip() if found else ""
    return State(file, path or None, tuple(_KEPT.findall(text)))


def _unescape(quoted: str) -> str:
    if "\\" in re.sub(_ESCAPE, "", quoted):
        return quoted
    return codecs.decode(quoted.encode(), "unicode_escape").encode("latin-1").decode(errors="surrogateescape")
