"""What a user may say about how a model is opened."""

from dataclasses import dataclass

from ckptscope.sources import Location


@dataclass(frozen=True, slots=True)
class OpenOptions:
    graph: Location | None = None
    """A graph file to join to a checkpoint, in place of the one beside it."""
    follow_links: bool = False
    """Whether the files that a model refers to may be links that lead out of its folder."""
    values_only: bool = False
    """Whether to leave out a graph that is in a file of its own, and slow to read."""
