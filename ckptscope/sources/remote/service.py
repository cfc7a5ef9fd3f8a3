"""What is asked of a service: bytes and listings, with its failures in our own words."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from ckptscope.errors import CkptscopeError, missing_extra
from ckptscope.sources.redaction import redact
from ckptscope.sources.remote import failures
from ckptscope.sources.remote.response import Response
from ckptscope.sources.remote.url import Commit, Url

Listing = dict[str, bool]
"""For each name in a folder, whether it is a folder too."""

NO_SUCH_RANGE = 416


class Service(ABC):
    extra: ClassVar[str]
    credentials_hint: ClassVar[str]

    def get(self, url: Url, wanted: range | None) -> Response:
        """The answer to one request for a range or for the whole file, which the caller closes."""
        with self._translate_errors(url):
            return self._checked(
                self._get(url, f"bytes={wanted.start}-{wanted.stop - 1}" if wanted else None)
            )

    def pinned(self, url: Url, commits: list[Commit]) -> Url:
        """The address at the commit that its siblings are read from. A new one is added to `commits`."""
        return url

    def _checked(self, response: Response) -> Response:
        if response.status not in (200, 206, NO_SUCH_RANGE):
            response.close()
            raise failures.status_error(
                response.status, response.where, self.credentials_hint, response.headers
            )
        return response

    def list(self, url: Url) -> Listing | None:
        with self._translate_errors(url):
            return self._list(url)

    @abstractmethod
    def _get(self, url: Url, byte_range: str | None) -> Response: ...

    @abstractmethod
    def _list(self, url: Url) -> Listing | None: ...

    @contextmanager
    def _translate_errors(self, url: Url) -> Iterator[None]:
        try:
            yield
        except CkptscopeError:
            raise
        except ImportError:
            raise missing_extra(f"reading {url.scheme}://", self.extra, where=str(url)) from None
        except Exception as error:  # noqa: BLE001  The libraries share no base class.
            if status := failures.http_status_of(error):
                found = failures.status_error(
                    status, str(url), self.credentials_hint, failures.headers_of(error)
                )
            else:
                message = f"cannot be read: {redact(str(error)) or type(error).__name__}"
                found = failures.connection_error(error, str(url)) or failures.RefusedError(
                    message, where=str(url), hint=self.credentials_hint
                )
            raise found from None
