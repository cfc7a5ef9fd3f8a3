"""Bytes by position, wherever they live."""

from ckptscope.sources.base import Location, Source, Span
from ckptscope.sources.local import LocalPath
from ckptscope.sources.memory import MemorySource

__all__ = ["Location", "MemorySource", "Source", "Span", "location_of"]


def location_of(typed: str) -> Location:
    """The place that a user named. It need not exist, and is never read as a glob."""
    return LocalPath.from_user(typed)
