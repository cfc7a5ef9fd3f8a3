"""Bytes by position, wherever they live."""

from ckptscope.sources.base import Location, Source, Span
from ckptscope.sources.memory import MemorySource
from ckptscope.sources.naming import as_archive, is_url, location_of
