"""Which files are one model: what a format is asked, and what it answers."""

from dataclasses import dataclass, replace
from typing import Self

from ckptscope.model import Model, Problem
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.detect import refusal
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location

FILE = "file"
"""The format of a model that one file stands for, whose content tells how to read it."""


@dataclass(frozen=True)
class Claim:
    """One model, with what the user should know of its choice."""

    format: str
    """The name of the `Format` that reads it."""
    location: Location
    """The file, prefix or folder to open it by."""
    files: tuple[Location, ...] = ()
    """Those that list its tensors. `data` has those that hold only values."""
    data: tuple[Location, ...] = ()
    series: str | None = None
    """If it is a save of a run, what the names of that run's saves share."""
    step: int | None = None
    is_minor: bool = False
    """Whether it is more often a model's data than a model, and so gives way to one in a subfolder."""
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def path(self) -> str:
        return str(self.location)

    def announced(self) -> Self:
        return self if self.notes else replace(self, notes=(f"opened {self.path}",))


class Format:
    """A format's rules for names and folders. On a server, each question about a place may cost a request."""

    name = ""
    """What the claims that it reads call it. Without a `read` of its own, it is refused by this name."""

    def claim(self, place: Location) -> list[Claim]:
        """The models that a user may mean by this file or prefix, or that it is a piece of."""
        return []

    def claims_in(self, folder: Folder) -> list[Claim]:
        """The models that the folder is, or has at its top. A claimed folder is not searched further."""
        return []

    def resolve(self, place: Folder, found: list[Claim]) -> list[Claim]:
        """Correct what a search of an unclaimed place found, or raise the reason why it found nothing."""
        return found

    def saves_in(self, folder: Folder) -> list[Claim]:
        """The saves of every run in the folder, by step."""
        return []

    def read(self, claim: Claim, options: OpenOptions) -> Model:
        raise refusal(self.name, claim.path)
