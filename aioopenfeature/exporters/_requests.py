"""Sending one batch as several requests, and reporting what got through."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

import anyio

from aioopenfeature._model.events import Event
from aioopenfeature._model.snapshot import clean_text
from aioopenfeature._wire.encoding import encode_each, split
from aioopenfeature.errors import PartialError, RetryableError
from aioopenfeature.exporters._client import ClientExporter

C = TypeVar("C")


class Message(NamedTuple):
    """An event as the client takes it, and the bytes that it counts for in a request."""

    id: str
    size: int
    content: Any


class Unstored(NamedTuple):
    """The messages of a request that the service did not take, by their positions in it."""

    why: str
    retry: Collection[int] = ()
    rejected: Collection[int] = ()


class _Outcome:
    """What has become of a batch. Events that share an id are one, stored once any of them is."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._ids = {event.id for event in events}
        self._stored: set[str] = set()
        self._retry: set[str] = set()
        #: Whether the service has stored or refused any event.
        self.any_settled = False

    def add(self, request: Sequence[Message], unstored: Unstored | None = None) -> None:
        retry, rejected = (set(unstored.retry), set(unstored.rejected)) if unstored else ((), ())
        for position, message in enumerate(request):
            if position not in rejected:
                (self._retry if position in retry else self._stored).add(message.id)
        self.any_settled |= len(retry) < len(request)

    def report(self, why: str, unsent: Iterable[Sequence[Message]]) -> None:
        """Raise the error that tells the lane of whatever is not stored."""
        retry = self._retry.union(m.id for request in unsent for m in request) - self._stored
        rejected = self._ids - self._stored - retry
        if retry and not (self._stored or rejected):
            raise RetryableError(why)
        if retry or rejected:
            raise PartialError(why, retry=retry, rejected=rejected)


class RequestExporter(ClientExporter[C]):
    """An exporter whose service limits the count and bytes of a request."""

    _max_count: int
    _max_request_bytes: int
    _max_message_bytes: int
    #: Whether later requests must wait for events that are to be sent again.
    _ordered = False

    def _message(self, event: Event, body: bytes) -> Message:
        """Make the message for an event, whose JSON is `body`."""
        raise NotImplementedError

    def _send(self, client: C, messages: Sequence[Message]) -> Unstored | None:
        """Make one request. Raise if the service took none of it, or say what it left out."""
        raise NotImplementedError

    def _groups(self, messages: list[Message]) -> list[list[Message]]:
        """Part the messages that cannot share a request."""
        return [messages]

    def _requests(self, _: C, events: Sequence[Event]) -> tuple[list[list[Message]], str]:
        """Give the requests, and if some events are too large for any, the reason."""
        limit = self.effective_delivery.max_event_bytes
        encoded = [self._message(event, body) for event, body in encode_fitting(events, limit)]
        messages = [message for message in encoded if message.size <= self._max_message_bytes]
        why = too_large(limit) if len(encoded) < len(events) else ""
        if len(messages) < len(encoded):
            why = f"too large: over the service's limit of {self._max_message_bytes} bytes"
        requests = [
            group[part]
            for group in self._groups(messages)
            for part in split([m.size for m in group], self._max_count, self._max_request_bytes)
        ]
        return requests, why

    async def export(self, events: Sequence[Event]) -> None:
        # The lane's timeout would resend the whole batch, so this stops short of it. No request
        # starts in the second half, because one that is cut off may be stored all the same.
        start, timeout = anyio.current_time(), self.effective_delivery.timeout
        unsent, why = await self._call(self._requests, events)
        outcome = _Outcome(events)
        with anyio.CancelScope(deadline=start + timeout * 0.95):
            while unsent:
                try:
                    unstored = await self._call(self._send, unsent[0])
                except Exception as error:
                    if not outcome.any_settled:
                        raise
                    # On the next attempt this request is the first, and the lane sees its error.
                    why = str(error)
                    break
                outcome.add(unsent.pop(0), unstored)
                if unstored:
                    why = unstored.why
                    if unstored.retry and self._ordered:
                        break
                if anyio.current_time() > start + timeout / 2:
                    break
        late = f"the service did not take the whole batch within {timeout:g} s"
        outcome.report(why or late, unsent)


class LocalExporter(RequestExporter[C]):
    """An exporter that hands events, in order, to an object that the application owns.

    A message's content is the event and its JSON text.
    """

    max_concurrency = 1

    _max_count = 500  # A quarter of the queue of OpenTelemetry's batch processor.
    _max_request_bytes = _max_message_bytes = sys.maxsize
    _ordered = True

    def _message(self, event: Event, body: bytes) -> Message:
        return Message(event.id, len(body), (event, body.decode()))

    def _check(self, client: C) -> None:
        pass

    def _disconnect(self, client: C) -> None:
        pass

    def _translate(self, error: Exception) -> Exception | None:
        return None


def encode_fitting(events: Sequence[Event], max_bytes: int) -> list[tuple[Event, bytes]]:
    """Pair each event with its JSON, leaving out those that are larger than `max_bytes`."""
    with suppress(PartialError):
        return list(zip(events, encode_each(events, max_bytes), strict=True))
    fitting = []
    for event in events:  # The error names ids, and an event that fits may share one of them.
        with suppress(PartialError):
            fitting.append((event, encode_each([event], max_bytes)[0]))
    return fitting


def too_large(max_bytes: int) -> str:
    return f"too large: over the limit of {max_bytes} bytes for an event"


def one_by_one(
    messages: Sequence[Message], send: Callable[[Any], object], what: str
) -> Unstored | None:
    """Pass each message's content to the application's own code, up to the first failure."""
    for index, message in enumerate(messages):
        try:
            send(message.content)
        except Exception as error:  # Its text may quote the event.
            return Unstored(f"{what} raised {type(error).__name__}", range(index, len(messages)))
    return None


def user_key(event: Event) -> str:
    """The `userKey` of the wire form."""
    return clean_text(event.context.targeting_key or "")


def fit_key(key: str, allowed: re.Pattern[str]) -> str:
    """Give the key, or its SHA-256 if the service would refuse it."""
    return key if allowed.fullmatch(key) else sha256(clean_text(key).encode()).hexdigest()


def routing_key(event: Event, allowed: re.Pattern[str]) -> str:
    """The user's key, as the service takes it. Events with no user spread by their ids."""
    return fit_key(user_key(event) or event.id, allowed)
