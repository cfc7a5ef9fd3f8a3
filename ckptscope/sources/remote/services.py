"""How each service is asked for bytes and for listings. Each library finds its own credentials."""

from __future__ import annotations

import html
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, ClassVar
from urllib.parse import unquote

from ckptscope.errors import CkptscopeError, NotFoundError, missing_extra
from ckptscope.sources.redaction import redact
from ckptscope.sources.remote import failures
from ckptscope.sources.remote.failures import Result
from ckptscope.sources.remote.response import Response, on_loop
from ckptscope.sources.remote.url import Url

Listing = dict[str, bool]
"""For each name in a folder, whether it is a folder too."""

_NO_SUCH_RANGE = 416
_MAX_PAGE_NBYTES = 16 << 20
_INDEX_TITLE = re.compile(r"<(?:title|h1)>\s*(?:Index of|Directory listing for) ", re.I)
_ENTRY_LINK = re.compile(r"""<a\s[^<>]{0,200}?href="(?:\./)?([^"/?#:]{1,1000})(/?)\"""", re.I)


class Service(ABC):
    extra: ClassVar[str]
    credentials_hint: ClassVar[str]

    def get(self, url: Url, wanted: range | None) -> Response:
        """The answer to one request for a range or for the whole file, which the caller closes."""
        with self._translate_errors(url):
            response = self._get(url, f"bytes={wanted.start}-{wanted.stop - 1}" if wanted else None)
        if response.status not in (200, 206, _NO_SUCH_RANGE):
            response.close()
            raise failures.status_error(response.status, str(url), self.credentials_hint)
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
                found = failures.status_error(status, str(url), self.credentials_hint)
            else:
                message = f"cannot be read: {redact(str(error)) or type(error).__name__}"
                found = failures.connection_error(error, str(url)) or failures.RefusedError(
                    message, where=str(url), hint=self.credentials_hint
                )
            raise found from None


class _Web(Service):
    extra = "http"
    credentials_hint = "Check the password (in the URL or ~/.netrc), or whether a signed link has expired."

    def _get(self, url: Url, byte_range: str | None) -> Response:
        return _http_get(url.with_credentials(), byte_range, {}, str(url))

    def _list(self, url: Url) -> Listing | None:
        """Only a server's own index of a folder is trusted to name every file."""
        page = b""
        with closing(_http_get(url.with_credentials("/"), None, {}, str(url))) as response:
            if response.status != 200 or "html" not in response.headers.get("content-type", ""):
                return None
            for chunk in response.chunks():
                if len(page := page + chunk) > _MAX_PAGE_NBYTES:
                    return None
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
        return _s3(self._is_anonymous)

    def _get(self, url: Url, byte_range: str | None) -> Response:
        request = {"Bucket": url.host, "Key": "/".join(url.parts)} | (
            {"Range": byte_range} if byte_range else {}
        )
        try:
            answer = self._signed_if_possible(lambda: self._files().call_s3("get_object", **request))
        except OSError as error:
            if failures.http_status_of(error) != _NO_SUCH_RANGE:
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
        return _gcs()

    def _get(self, url: Url, byte_range: str | None) -> Response:
        headers: dict[str, str] = {}
        self._files().credentials.apply(headers)
        return _http_get(self._files().url(url.key), byte_range, headers, str(url))


class _HuggingFace(_ObjectStore):
    extra = "hf"
    credentials_hint = "Check the repository's name. If it is private or gated, set HF_TOKEN."

    def _files(self) -> Any:
        from huggingface_hub import HfFileSystem

        return HfFileSystem()

    def _get(self, url: Url, byte_range: str | None) -> Response:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers

        found = self._files().resolve_path(url.key)
        if not found.path_in_repo:
            raise FileNotFoundError
        address = hf_hub_url(
            found.repo_id, found.path_in_repo, repo_type=found.repo_type, revision=found.revision
        )
        return _http_get(address, byte_range, build_hf_headers(), str(url))


_WEB = _Web()
SERVICES: dict[str, Service] = {
    "http": _WEB,
    "https": _WEB,
    "s3": _S3(),
    "gs": _Google(),
    "hf": _HuggingFace(),
}


@cache
def _s3(is_anonymous: bool) -> Any:
    from s3fs import S3FileSystem

    files = S3FileSystem(**({"anon": True} if is_anonymous else {}), skip_instance_cache=True)
    files.connect_timeout = files.read_timeout = failures.TIMEOUT_SECONDS
    files.retries = 1  # Retrying is ours; three layers of it would multiply.
    files.config_kwargs = {"retries": {"max_attempts": 1}, **files.config_kwargs}
    return files


@cache
def _gcs() -> Any:
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It would probe the network to learn where it runs.
    from gcsfs.core import GCSFileSystem

    logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # It logs tracebacks of what it raises.
    files = GCSFileSystem(requests_timeout=failures.TIMEOUT_SECONDS)
    files.retries = 1
    return files


@cache
def _http() -> Any:
    from fsspec.implementations.http import HTTPFileSystem

    return HTTPFileSystem(client_kwargs={"trust_env": True, "auto_decompress": False})


def _http_get(address: str, byte_range: str | None, credentials: dict[str, str], where: str) -> Response:
    """Redirects are followed, and credentials stay behind if they lead to another host."""
    from aiohttp import ClientTimeout
    from yarl import URL

    files, target = _http(), URL(address, encoded=True)
    headers = {"Accept-Encoding": "identity"} | ({"Range": byte_range} if byte_range else {})
    timeout = ClientTimeout(sock_connect=failures.TIMEOUT_SECONDS, sock_read=failures.TIMEOUT_SECONDS)

    async def authorize(request: Any, send: Any) -> Any:
        """Among the request's own headers, aiohttp would refuse them if ~/.netrc had a login too."""
        if request.url.origin() == target.origin():
            request.headers.update(credentials)
        return await send(request)

    async def request() -> Any:
        session = await files.set_session()
        return await session.get(target, headers=headers, timeout=timeout, middlewares=(authorize,))

    raw = on_loop(request)
    received = {name.lower(): value for name, value in raw.headers.items()}
    is_folder = bool(raw.history) and raw.url.raw_path == raw.history[0].url.raw_path + "/"
    return Response(where, raw.status, received, raw.content.read, raw.release, is_folder)
