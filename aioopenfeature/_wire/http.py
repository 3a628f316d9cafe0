"""Requests to one server, over pooled connections.

This uses httpx2's transport without its client. The client logs each URL, which may hold a
secret, and spends time on cookies and redirects, neither of which is wanted here.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import anyio

from aioopenfeature._concurrency.fork import abandon
from aioopenfeature._concurrency.loop import running
from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._contracts.checks import check_text
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.text import known_text
from aioopenfeature._wire.http_headers import Headers, RequestHeaders

if TYPE_CHECKING:
    import ssl

    import httpx2

_MAX_CONNECTIONS = 256
#: Just under the five seconds after which uvicorn and Node close an idle connection.
_KEEP_ALIVE_SECONDS = 4.0
#: A body that nobody wants is read within these limits, only to keep its connection.
_DISCARD_BYTES, _DISCARD_SECONDS = 65_536, 0.25
#: The longest pause that a server can ask for.
_MAX_RETRY_AFTER = 300.0


class Reply(NamedTuple):
    """A server's answer. `body` is None if it was not asked for, or was over the limit."""

    status: int
    retry_after: float | None
    body: bytes | None
    #: They are looked up in lower case.
    headers: Mapping[str, str]

    @property
    def etag(self) -> str | None:
        """The ETag, if it can be sent back."""
        etag = self.headers.get("etag")
        return etag if etag and etag.isascii() else None

    @property
    def is_delimited(self) -> bool:
        """Whether the body says where it ends, so that one that is cut off raises."""
        return "content-length" in self.headers or "transfer-encoding" in self.headers


class _Transports(NamedTuple):
    pooled: "httpx2.AsyncHTTPTransport"
    #: Keeps no connection, so each of its requests has a new one.
    fresh: "httpx2.AsyncHTTPTransport"


class HttpClient:
    """Connections to one URL and the paths below it. Redirects are never followed.

    Args:
        url: Its user and password, if any, become a Basic `Authorization` header.
        headers: Sent with every request, or a function that is asked for them each time.
        setting: What the plugin calls the URL, for errors.
        extra: The extra that installs httpx2 for this plugin.
        user: The plugin's name.
    """

    def __init__(
        self, url: str, headers: Headers | None, *, setting: str, extra: str, user: str
    ) -> None:
        with needs_extra(extra, user):
            if find_spec("httpx2") is None:  # The import is slow, so it waits for `open`.
                raise ModuleNotFoundError("No module named 'httpx2'", name="httpx2")
        given = _check_url(setting, url)
        self._setting = setting
        self.headers = RequestHeaders(headers)
        self._login: tuple[bytes, bytes] | None = None
        if given.username or given.password:
            self.headers.reserve(
                "Authorization", "give credentials in the URL or for Authorization, not both"
            )
            user_name, password = given.username or "", given.password or ""
            self._login = unquote_to_bytes(user_name), unquote_to_bytes(password)
        self._url = given._replace(netloc=given.netloc.rpartition("@")[2], fragment="")
        #: The part of the URL that is safe to show.
        self.origin = f"{given.scheme}://{self._url.netloc.lower()}"
        self.path = given.path
        #: The URL without its user and password. Its path and query may still be secret.
        self.url = self._url.geturl()
        self._threads = ThreadPool("http")
        self._transports: _Transports | None = None
        self._owner: tuple[int, object] = (0, None)

    async def open(self) -> None:
        """Make the pool for this loop and process, if there is none. It connects on demand."""
        owner = (os.getpid(), running())
        if self._transports is not None:
            if self._owner == owner:
                return
            if self._owner[0] != owner[0]:
                abandon(self._transports)  # Their sockets are still the parent's.
            self._transports = None
        self._transports = await self._threads.run(self._make_transports)
        self._owner = owner
        # The pool's own queue costs each request time in proportion to its length.
        self._slots = anyio.Semaphore(_MAX_CONNECTIONS, fast_acquire=True)

    async def close(self) -> None:
        if self._transports is not None and self._owner == (os.getpid(), running()):
            transports, self._transports = self._transports, None
            for transport in transports:
                await transport.aclose()

    async def post(
        self,
        body: bytes,
        *,
        path: str = "",
        headers: Sequence[tuple[str, str]] = (),
        read: int = 0,
    ) -> Reply:
        """Send `body`, and read up to `read` bytes of the answer. The caller sets the deadline.

        `path` is already escaped. Raises `ConnectionError` if no answer came.
        """
        url = self._url._replace(path=self.path.rstrip("/") + path) if path else self._url
        headers = [("content-type", "application/json"), *headers]
        return await self._request("POST", url, body, headers, read)

    async def get(self, url: str, *, headers: Sequence[tuple[str, str]], read: int) -> Reply:
        """Ask for the path and query of `url`, always of this client's own server. As `post`."""
        asked = urlsplit(url)
        own = self._url._replace(path=asked.path, query=asked.query)
        return await self._request("GET", own, None, headers, read)

    def is_own_origin(self, url: str) -> bool:
        return _origin(urlsplit(url)) == _origin(self._url)

    async def _request(
        self,
        method: str,
        url: SplitResult,
        body: bytes | None,
        headers: Sequence[tuple[str, str]],
        read: int,
    ) -> Reply:
        import httpx2

        transports = self._transports
        if transports is None:
            raise ConnectionError(f"the connections to {self.origin} are closed")
        headers = await self.headers.get(headers)
        try:
            request = httpx2.Request(method, url.geturl(), headers=headers, content=body)
        except httpx2.InvalidURL:  # Only a redirect can have named it. The message would quote it.
            raise ConnectionError(f"{self.origin} cannot be asked for such a URL") from None
        if self._login is not None:
            request = next(httpx2.BasicAuth(*self._login).auth_flow(request))
        try:
            async with self._slots:
                response = await _send(transports, request)
                try:
                    content = await (_read(response, read) if read else _discard(response))
                finally:
                    await response.aclose()
        except (httpx2.RequestError, OSError) as error:
            raise ConnectionError(f"no answer from {self.origin} ({_why(error)})") from None
        retry_after = _seconds(response.headers.get("retry-after"))
        return Reply(response.status_code, retry_after, content, response.headers)

    def describe(self, status: int) -> str:
        """Say what the server answered, for an error message."""
        text = f"{self.origin} answered HTTP {status}"
        if 300 <= status < 400:
            return f"{text}, a redirect, which is not followed: set {self._setting} to its target"
        if status in (401, 403):
            return f"{text}: check the credentials"
        if status in (404, 405):
            return f"{text}: check {self._setting}"
        return text

    def _make_transports(self) -> _Transports:
        """Do all that blocks: imports, and reading the trusted certificates."""
        from urllib.request import getproxies, proxy_bypass

        import httpx2

        try:
            httpx2.Request("POST", self._url.geturl())
        except (httpx2.InvalidURL, ValueError):
            raise ValueError(f"{self._setting} is not a valid URL") from None
        import_module("encodings.idna")  # The first connection would load it on the loop.
        # httpx2 finds proxies only in its client, so urllib does it here.
        proxies = {} if proxy_bypass(self._url.netloc) else getproxies()
        proxy = proxies.get(self._url.scheme) or proxies.get("all")
        trusted = _trusted()

        def transport(kept_connections: int | None) -> httpx2.AsyncHTTPTransport:
            return httpx2.AsyncHTTPTransport(
                verify=trusted,
                proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
                limits=httpx2.Limits(
                    max_connections=None,
                    max_keepalive_connections=kept_connections,
                    keepalive_expiry=_KEEP_ALIVE_SECONDS,
                ),
            )

        try:
            return _Transports(pooled=transport(None), fresh=transport(0))
        except (httpx2.InvalidURL, ValueError):
            raise ValueError("the environment's proxy setting is not a valid proxy URL") from None


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _trusted() -> "ssl.SSLContext":
    import ssl

    import httpx2

    # Given SSL_CERT_FILE, httpx2 trusts that file alone. OpenSSL keeps the system's directory too,
    # so a program that adds its company's authority can still reach public servers.
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        return ssl.create_default_context()
    return httpx2.create_ssl_context()


