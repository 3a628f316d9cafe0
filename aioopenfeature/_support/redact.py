"""Making a plugin's error message fit for logs and traces."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from aioopenfeature._model.snapshot import clean_text

_LONGEST = 2000
#: A shorter value is masked only as a whole word, or little of a message would be left.
_DISTINCT = 4
#: A URL's user, path and query can each be a secret.
_URL = re.compile(r"(\w{1,20}://)(?:\S*@)?([^\s/?#'\"]*)[^\s'\"]*")
_CREDENTIAL = re.compile(
    r"(?i)((?:password|secret|token|api[-_]?key)['\"]?\s*[=:]\s*|bearer\s+)[^\s,;]+"
)
_NEEDS_NO_ESCAPE = re.compile(r"[\w.-]*", re.ASCII).fullmatch


def redact(message: object, values: Iterable[str]) -> str:
    """Give a message without credentials, and without these values however it quotes them."""
    try:
        text = clean_text(str(message))
    except Exception:
        return type(message).__name__
    words = {word for value in set(values) for word in _spellings(value) if word and word in text}
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _DISTINCT:
            text = text.replace(word, "***")
        else:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "***", text)
    return _CREDENTIAL.sub(r"\1***", _URL.sub(r"\1\2", text[:_LONGEST]))


def scalars(value: Any) -> Iterator[object]:
    """Give every string and number in nested data."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _spellings(value: str) -> tuple[str, ...]:
    if _NEEDS_NO_ESCAPE(value):
        return (value,)
    value = clean_text(value)
    return value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")
