"""How each service is asked for bytes and for listings. Each library finds its own credentials.

s3fs's and gcsfs's `cat_file` would join ranges of two versions of a file that is replaced, and start a
dropped range again. So reads go through their lower calls, which show the version and the bytes received.
"""

from __future__ import annotations

import html
import logging
import os
import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import closing
from functools import cache
from typing import Any
from urllib.parse import unquote

from ckptscope.errors import NotFoundError
from ckptscope.sources.remote import failures
from ckptscope.sources.remote.failures import Result
from ckptscope.sources.remote.hub import Hub
from ckptscope.sources.remote.response import Response
from ckptscope.sources.remote.service import NO_SUCH_RANGE, Listing, Service
from ckptscope.sources.remote.url import Url
from ckptscope.sources.remote.web import http_get

_MAX_PAGE_NBYTES = 16 << 20
_INDEX_TITLE = re.compile(r"<(?:title|h1)>\s*(?:Index of|Directory listing for) ", re.I)
_ENTRY_LINK = re.compile(r"""<a\s[^<>]{0,200}?href="(?:\./)?([^"/?#:]{1,1000})(/?)\"""", re.I)


class _Web(Service):
    extra = "http"
    credentials_hint = "Check the password (in the URL or ~/.netrc), or whether a signed link has expired."

    def _get(self, url: Url, byte_range: str | None) -> Response:
        return http_get(url.with_credentials(), byte_range, {}, str(url))

    def _list(self, url: Url) -> Listing | None:
        """Only a server's own index of a folder is trusted to name every file."""
        with closing(http_get(url.with_credentials("/"), None, {}, str(url))) as response:
            if response.status != 200 or "html" not in response.headers.get("content-type", ""):
                return None
            page = response.body(_MAX_PAGE_NBYTES) or b""
        text = page.decode(errors="replace")
        if not _INDEX_TITLE.search(text):
            return None
        links = {unquote(html.unescape(name)): bool(slash) for name, slash in _ENTRY_LINK.findall(text)}
        return links or None


class _ObjectStore(Service):
    """A service that fsspec can list."""

    def get(self, url: Url, wanted: range | None) -> Response:
        if not url.parts:
            raise NotFoundError("is not a file", where=str(url), hint="Name a file or a folder in it.")
        return super().get(url, wanted)

    @abstractmethod
    def _files(self) -> Any:
        """Its fsspec file system."""

    def _list(self, url: Url) -> Listing | None:
        files = self._files()
        entries = files.ls(url.key, detail=True, refresh=True)
        # A file lists as itself, and so does the empty object with which consoles mark a folder.
        inside = [entry for entry in entries if entry["name"].rstrip("/") != url.key]
        return {e["name"].rstrip("/").rpartition("/")[2]: e["type"] == "directory" for e in inside} or None


class _S3(_ObjectStore):
    extra = "s3"
    credentials_hint = "Check your AWS credentials: AWS_PROFILE, AWS_ACCESS_KEY_ID or ~/.aws."
    _is_anonymous = False

    def _files(self) -> Any:
        return _s3(self._is_anonymous, os.getpid())

    def _get(self, url: Url, byte_range: str | None) -> Response:
        request = {"Bucket": url.host, "Key": "/".join(url.parts)} | (
            {"Range": byte_range} if byte_range else {}
        )
        try:
            answer = self._signed_if_possible(lambda: self._files().call_s3("get_object", **request))
        except OSError as error:
            if failures.http_status_of(error) != NO_SUCH_RANGE:
                raise
            return self._get(url, None)
        head, body = answer["ResponseMetadata"], answer["Body"]
        return Response(str(url), head["HTTPStatusCode"], head["HTTPHeaders"], body.read, body.close)

    def _list(self, url: Url) -> Listing | None:
        return self._signed_if_possible(lambda: _ObjectStore._list(self, url))

    def _signed_if_possible(self, request: Callable[[], Result]) -> Result:
        """With no credentials at all, a public bucket still opens."""
        from botocore.exceptions import NoCredentialsError

        try:
            return request()
        except NoCredentialsError:
            self._is_anonymous = True
            return request()


class _Google(_ObjectStore):
    extra = "gcs"
    credentials_hint = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."

    def _files(self) -> Any:
        return _gcs(os.getpid())

    def _get(self, url: Url, byte_range: str | None) -> Response:
        headers: dict[str, str] = {}
        self._files().credentials.apply(headers)
        return http_get(self._files().url(url.key), byte_range, headers, str(url))


_WEB = _Web()
SERVICES: dict[str, Service] = {
    "http": _WEB,
    "https": _WEB,
    "s3": _S3(),
    "gs": _Google(),
    "hf": Hub(),
}


@cache
def _s3(is_anonymous: bool, process: int) -> Any:
    from s3fs import S3FileSystem

    files = S3FileSystem(**({"anon": True} if is_anonymous else {}), skip_instance_cache=True)
    files.connect_timeout = files.read_timeout = failures.TIMEOUT_SECONDS
    files.retries = 1  # Retrying is ours; three layers of it would multiply.
    files.config_kwargs = {"retries": {"max_attempts": 1}, **files.config_kwargs}
    return files


@cache
def _gcs(process: int) -> Any:
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It would probe the network to learn where it runs.
    from gcsfs.core import GCSFileSystem

    logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # It logs tracebacks of what it raises.
    files = GCSFileSystem(requests_timeout=failures.TIMEOUT_SECONDS, skip_instance_cache=True)
    files.retries = 1
    return files
