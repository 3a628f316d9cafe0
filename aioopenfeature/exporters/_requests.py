"""Sending one batch as several requests, and reporting what got through."""

import re
import sys
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

import anyio

from aioopenfeature._model.events import Event
from aioopenfeature._model.snapshot import clean_text
from aioopenfeature._support.encoding import encode_each, reject, split
from aioopenfeature.errors import PartialError, RetryableError
from aioopenfeature.exporters._client import ClientExporter

C = TypeVar("C")


class Message(NamedTuple):
    """An event as the client takes it, and the bytes that it counts for in a request."""

    id: str
    size: int
    content: Any


class RequestExporter(ClientExporter[C]):
    """An exporter whose service limits the count and bytes of a request."""

    _max_count: int
    _max_request_bytes: int
    _max_message_bytes: int
    #: Whether later requests must wait for events that are to be sent again.
    _ordered = False

    def _messages(self, events: Sequence[Event]) -> list[Message]:
        """Encode the events, raising as `encode_each` does."""
        raise NotImplementedError

    def _send(self, client: C, messages: Sequence[Message]) -> None:
        """Make one request. Raise `PartialError` if the service took only a part."""
        raise NotImplementedError

    def _groups(self, messages: list[Message]) -> list[list[Message]]:
        """Part the messages that cannot share a request."""
        return [messages]

    def _requests(self, _: C, events: Sequence[Event]) -> list[list[Message]]:
        messages, limit = self._messages(events), self._max_message_bytes
        if unfit := {message.id for message in messages if message.size > limit}:
            raise reject(events, unfit, f"too large: over the service's limit of {limit} bytes")
        return [
            group[part]
            for group in self._groups(messages)
            for part in split([m.size for m in group], self._max_count, self._max_request_bytes)
        ]

    async def export(self, events: Sequence[Event]) -> None:
        # The lane's timeout would resend the whole batch, so this stops short of it. No request
        # starts in the second half, because one that is cut off may be stored all the same.
        start, timeout = anyio.current_time(), self.effective_delivery.timeout
        retry = {event.id for event in events}
        count = len(retry)
        rejected: set[str] = set()
        why = f"the service did not take the whole batch within {timeout:g} s"
        with anyio.CancelScope(deadline=start + timeout * 0.95):
            for request in await self._call(self._requests, events):
                try:
                    await self._call(self._send, request)
                except PartialError as error:
                    why = str(error)
                    rejected |= error.rejected
                    retry -= {message.id for message in request} - error.retry
                    if error.retry and self._ordered:
                        break
                except Exception as error:
                    if len(retry) == count:
                        raise
                    # On the next attempt this request is the first, and the lane sees its error.
                    why = str(error)
                    break
                else:
                    retry.difference_update(message.id for message in request)
                if anyio.current_time() > start + timeout / 2:
                    break
        if retry and len(retry) == count:
            raise RetryableError(why)
        if retry or rejected:
            raise PartialError(why, retry=retry, rejected=rejected)


class LocalExporter(RequestExporter[C]):
    """An exporter that hands events, in order, to an object that the application owns.

    A message's content is the event and its JSON text.
    """

    max_concurrency = 1

    _max_count = 500  # A quarter of the queue of OpenTelemetry's batch processor.
    _max_request_bytes = _max_message_bytes = sys.maxsize
    _ordered = True

    def _messages(self, events: Sequence[Event]) -> list[Message]:
        bodies = encode_each(events, self.effective_delivery.max_event_bytes)
        return [
            Message(event.id, len(body), (event, body.decode()))
            for event, body in zip(events, bodies, strict=True)
        ]

    def _check(self, client: C) -> None:
        pass

    def _disconnect(self, client: C) -> None:
        pass

    def _translate(self, error: Exception) -> Exception | None:
        return None


def one_by_one(messages: Sequence[Message], send: Callable[[Any], object], what: str) -> None:
    """Pass each message's content to the application's own code, up to the first failure."""
    for index, message in enumerate(messages):
        try:
            send(message.content)
        except Exception as error:  # Its text may quote the event.
            rest = [message.id for message in messages[index:]]
            raise PartialError(f"{what} raised {type(error).__name__}", retry=rest) from None


def user_key(event: Event) -> str:
    """The `userKey` of the wire form."""
    return clean_text(event.context.targeting_key or "")


def routing_key(event: Event, allowed: re.Pattern[str]) -> str:
    """The user's key, or its hash if the service would refuse it. Events with no user spread."""
    key = user_key(event) or event.id
    return key if allowed.fullmatch(key) else sha256(key.encode()).hexdigest()
