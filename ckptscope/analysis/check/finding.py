"""One thing that a check finds."""

from __future__ import annotations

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
