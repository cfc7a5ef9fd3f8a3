"""A training run across its steps: the logged scalars, each tensor's history, and when it went wrong."""

from ckptscope.analysis.timeline.history import BlowUp, NonFinite, Point, Series, Timeline, Track
from ckptscope.analysis.timeline.watcher import Watcher, timeline_of
