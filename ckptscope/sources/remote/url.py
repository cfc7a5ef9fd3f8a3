"""The parts of a URL."""

from __future__ import annotations

import string
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from ckptscope.errors import UsageError
from ckptscope.sources.redaction import Redacted

_WEB_SCHEMES = ("http", "https")
_UNQUOTED = "".join(set(string.punctuation) - set('"<>\\^`{|}'))
"""What the user typed is sent as it is, since a signature covers the exact spelling."""


class Commit(NamedTuple):
    """One state of a repository."""

    root: str
    """The start of the key that names it, as the user wrote it."""
    kind: str
    name: str
    sha: str


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    """With any port; or the bucket."""
    parts: tuple[str, ...]
    """Percent-encoded on the web, and literal in a store."""
    login: str = field(default="", repr=False)
    """`user:password@`."""
    query: str = field(default="", repr=False)
    """With its `?`. Siblings get it too, since one signature may cover a folder."""
    commit: Commit | None = None

    @classmethod
    def parse(cls, scheme: str, rest: str) -> Url:
        """`rest` follows the `://`."""
        if scheme not in _WEB_SCHEMES:
            host, *parts = rest.rstrip("/").split("/")
            if not host or ("@" in host and scheme != "hf") or ":" in host:
                hint = f"Write {scheme}://NAME/PATH; credentials come from the service's own settings."
                raise UsageError(f"that {scheme}:// address is not valid", hint=hint)
            return cls(scheme, host, tuple(parts))
        try:
            # A shard pattern's question marks begin no query.
            split = urlsplit(f"{scheme}://{rest}".replace("-?????-of-", f"-{'%3F' * 5}-of-"))
            is_valid = bool(split.hostname) and split.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            hint = "Check its host and port. In a password, percent-encode any / ? or #."
            raise UsageError(f"that {scheme}:// address is not valid", hint=hint)
        login, at, host = split.netloc.rpartition("@")
        parts = quote(split.path.rstrip("/"), _UNQUOTED, errors="surrogateescape").split("/")[1:]
        query = split.query and f"?{quote(split.query, _UNQUOTED, errors='surrogateescape')}"
        return cls(scheme, host, tuple(parts), login + at, query)

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB_SCHEMES

    @property
    def name(self) -> str:
        if not self.parts:
            return self.host
        return unquote(self.parts[-1]) if self.is_web else self.parts[-1]

    @property
    def parent(self) -> Url:
        return replace(self, parts=self.parts[:-1])

    def __truediv__(self, name: str) -> Url:
        part = quote(name, "/@:+=,()", errors="surrogateescape") if self.is_web else name
        return replace(self, parts=(*self.parts, *part.split("/")))

    @property
    def key(self) -> str:
        """The path as fsspec's file systems take it."""
        return "/".join((self.host, *self.parts))

    def with_credentials(self, ending: str = "") -> str:
        return f"{self.scheme}://{self.login}{self.key}{ending}{self.query}"

    def __str__(self) -> str:
        shown = f"{self.scheme}://{self.key}"
        return Redacted.of(shown, self.with_credentials()) if self.login or self.query else shown
