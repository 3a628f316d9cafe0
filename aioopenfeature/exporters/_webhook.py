"""Batches posted to a URL, as GO Feature Flag's webhook exporter posts them."""

import hmac
import socket
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._concurrency.durations import WORKER_TURN
from aioopenfeature._concurrency.signal import Turn
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept, Exporter
from aioopenfeature._model.events import Event
from aioopenfeature._model.snapshot import freeze_mapping
from aioopenfeature._wire.encoding import encode, encode_in_steps
from aioopenfeature._wire.http import HttpClient
from aioopenfeature._wire.http_headers import Headers
from aioopenfeature.errors import BatchRejectedError, BatchTooLargeError, RetryableError

_SIGNATURE = "X-Hub-Signature-256"
#: Answers about what a batch holds. An operator can mend the others, so they are outages.
_BAD_CONTENT = (400, 409, 422)


class ServerError(Exception):
    """HTTP 500, which may be an outage or one event's doing. The lane finds out which."""


class WebhookExporter(Exporter):
    """Posts `{"meta": {...}, "events": [...]}` for each batch. Needs the extra `webhook`.

    Args:
        url: Where to post. Redirects are not followed.
        secret: The key of the HMAC-SHA256 of the body, sent as `X-Hub-Signature-256`.
        headers: A value, or a list of them, for each name; or a `def` or `async def` that returns
            them, which is asked for each request.
        meta: Sent with every batch. It has this machine's `hostname` unless you set one.
    """

    def __init__(
        self,
        url: str,
        secret: str | bytes | None = None,
        headers: Headers | None = None,
        meta: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        super().__init__(name=name, kinds=kinds, delivery=delivery, accept=accept)
        self._http = HttpClient(
            url, headers, setting="url", extra="webhook", user="WebhookExporter"
        )
        self._secret = _check_secret(secret)
        if self._secret:
            conflict = f"headers must not set {_SIGNATURE}, which comes from the secret"
            self._http.headers.reserve(_SIGNATURE, conflict)
        meta = {"hostname": socket.gethostname(), **check_meta(meta)}
        self._opening = b'{"meta":%b,"events":[' % encode(meta)

    def _destination(self) -> str:
        return self._http.origin + (self._http.path or "/")

    async def open(self) -> None:
        self._encoding = anyio.Lock()
        await self._http.open()

    async def close(self) -> None:
        await self._http.close()

    async def export(self, events: Sequence[Event]) -> None:
        async with self._encoding:  # One batch at a time, so that the first leaves soonest.
            body, headers = await self._request(events)
        try:
            status, retry_after, *_ = await self._http.post(body, headers=headers)
        except ConnectionError as error:
            raise RetryableError(str(error)) from None
        if 200 <= status < 300:
            return
        message = self._http.describe(status)
        if status == 413:
            raise BatchTooLargeError(message)
        if status in _BAD_CONTENT:
            raise BatchRejectedError(message)
        if status == 500 and retry_after is None:
            raise ServerError(message)
        raise RetryableError(message, retry_after)

    async def _request(self, events: Sequence[Event]) -> tuple[bytes, list[tuple[str, str]]]:
        parts, turn = [self._opening], Turn(WORKER_TURN)
        for lines in encode_in_steps(events, self.effective_delivery.max_event_bytes):
            # JSON escapes every newline inside a string, so those that remain end events.
            parts.append(lines.replace(b"\n", b","))
            if turn.is_over():
                await checkpoint()
                turn.reset()
        parts[-1] = parts[-1].removesuffix(b",") + b"]}"
        if self._secret is None:
            return b"".join(parts), []
        signature = hmac.new(self._secret, digestmod="sha256")
        for part in parts:
            signature.update(part)
            if turn.is_over():
                await checkpoint()
                turn.reset()
        return b"".join(parts), [(_SIGNATURE, f"sha256={signature.hexdigest()}")]


def check_meta(meta: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(meta, Mapping | None):
        raise TypeError(f"meta must map names to values, not be a {type(meta).__name__}")
    return freeze_mapping(meta, "meta")


def _check_secret(secret: object) -> bytes | None:
    if not isinstance(secret, str | bytes | None):
        raise TypeError(f"secret must be a string or bytes, not a {type(secret).__name__}")
    if secret is not None and not secret:
        raise ValueError("secret must not be empty: pass None to send unsigned batches")
    return secret.encode(errors="surrogateescape") if isinstance(secret, str) else secret
