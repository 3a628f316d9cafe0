"""Telling a plugin's failure from our own cancellation, describing it, and backing off."""

import random
import re
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

import anyio

from aioopenfeature._model.events import Event
from aioopenfeature._support.loop import uncancel
from aioopenfeature._support.process import is_interrupt

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 10.0
#: A URL's user, path and query can each be a secret.
_URL = re.compile(r"(\w{1,20}://)(?:\S*@)?([^\s/?#'\"]*)[^\s'\"]*")
_CREDENTIAL = re.compile(
    r"(?i)((?:password|secret|token|api[-_]?key)['\"]?\s*[=:]\s*|bearer\s+)[^\s,;]+"
)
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


def backoff(attempt: int) -> float:
    """Return the seconds to wait after this many failures in a row."""
    longest = min(_FIRST_DELAY * 2.0 ** min(attempt - 1, 20), _LONGEST_DELAY)
    return _random.uniform(longest / 2, longest)


def describe(error: BaseException, events: Iterable[Event] = ()) -> str:
    """Put an error in one line, without credentials or any text from these events."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        text = str(error)[:2000]
    except Exception:
        text = ""
    quoted = {word for event in events for word in _contents(event) if word in text}
    for word in sorted(quoted, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "***", text)
    text = " ".join(_CREDENTIAL.sub(r"\1***", _URL.sub(r"\1\2", text)).split())[:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _contents(event: Event) -> Iterator[str]:
    rest = event.details._fields if event.kind == "tracking" else event.value
    values: list[Any] = [event.context._head, event.context._fields, rest]
    while values:
        value = values.pop()
        if isinstance(value, str) and len(value) > 2:
            yield value[:200]
        elif isinstance(value, dict | tuple | list):
            values.extend(value.values() if isinstance(value, dict) else value)
