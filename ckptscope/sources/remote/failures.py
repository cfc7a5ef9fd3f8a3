"""Network failures in our own words: the libraries' messages quote URLs, credentials and all."""

from __future__ import annotations

import os
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import TypeVar

from ckptscope.errors import AccessError, CkptscopeError, NotFoundError

TIMEOUT_SECONDS = 20.0
"""To connect, and between two pieces of an answer."""
RETRY_PAUSES_SECONDS = (0.25, 1.0)
_MAX_WAIT_SECONDS = 60

_TRUST = "SSL_CERT_FILE or REQUESTS_CA_BUNDLE names the authorities to trust."

Result = TypeVar("Result")


class RefusedError(AccessError):
    """The server would not give this file. Many say the same of a file that is not there."""


class NoRepositoryError(NotFoundError):
    """It is not there, or not for this token."""


class TransientError(AccessError):
    """A failure that may not happen again."""

    wait = 0.0
    """The seconds that the server asked for."""


def with_retries(attempt: Callable[[], Result]) -> Result:
    for pause in RETRY_PAUSES_SECONDS:
        try:
            return attempt()
        except TransientError as error:
            if error.wait > _MAX_WAIT_SECONDS:
                hint = f"It asks to wait {error.wait:,.0f} seconds. Try again then."
                raise AccessError(error.message, where=error.where, hint=hint) from None
            time.sleep(max(pause, error.wait))
    try:
        return attempt()
    except TransientError as error:
        message = f"{error.message} ({len(RETRY_PAUSES_SECONDS) + 1} tries)"
        raise AccessError(message, where=error.where, hint=error.hint) from None


def status_error(
    status: int, where: str, credentials_hint: str, headers: Mapping[str, str]
) -> CkptscopeError:
    answer = f"the server answered {status} {responses.get(status, '')}".rstrip()
    if status in (404, 410):
        return NotFoundError(f"no such file: {answer}", where=where, hint="Check the address.")
    if status in (408, 429) or status >= 500:
        error = TransientError(answer, where=where, hint="Try again later.")
        error.wait = _seconds_until(headers.get("retry-after", "").strip())
        return error
    if status == 407:
        hint = "Put the login in the proxy's address, as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT."
        return AccessError("the proxy asks for a login: it answered 407", where=where, hint=hint)
    if status in (401, 403):
        return RefusedError(f"access is denied: {answer}", where=where, hint=credentials_hint)
    return RefusedError(answer, where=where, hint=f"Check the address. {credentials_hint}")


def _seconds_until(stated: str) -> float:
    """`Retry-After` is a number of seconds or a date."""
    with suppress(ValueError, OverflowError):
        return int(stated) if stated.isdecimal() else parsedate_to_datetime(stated).timestamp() - time.time()
    return 0.0


def connection_dropped(where: str) -> TransientError:
    message = "the connection dropped before the answer was complete"
    return TransientError(message, where=where, hint="Check the network, and try again.")


def connection_error(error: BaseException, where: str) -> CkptscopeError | None:
    """The error for a failure of the network, if that is among the causes of `error`."""
    import aiohttp

    hint = "Check the address and the network."
    causes = _causes(error)
    if any(isinstance(each, TimeoutError) for each in causes):
        return TransientError("timed out waiting for the server", where=where, hint=hint)
    if any(isinstance(each, aiohttp.ClientProxyConnectionError) for each in causes):
        hint = "Check HTTP_PROXY, HTTPS_PROXY and ALL_PROXY, or name the server in NO_PROXY."
        return TransientError("cannot connect to the proxy", where=where, hint=hint)
    for cause in reversed(causes):
        if isinstance(cause, ssl.SSLError):
            reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", "handshake")
            return AccessError(f"TLS failed: {reason}", where=where, hint=_TRUST)
        if isinstance(cause, socket.gaierror):
            return TransientError("the server's name cannot be found", where=where, hint=hint)
        if isinstance(cause, aiohttp.TooManyRedirects | aiohttp.RedirectClientError):
            return AccessError("the server's redirects lead nowhere", where=where, hint="Check the address.")
        if isinstance(cause, aiohttp.InvalidURL):
            return AccessError("is not a valid address", where=where, hint=hint)
        if isinstance(cause, ConnectionRefusedError | aiohttp.ClientConnectorError):
            reason = os.strerror(cause.errno) if cause.errno else "no answer"
            return TransientError(f"cannot connect: {reason}", where=where, hint=hint)
    if any(isinstance(each, ConnectionError | aiohttp.ClientError) for each in causes):
        return connection_dropped(where)
    return None


def http_status_of(error: BaseException) -> int | None:
    """The HTTP status that a service's library turned into `error`."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", vars(cause).get("code"))
            status = 407 if vars(cause).get("status") == 407 else status  # A proxy refused a tunnel.
        if isinstance(status, int):
            return status
    return 404 if isinstance(error, FileNotFoundError) else None


def headers_of(error: BaseException) -> Mapping[str, str]:
    """Those of the answer that botocore turned into `error`."""
    answers = (getattr(cause, "response", None) for cause in _causes(error))
    found = (
        each.get("ResponseMetadata", {}).get("HTTPHeaders") for each in answers if isinstance(each, dict)
    )
    return next(filter(None, found), {})


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and error not in causes and not isinstance(error, CkptscopeError):
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes
