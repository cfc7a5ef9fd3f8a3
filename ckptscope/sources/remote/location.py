"""A file or folder behind a URL."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ckptscope.errors import CkptscopeError, NotFoundError
from ckptscope.sources.base import Location
from ckptscope.sources.remote.failures import NoRepositoryError, RefusedError, with_retries
from ckptscope.sources.remote.file import RemoteSource, open_remote
from ckptscope.sources.remote.service import Listing
from ckptscope.sources.remote.services import SERVICES
from ckptscope.sources.remote.url import Commit, Url

_FRESH_SECONDS = 10.0


class _LookupCache:
    """What the server said lately. Finding a model asks the same few questions many times."""

    def __init__(self) -> None:
        self.files: dict[Url, RemoteSource | CkptscopeError] = {}
        self.listings: dict[Url, Listing | None] = {}
        self.commits: list[Commit] = []
        """These never go stale."""
        self.touch()

    def touch(self) -> None:
        """Time counts from the latest answer, which may have been a whole download."""
        self._since = time.monotonic()

    def fresh(self) -> _LookupCache:
        if time.monotonic() - self._since > _FRESH_SECONDS:
            self.files, self.listings = {}, {}
            self.touch()
        return self


@dataclass(frozen=True)
class RemotePath(Location):
    url: Url
    _cache: _LookupCache = field(default_factory=_LookupCache, compare=False, repr=False)
    is_remote = True

    def __str__(self) -> str:
        return str(self.url)

    def __reduce__(self) -> tuple[type[RemotePath], tuple[Url]]:
        return RemotePath, (self.url,)

    @property
    def name(self) -> str:
        return self.url.name

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.url.parent, self._cache)

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(self.url / name, self._cache)

    def is_file(self) -> bool:
        if self._is_listed_as_folder() is False:
            return True
        return not self._is_listed_as_folder() and isinstance(self._probe(), RemoteSource)

    def is_dir(self) -> bool:
        is_folder = self._is_listed_as_folder()
        return self.children() is not None if is_folder is None else is_folder

    def _is_listed_as_folder(self) -> bool | None:
        listing = self._cache.fresh().listings.get(self.url.parent) if self.url.parts else None
        return (listing or {}).get(self.name)

    def children(self) -> list[Location] | None:
        listings = self._cache.fresh().listings
        if self.url not in listings:
            try:
                listings[self.url] = with_retries(lambda: SERVICES[self.url.scheme].list(self._pinned()))
            except NoRepositoryError:
                raise
            except (NotFoundError, RefusedError):
                listings[self.url] = None
        listing = listings[self.url]
        if listing is None:
            return None
        return [self / name for name in sorted(listing) if name not in ("", ".", "..") and "/" not in name]

    def _pinned(self) -> Url:
        return SERVICES[self.url.scheme].pinned(self.url, self._cache.commits)

    def open(self) -> RemoteSource:
        found = self._probe()
        if isinstance(found, CkptscopeError):
            raise found
        return found

    def _probe(self) -> RemoteSource | CkptscopeError:
        """A failure of the network is raised: it must not pass for a file's absence."""
        files = self._cache.fresh().files
        if self.url not in files:
            try:
                files[self.url] = open_remote(with_retries(self._pinned))
            except (NotFoundError, RefusedError) as error:
                files[self.url] = error
            self._cache.touch()
        return files[self.url]
