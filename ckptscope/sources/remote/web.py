"""One HTTP request, with the proxies, certificates and logins that the environment names."""

from __future__ import annotations

import os
import ssl
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

from ckptscope.errors import AccessError
from ckptscope.sources.remote import failures
from ckptscope.sources.remote.response import Response, on_loop

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
"""Besides SSL_CERT_FILE and SSL_CERT_DIR, which OpenSSL reads."""


def http_get(
    address: str, byte_range: str | None, credentials: dict[str, str], where: str, *, owner: str | None = None
) -> Response:
    """Redirects are followed. Credentials go only to the host of `owner`, by default that of `address`."""
    from aiohttp import ClientTimeout
    from yarl import URL

    files, target = _files(os.getpid()), URL(address, encoded=True)
    headers = {"Accept-Encoding": "identity"} | ({"Range": byte_range} if byte_range else {})
    timeout = ClientTimeout(sock_connect=failures.TIMEOUT_SECONDS, sock_read=failures.TIMEOUT_SECONDS)
    trust = _trust(next(filter(os.environ.get, _CA_VARIABLES), None), where)

    async def prepare(request: Any, send: Any) -> Any:
        # Among the request's own headers, aiohttp would refuse them if ~/.netrc had a login too.
        if request.url.origin() == URL(owner or address).origin():
            request.headers.update(credentials)
        proxy = getproxies().get("all", "")  # aiohttp reads the other variables, but not ALL_PROXY.
        if request.proxy is None and proxy.startswith("http") and not proxy_bypass(request.url.host):
            request.update_proxy(URL(proxy), None, None)
        return await send(request)

    async def request() -> Any:
        session = await files.set_session()
        return await session.get(target, headers=headers, timeout=timeout, middlewares=(prepare,), ssl=trust)

    raw = on_loop(request)
    received = {name.lower(): value for name, value in raw.headers.items()}
    is_folder = bool(raw.history) and raw.url.raw_path == raw.history[0].url.raw_path + "/"
    return Response(where, raw.status, received, raw.content.read, raw.release, is_folder, str(raw.url))


def _trust(variable: str | None, where: str) -> ssl.SSLContext | bool:
    try:
        return True if variable is None else _context(os.environ[variable])
    except OSError:
        hint = "Name a file of PEM certificates, or unset it."
        raise AccessError(f"{variable} names no certificates", where=where, hint=hint) from None


@cache
def _context(path: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    return context


@cache
def _files(process: int) -> Any:
    """A forked child cannot use its parent's connections."""
    from fsspec.implementations.http import HTTPFileSystem

    # When a connection drops, aiohttp discards what it has buffered.
    options = {"trust_env": True, "auto_decompress": False, "read_bufsize": 1 << 14}
    return HTTPFileSystem(client_kwargs=options, skip_instance_cache=True)
