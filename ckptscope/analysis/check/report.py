"""What a check finds, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ckptscope.analysis.stats.describe import Position


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    """`checksum`, `lost`, `nan`, `inf`, `negative-variance`, `all-zero`, `huge`, or a `Problem`'s."""
    tensor: str | None
    """A stored name; None for a fault of a whole file or of the graph."""
    message: str
    hint: str | None = None
    is_warning: bool = False
    count: int | None = None
    """How many values are at fault."""
    first: Position | None = None
    cause: str | None = None
    """For a tensor that was damaged with its file, the message of that file's own finding."""


@dataclass(frozen=True, slots=True)
class Health:
    path: str
    findings: Sequence[Finding]
    tensors: int
    """How many are stored."""
    read: int
    """How many of them were read to the end, with no checksum failing."""
    verified: int
    """How many of those have a checksum."""
    nbytes: int
    """Of those that were read."""
    deliberate: Sequence[str]
    """Masks and other constants whose Inf or NaN is taken to be meant."""
    unsaved: Sequence[str]
    """Trainable variables of the graph that its own saver leaves out."""
    accepted_by: str | None
    """The format's own checker, if it has one and that has no objection."""

    @property
    def ok(self) -> bool:
        return all(finding.is_warning for finding in self.findings)
