"""A training run across its steps: the logged scalars, each tensor's history, and when it went wrong."""

from ckptscope.analysis.timeline.following import Follower, timeline_of
from ckptscope.analysis.timeline.history import BlowUp, NonFinite, Point, Series, Timeline, Track

__all__ = ["BlowUp", "Follower", "NonFinite", "Point", "Series", "Timeline", "Track", "timeline_of"]