async def _send(transports: _Transports, request: "httpx2.Request") -> "httpx2.Response":
    """Send a request, and once more if a reused connection closes before any answer.

    A healthy server may close an idle connection just as a request sets out on it.
    """
    import httpx2

    reused = True

    async def trace(step: str, _: object) -> None:
        nonlocal reused
        reused = reused and ".connect_tcp." not in step

    request.extensions["trace"] = trace
    try:
        return await transports.pooled.handle_async_request(request)
    except (httpx2.NetworkError, httpx2.RemoteProtocolError) as error:
        # httpx2 has one class for a garbled answer and for none.
        closed = isinstance(error, httpx2.NetworkError) or "without sending" in str(error)
        if not (reused and closed):
            raise
    return await transports.fresh.handle_async_request(request)


def _why(error: BaseException) -> str:
    """Give the system's reason. httpx2's can quote the server, which may echo the request."""
    why = type(error).__name__
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        if isinstance(cause, OSError) and cause.strerror:
            return f"{why}: {cause.strerror}"
        cause = cause.__cause__ or cause.__context__
    return why


async def _read(response: "httpx2.Response", limit: int) -> bytes | None:
    content = bytearray()
    with anyio.CancelScope() as scope:
        async for chunk in response.aiter_raw():
            content += chunk
            if len(content) > limit:
                scope.cancel()  # A `break` would leave httpx2's inner generators unfinished.
    return None if scope.cancel_called else bytes(content)


async def _discard(response: "httpx2.Response") -> None:
    # The status has decided the outcome: a slow or broken body must not get a batch sent twice.
    with anyio.move_on_after(_DISCARD_SECONDS), suppress(Exception):
        await _read(response, _DISCARD_BYTES)


def _seconds(retry_after: str | None) -> float | None:
    """Read `Retry-After`: seconds, an HTTP date, or the ISO 8601 time that OFREP allows."""
    if not retry_after:
        return None
    from email.utils import parsedate_to_datetime  # httpx2 has loaded it by now.

    if re.fullmatch(r"\d+(\.\d+)?", retry_after, re.ASCII):
        return min(float(retry_after), _MAX_RETRY_AFTER)
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            due = parse(retry_after)
            wait = due.replace(tzinfo=due.tzinfo or UTC) - datetime.now(UTC)
            return min(max(wait.total_seconds(), 0.0), _MAX_RETRY_AFTER)
    return None


def _check_url(setting: str, url: object) -> SplitResult:
    """Split a URL. The errors never repeat it."""
    text = check_text(setting, known_text(url) or url).strip()
    if not text.isprintable() or " " in text:
        raise ValueError(f"{setting} must not hold spaces or control characters")
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        raise ValueError(
            f"{setting} has an invalid host or port (a password in it must be percent-encoded)"
        ) from None
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"{setting} must start with http:// or https://")
    if not parts.hostname or port == 0:
        raise ValueError(f"{setting} must name a host, and a port above 0 if any")
    return parts
