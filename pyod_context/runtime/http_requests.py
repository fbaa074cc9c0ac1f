"""Decide which HTTP requests the server takes, and read their bodies within limits."""

import asyncio
import gzip
import ipaddress
import json
import zlib
from collections.abc import Callable, Collection
from functools import lru_cache
from io import BytesIO
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

_MAX_BODY_SECONDS = 30
"""The time limit for a request's body. A slow client delays no other, but holds a connection."""


class RefuseWebPages:
    """ASGI middleware that answers 403 to requests which a browser sends for another site's page.

    Without it, any page that the user opens could add events to the history of a local server.
    Such a request has an `Origin` that differs from its `Host`. A page can also make its own
    domain resolve to this machine (DNS rebinding), and its requests then have that domain as their
    `Host`.

    `hosts` are the names by which the server may be reached, besides "localhost" and IP addresses.
    Pages at those names may send requests too. If `hosts` is None, any `Host` is accepted.
    `on_refusal` is called for each refused request.
    """

    def __init__(
        self, app: ASGIApp, hosts: Collection[str] | None, on_refusal: Callable[[], None]
    ) -> None:
        self._app = app
        self._hosts = frozenset(filter(None, map(_host_name, hosts or ())))
        self._checks_host = hosts is not None
        self._on_refusal = on_refusal
        self._objection = lru_cache(64)(self._find_objection)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if objection := self._objection(headers.get(b"host", b""), headers.get(b"origin", b"")):
                self._on_refusal()
                app = error_response(HTTPException(403, objection))
        await app(scope, receive, send)

    def _find_objection(self, raw_host: bytes, raw_origin: bytes) -> str | None:
        """Return why a request with these headers is refused, or None. An absent one is empty."""
        host = raw_host.decode("latin-1").lower()
        origin = raw_origin.decode("latin-1").lower()
        if host and self._checks_host and not self._is_own(_host_name(host)):
            return f"The host {host!r} is not this server's. If it is, start it with --allow-host."
        site = origin.partition("://")[2]
        is_own_page = bool(site) and (site == host or _host_name(site) in self._hosts)
        if origin and not is_own_page:
            return f"Requests from web pages at {origin!r} are refused."
        return None

    def _is_own(self, name: str) -> bool:
        """Return whether a `Host` is allowed. An IP address always is, as it cannot be rebound."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name == "localhost" or name in self._hosts
        return True


def _host_name(authority: str) -> str:
    """Return the host of a text such as "Example.org:80" in lower case, or "" if it is invalid."""
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return a request's body, decompressed if its `Content-Encoding` is gzip.

    Raises `HTTPException` with status 413 if the body has over `max_bytes` before or after that,
    408 if it comes too slowly, 415 if it has another encoding, and 400 if its gzip data is damaged.
    """
    headers = dict(request.scope["headers"])
    encoding = headers.get(b"content-encoding", b"").decode("latin-1").lower()
    is_gzip = encoding in ("gzip", "x-gzip")
    if not is_gzip and encoding not in ("", "identity"):
        message = f"Send the body as it is, or compressed with gzip, but not with {encoding!r}."
        raise HTTPException(415, message, {"Accept-Encoding": "gzip"})
    _check_size(int(headers.get(b"content-length", 0)), max_bytes)
    body = bytearray()
    has_more = True
    try:
        async with asyncio.timeout(_MAX_BODY_SECONDS):
            # `Request.stream` would add the cost of an asynchronous generator to each request.
            while has_more:
                part = await request.receive()
                if part["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += part.get("body", b"")
                has_more = part.get("more_body", False)
                _check_size(len(body), max_bytes)
    except (ClientDisconnect, TimeoutError):
        raise HTTPException(408, "The request was not complete in time.") from None
    return await asyncio.to_thread(_decompress, body, max_bytes) if is_gzip else bytes(body)


def _decompress(body: bytearray, max_bytes: int) -> bytes:
    """Decompress gzip data, and stop as soon as the result has over `max_bytes`."""
    try:
        with gzip.open(BytesIO(body)) as file:
            content = file.read(max_bytes + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise HTTPException(400, f"The body is not valid gzip: {error}") from None
    _check_size(len(content), max_bytes)
    return content


def _check_size(n_bytes: int, max_bytes: int) -> None:
    if n_bytes > max_bytes:
        raise HTTPException(413, f"Send at most {max_bytes:,} bytes in one request.")


def error_response(error: HTTPException) -> Response:
    """Return a refusal as a JSON object, with its message under "error"."""
    content = json.dumps({"error": error.detail})
    return Response(content, error.status_code, error.headers, "application/json")
