"""From what a user typed to a location: a path or a URL, either of which may lead into an archive."""

from __future__ import annotations

import os
import re

from ckptscope.errors import UnsupportedError
from ckptscope.sources.base import Location
from ckptscope.sources.local import LocalPath
from ckptscope.sources.redaction import Redacted

_URL = re.compile(r"((?:[a-z][a-z0-9+.-]*::)*[a-z][a-z0-9+.-]+)://(.*)", re.I | re.S)
_SCHEMES = ("https", "http", "s3", "gs", "hf")
_SYNONYMS = {"gcs": "gs", "s3a": "s3"}
_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|gz|tbz2?|bz2|txz|xz)$", re.I)
_ARCHIVE_KINDS = (
    ("tar", 257, b"ustar"),
    ("zip", 0, b"PK\x03\x04"),
    ("gzip", 0, b"\x1f\x8b\x08"),
    ("bzip2", 4, b"1AY&SY"),
    ("xz", 0, b"\xfd7zXZ\x00"),
)


def location_of(typed: str) -> Location:
    """The place that a user named. It need not exist, and is never read as a glob."""
    place = _outside_archives(typed.full if isinstance(typed, Redacted) else typed)
    if isinstance(place, LocalPath) and os.path.isdir(place.parent.path):
        return place
    ancestors = [place]
    while (parent := ancestors[-1].parent) not in ancestors:
        ancestors.append(parent)
    for depth, ancestor in enumerate(ancestors[1:], 1):
        if archive := _archive_at(ancestor):
            for step in reversed(ancestors[1:depth]):
                archive = _archive_at(archive / step.name) or archive / step.name
            return archive / place.name
    return place


def _archive_at(place: Location) -> Location | None:
    """Asking a server about every folder on the way would be slow, so there the name must show it."""
    is_possible = not place.is_remote or _ARCHIVE_NAME.search(place.name)
    return as_archive(place) if is_possible and place.is_file() else None


def is_url(typed: str) -> bool:
    return _URL.fullmatch(typed) is not None


def as_archive(file: Location) -> Location | None:
    """The folder that `file` holds, if it is an archive."""
    source = file.open()
    for kind, offset, magic in _ARCHIVE_KINDS:
        if source.head.startswith(magic, offset):
            from ckptscope.sources.archives.location import ArchivePath

            return ArchivePath.root(file, source, kind)
    source.close()
    return None


def _outside_archives(typed: str) -> Location:
    found = _URL.fullmatch(typed)
    if found is None:
        return LocalPath.from_user(typed)
    scheme = _SYNONYMS.get(found[1].lower(), found[1].lower())
    if scheme == "file":
        from urllib.request import url2pathname

        return LocalPath.from_user(url2pathname(re.sub(r"^localhost(?=/)", "", found[2])))
    if scheme not in _SCHEMES:
        known = ", ".join(f"{each}://" for each in _SCHEMES)
        raise UnsupportedError(f"{scheme}:// addresses cannot be read", hint=f"These can: {known}.")
    from ckptscope.sources.remote.location import RemotePath
    from ckptscope.sources.remote.url import Url

    return RemotePath(Url.parse(scheme, found[2]))
