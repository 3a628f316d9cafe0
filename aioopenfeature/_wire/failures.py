"""Telling a plugin's failure from our own cancellation, describing it, and backing off."""

import errno
import os
import re
from collections.abc import Iterable
from itertools import chain, islice
from math import inf

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._concurrency.durations import FIRST_BACKOFF, LONGEST_BACKOFF
from aioopenfeature._concurrency.interrupts import is_interrupt
from aioopenfeature._concurrency.loop import uncancel
from aioopenfeature._model.events import Event
from aioopenfeature._wire.redact import redact, redact_by_shape, scalars
from aioopenfeature.errors import RetryableError

#: The most values that are looked for in a message. A larger batch costs no more than this.
_MOST_VALUES = 20_000
_WITHHELD = "(the message is left out, since the batch is too large to check it against)"
_STATUS = re.compile(r"HTTP \d{3}\b")
_UNREACHABLE = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EADDRNOTAVAIL)
#: What sockets, httpx, aiohttp, urllib3, requests and botocore raise before they send anything.
_CONNECT_ERRORS = frozenset(
    {
        "ClientConnectorError",
        "ConnectError",
        "ConnectTimeout",
        "ConnectTimeoutError",
        "ConnectionRefusedError",
        "ConnectionTimeoutError",
        "EndpointConnectionError",
        "NewConnectionError",
        "PoolTimeout",
        "gaierror",
    }
)


def is_failure(error: BaseException) -> bool:
    """Say whether `error` is only one call's failure. If not, it must be raised again."""
    if isinstance(error, Exception):
        return True
    if isinstance(error, GeneratorExit) or is_interrupt(error):
        return False
    if anyio.current_effective_deadline() == -inf:
        return False
    uncancel()
    return True


async def confirm_failure(error: BaseException) -> None:
    """Raise unless `error` is a call's failure, and not the first sign that the loop is ending."""
    if not is_failure(error):
        raise error
    if not isinstance(error, Exception):
        # If the loop's end sent this cancellation, our task group's own is about to follow.
        await checkpoint()
        await checkpoint()


def could_not_connect(error: BaseException | None, depth: int = 8) -> bool:
    """Say whether `error`, or what caused it, shows that nothing was sent."""
    if error is None or not depth:
        return False
    if isinstance(error, BaseExceptionGroup):
        return all(could_not_connect(one, depth - 1) for one in error.exceptions)
    if any(kind.__name__ in _CONNECT_ERRORS for kind in type(error).__mro__):
        return True
    # When a name has several addresses, asyncio joins their errors as text.
    if isinstance(error, OSError) and (
        error.errno in _UNREACHABLE or "Connect call failed" in str(error.args)
    ):
        return True
    if isinstance(error, ConnectionError | TimeoutError):  # It did connect, whatever came before.
        return False
    return could_not_connect(error.__cause__ or error.__context__, depth - 1)


def jitter() -> float:
    # Not `random`: an application that seeds it must get the same numbers on every run.
    return 0.5 + int.from_bytes(os.urandom(4)) / 2**33


def backoff(failures: int, jitter: float) -> float:
    """Return the seconds to wait after this many failures in a row."""
    return jitter * min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 20), LONGEST_BACKOFF)


def describe(error: BaseException, events: Iterable[Event] = ()) -> str:
    """Put an error in one line, without credentials or any text from these events."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    contents = list(islice(chain.from_iterable(map(_contents, events)), _MOST_VALUES + 1))
    # Numbers and the shortest words stay: masking those would garble "HTTP 500 on try 2".
    values = {one for one in contents if isinstance(one, str) and len(one) > 2}
    text = " ".join(redact(error, values).split())[:300]
    if text and len(contents) > _MOST_VALUES:
        # The rest of the batch was not looked at. An outage's message is about the sink, and any
        # other may quote an event.
        is_outage = isinstance(error, OSError | RetryableError)
        text = redact_by_shape(text) if is_outage else " ".join([*_STATUS.findall(text), _WITHHELD])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _contents(event: Event) -> Iterable[object]:
    context = event.context
    if event.kind == "tracking" and context._is_flat and event.details._is_flat:
        return chain(
            (context._targeting_key,), context._fields.values(), event.details._fields.values()
        )
    rest = event.details._fields if event.kind == "tracking" else event.value
    return scalars((context._targeting_key, context._fields, rest))
