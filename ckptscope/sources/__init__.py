"""Bytes by position, wherever they live."""

from ckptscope.sources.base import Location, MemorySource, Source, Span, Window
from ckptscope.sources.naming import as_archive, is_url, location_of
