"""The flags of a GO Feature Flag relay proxy, as its configuration endpoint gives them."""

from typing import Any

import anyio
import msgspec

from aioopenfeature._wire.http import HttpClient, Reply
from aioopenfeature.providers._engine.fields import Checker
from aioopenfeature.providers._engine.flag_set import FlagSet
from aioopenfeature.providers._engine.goff.compiler import GoffDefinitions
from aioopenfeature.providers._ofrep.health import BAD_CREDENTIALS
from aioopenfeature.providers._polling.live_flags import NoFlagsError
from aioopenfeature.providers._polling.source import Source

_PATH = "/v1/flag/configuration"
_MAX_BYTES = 64 * 2**20

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode


class Relay(Source):
    """Raises `PermissionError` if the credentials are refused, or else `ConnectionError`."""

    def __init__(self, http: HttpClient, timeout: float) -> None:
        self._http = http
        self._timeout = timeout
        self.name = http.origin
        # The relay chooses the set of flags by the key that it is given.
        keys = [*http.headers.fixed("authorization"), *http.headers.fixed("x-api-key")]
        self.identity = " ".join([http.url, *keys])
        self._content = b""
        self._etag: str | None = None

    async def fetch(self) -> bytes:
        reply = await self._ask()
        summary = self._http.describe(reply.status)
        if reply.status in BAD_CREDENTIALS:
            raise PermissionError(summary)
        if reply.status == 304 and self._etag:
            return self._content
        if reply.status != 200:
            raise ConnectionError(summary)
        if reply.body is None:
            raise ConnectionError(f"{summary} with a body of over {_MAX_BYTES // 2**20} MB")
        self._content, self._etag = reply.body, reply.etag
        return reply.body

    async def close(self) -> None:
        await self._http.close()

    def build(self, content: bytes, previous: FlagSet | None) -> FlagSet:
        try:
            definitions = GoffDefinitions(_configuration(content), Checker(strict=False))
            flags = FlagSet(definitions, previous)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise ConnectionError(f"{self.name} gave no valid flag configuration") from None
        if not definitions.flags:
            # A relay also answers so when it has started while its own source of flags is down.
            raise NoFlagsError(f"{self.name} answered with no flags", flags)
        return flags

    async def _ask(self) -> Reply:
        headers = [("If-None-Match", self._etag)] if self._etag else []
        self.retry_after = 0
        await self._http.open()
        with anyio.move_on_after(self._timeout):
            reply = await self._http.post(
                b'{"flags":[]}', path=_PATH, headers=headers, read=_MAX_BYTES
            )
            self.retry_after = reply.retry_after or 0
            return reply
        raise ConnectionError(f"no answer from {self.name} within {self._timeout:g} s")


def _configuration(content: bytes) -> dict[str, Any]:
    top = _decode_fields(content.removeprefix(b"\xef\xbb\xbf"))
    # The relay leaves out what is empty, but another server's JSON must not pass for no flags.
    if top is None or (top and top.keys().isdisjoint(("flags", "evaluationContextEnrichment"))):
        raise ValueError("not a flag configuration")
    # Each flag stays packed until it is compiled, so that no one step holds up the loop.
    return {**top, "flags": _decode_fields(top.get("flags", b"null")) or {}}
