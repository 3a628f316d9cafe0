"""Telling a plugin's failure from our own cancellation, describing it, and backing off."""

import random
from collections.abc import Iterable
from math import inf

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._model.events import Event
from aioopenfeature._support.loop import uncancel
from aioopenfeature._support.process import is_interrupt
from aioopenfeature._support.redact import redact, scalars

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 10.0
# Not the shared generator: an application that seeds that must get the same numbers every run.
_random = random.SystemRandom()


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


def backoff(attempt: int) -> float:
    """Return the seconds to wait after this many failures in a row."""
    longest = min(_FIRST_DELAY * 2.0 ** min(attempt - 1, 20), _LONGEST_DELAY)
    return _random.uniform(longest / 2, longest)


def describe(error: BaseException, events: Iterable[Event] = ()) -> str:
    """Put an error in one line, without credentials or any text from these events."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # Numbers and the shortest words stay: masking those would garble "HTTP 500 on try 2".
    contents = scalars([_contents(event) for event in events])
    words = (word for word in contents if isinstance(word, str) and len(word) > 2)
    text = " ".join(redact(error, words).split())[:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _contents(event: Event) -> tuple[object, ...]:
    rest = event.details._fields if event.kind == "tracking" else event.value
    return event.context._primary, event.context._fields, rest
