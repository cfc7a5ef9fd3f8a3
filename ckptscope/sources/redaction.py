"""URLs as they are shown: without the user, password and query, any of which may be a credential."""

from __future__ import annotations

import re

_URL = re.compile(
    r"""\b([a-z][a-z0-9+.-]{0,15}://)(?:[^\s/]*@)?((?:[^\s?'"]|\?{5}-of-)*)(?:\?[^\s'"]*)?""", re.I
)


class Redacted(str):
    """A path that prints without its credentials, and still opens with them."""

    full: str

    @classmethod
    def of(cls, shown: str, full: str) -> Redacted:
        path = cls(shown)
        path.full = full
        return path


def redact(text: str) -> str:
    """For a message that may quote what the user typed."""
    return _URL.sub(r"\1\2", text) if "://" in text else text
