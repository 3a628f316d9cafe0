"""The flags of a GO Feature Flag relay proxy, kept up to date by polling."""

from math import inf
from time import monotonic
from typing import Any

import anyio
import msgspec

from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature._wire.http import HttpClient, Reply
from aioopenfeature.providers._engine.flag_set import FlagSet
from aioopenfeature.providers._engine.goff.compiler import compile_goff
from aioopenfeature.providers._ofrep.health import BAD_CREDENTIALS

_PATH = "/v1/flag/configuration"
_MAX_BYTES = 64 * 2**20
#: GO Feature Flag asks this of its providers.
_FAILURES_BEFORE_STALE = 3
#: How long a start that already has flags waits for newer ones.
_RESTART_SECONDS = 1.0

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode


class RelayFlags:
    """Holds the last good flags. They outlive an outage, a loop's end and a fork."""

    def __init__(
        self, provider: Provider, http: HttpClient, timeout: float, interval: float
    ) -> None:
        self._provider = provider
        self._http = http
        self._timeout = timeout
        self._interval = interval
        self._thread = ThreadPool("relay-flags")
        self._warnings = Throttle()
        #: None until the first answer. It is replaced whole, so any thread may read it.
        self.current: FlagSet | None = None
        self.keys: frozenset[str] = frozenset()
        self._etag: str | None = None
        self._failures = 0
        self._last_failure = ""
        self._next_poll = self._next_wait = -inf

    async def open(self) -> None:
        """Get flags to serve. With none yet, this raises as `_fetch` does."""
        await self._http.open()
        if self.current is None:
            try:
                await self._fetch()
            except BaseException:
                await self._http.close()
                raise
        elif monotonic() >= max(self._next_poll, self._next_wait):
            # A loop that serves one job may end before `poll` gets an answer.
            self._next_wait = monotonic() + self._interval
            with anyio.move_on_after(_RESTART_SECONDS):
                await self._refresh()

    async def close(self) -> None:
        await self._http.close()

    async def poll(self) -> None:
        stale = False  # Each start makes the status READY.
        while True:
            if stale != (self._failures >= _FAILURES_BEFORE_STALE):
                stale = not stale
                if stale:
                    self._provider.emit(ProviderEvent.PROVIDER_STALE, message=self._last_failure)
                else:
                    logger.info("%s answers again", self._http.origin)
                    self._provider.emit(ProviderEvent.PROVIDER_READY)
            await anyio.sleep(max(0, self._next_poll - monotonic()))
            await self._refresh()

    async def _refresh(self) -> None:
        try:
            await self._fetch()
        except OSError as error:
            self._failures, self._last_failure = self._failures + 1, str(error)
            self._warnings.warn("poll", "The last good flags stay in use: %s", error)
        else:
            self._failures = 0

    async def _fetch(self) -> None:
        """Raises `PermissionError` if the credentials are refused, or else `ConnectionError`."""
        reply = await self._ask()
        summary = self._http.describe(reply.status)
        if reply.status in BAD_CREDENTIALS:
            raise PermissionError(summary)
        if reply.status == 304 and self._etag:
            return
        if reply.status != 200:
            raise ConnectionError(summary)
        if reply.body is None:
            raise ConnectionError(f"{summary} with a body of over {_MAX_BYTES // 2**20} MB")
        try:
            flags, keys, changed = await self._thread.run(_compile, reply.body, self.current)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise ConnectionError(f"{summary} with a body that is no flag configuration") from None
        self.current, self.keys = flags, keys
        self._etag = reply.etag if reply.etag and reply.etag.isascii() else None
        if changed:
            self._provider.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)

    async def _ask(self) -> Reply:
        headers = [("If-None-Match", self._etag)] if self._etag else []
        try:
            with anyio.fail_after(self._timeout):
                reply = await self._http.post(
                    b'{"flags":[]}', path=_PATH, headers=headers, read=_MAX_BYTES
                )
        except (ConnectionError, TimeoutError) as error:
            self._next_poll = monotonic() + self._interval
            late = f"no answer from {self._http.origin} within {self._timeout:g} s"
            raise ConnectionError(str(error) or late) from None
        self._next_poll = monotonic() + max(self._interval, reply.retry_after or 0)
        return reply


def _compile(body: bytes, previous: FlagSet | None) -> tuple[FlagSet, frozenset[str], list[str]]:
    """Give the flags, their keys, and the keys of those that changed."""
    top = _decode_fields(body.removeprefix(b"\xef\xbb\xbf"))
    # The relay leaves out what is empty, but another server's JSON must not pass for no flags.
    if top is None or (top and top.keys().isdisjoint(("flags", "evaluationContextEnrichment"))):
        raise ValueError("not a flag configuration")
    # Each flag stays packed until it is compiled, so that no one step holds up the loop.
    each = _decode_fields(top.pop("flags", b"null")) or {}
    configuration: dict[str, Any] = {name: msgspec.json.decode(raw) for name, raw in top.items()}
    configuration["flags"] = each
    flags = compile_goff(configuration, previous=previous)
    return flags, frozenset(each), flags.changes_from(previous) if previous else []
