"""The Hugging Face Hub. A model's files all come from one commit, whatever is pushed meanwhile.

`huggingface_hub` gives the endpoint and the token. Its file system is not used: its listings have no timeout.
"""

from __future__ import annotations

import json
import re
from contextlib import closing
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from ckptscope.errors import AccessError, NotFoundError
from ckptscope.sources.remote.failures import NoRepositoryError
from ckptscope.sources.remote.response import Response
from ckptscope.sources.remote.service import Listing, Service
from ckptscope.sources.remote.url import Commit, Url
from ckptscope.sources.remote.web import http_get

_KINDS = ("datasets", "spaces")
_MAX_ANSWER_NBYTES = 64 << 20
_MAX_PAGES = 1000
_MAX_TARGETS = 4096


class Hub(Service):
    extra = "hf"
    credentials_hint = "Check the repository's name. If it is private, set HF_TOKEN."

    def __init__(self) -> None:
        self._targets: dict[Url, str] = {}
        """Where the Hub last redirected for each file. These links expire."""

    def pinned(self, url: Url, commits: list[Commit]) -> Url:
        known = next((each for each in commits if f"{url.key}/".startswith(f"{each.root}/")), None)
        if known is None:
            with self._translate_errors(url):
                commits.append(known := self._commit(url))
        return replace(url, commit=known)

    def _commit(self, url: Url) -> Commit:
        """A repository's name has two parts or, if it is old, one."""
        kind, start = (url.host, len(url.host) + 1) if url.host in _KINDS else ("models", 0)
        rest = url.key[start:]
        roots = (
            re.match(rf"[^/@]+{owned}(@refs/(pr|convert)/[^/]+|@[^/]+)?", rest) for owned in ("/[^/@]+", "")
        )
        error = NotFoundError("names no repository", where=str(url), hint="Write hf://OWNER/NAME/FILE.")
        for root in filter(None, roots):
            name, _, revision = root[0].partition("@")
            try:
                at = f"/revision/{quote(unquote(revision), safe='')}" if revision else ""
                found, _ = self._json(url, f"{_endpoint()}/api/{kind}/{quote(name)}{at}")
            except NoRepositoryError as missing:
                error = missing
                continue
            sha = str(found.get("sha") or unquote(revision) or "main")
            return Commit(url.key[: start + root.end()], kind, quote(name), quote(sha, safe=""))
        raise error

    def _get(self, url: Url, byte_range: str | None) -> Response:
        commit, path = _inside(url)
        if not path:
            raise NotFoundError("is not a file", where=str(url), hint="Name a file or a folder in it.")
        if target := self._targets.get(url):
            response = self._request(url, target, byte_range)
            if response.status in (200, 206):
                return response
            response.close()
        prefix = "" if commit.kind == "models" else f"{commit.kind}/"
        response = self._ask(
            url, f"{_endpoint()}/{prefix}{commit.name}/resolve/{commit.sha}{path}", byte_range
        )
        if len(self._targets) > _MAX_TARGETS:
            self._targets.clear()
        self._targets[url] = response.address
        return response

    def _list(self, url: Url) -> Listing | None:
        (commit, path), listing = _inside(url), Listing()
        address: str | None = f"{_endpoint()}/api/{commit.kind}/{commit.name}/tree/{commit.sha}{path}"
        for _ in range(_MAX_PAGES):
            if address is None:
                return listing or None
            entries, address = self._json(url, address)
            inside = (each for each in entries if f"/{each['path']}" != unquote(path))
            listing |= {each["path"].rpartition("/")[2]: each["type"] == "directory" for each in inside}
        return None

    def _json(self, url: Url, address: str) -> tuple[Any, str | None]:
        """With the address of the next page."""
        with closing(self._ask(url, address, None)) as response:
            following = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("link", ""))
            return json.loads(response.body(_MAX_ANSWER_NBYTES) or b""), following and following[1]

    def _ask(self, url: Url, address: str, byte_range: str | None) -> Response:
        response, where = self._request(url, address, byte_range), str(url)
        code = response.headers.get("x-error-code") if response.status >= 400 else None
        if code == "GatedRepo":
            hint = "Accept its terms on its page, and set HF_TOKEN to a token of that account."
            error: Exception = AccessError("the repository is gated", where=where, hint=hint)
        elif code == "RevisionNotFound":
            hint = "Check the branch, tag or commit after the @."
            error = AccessError("the repository has no such revision", where=where, hint=hint)
        elif code == "RepoNotFound" or (response.status in (401, 404) and url.commit is None):
            error = NoRepositoryError("no such repository", where=where, hint=self.credentials_hint)
        else:
            return self._checked(response)
        response.close()
        raise error

    def _request(self, url: Url, address: str, byte_range: str | None) -> Response:
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers

        if constants.HF_HUB_OFFLINE:
            hint = f"Unset it, or name the model's folder in the cache, {constants.HF_HUB_CACHE}."
            raise AccessError("the Hub is in offline mode: HF_HUB_OFFLINE is set", where=str(url), hint=hint)
        return http_get(address, byte_range, build_hf_headers(), str(url), owner=_endpoint())


def _endpoint() -> str:
    from huggingface_hub import constants

    return str(constants.ENDPOINT).rstrip("/")


def _inside(url: Url) -> tuple[Commit, str]:
    assert url.commit is not None
    return url.commit, quote(url.key.removeprefix(url.commit.root), errors="surrogateescape")
