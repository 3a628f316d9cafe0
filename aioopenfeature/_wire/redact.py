"""Making a plugin's error message fit for logs and traces."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from aioopenfeature._model.snapshot import clean_text

_LONGEST = 2000
#: A value is looked for by this much of its start, which also finds one that was cut short.
_START = 64
#: A shorter value is masked only as a whole word, or little of a message would be left.
_DISTINCT = 4
#: A URL's user, path and query can each be a secret.
_URL = re.compile(r"(\w{1,20}://)(?:\S*@)?([^\s/?#'\"]*)[^\s'\"]*")
_CREDENTIAL = re.compile(
    r"(?i)((?:password|secret|token|api[-_]?key)['\"]?\s*[=:]\s*|bearer\s+)[^\s,;]+"
)
_LIKE_DATA = re.compile(
    r"""'[^']*'?|"[^"]*"?|\([^)]*\)?|\S*[@=]\S*|\S*[^\W\d]-?\d\S*|\d[\d -]{4,}"""
)
_NEEDS_NO_ESCAPE = re.compile(r"[\w.-]*", re.ASCII).fullmatch


def redact(message: object, values: Iterable[str]) -> str:
    """Give a message without credentials, and without these values however it quotes them."""
    try:
        whole = str(message)
    except Exception:
        return type(message).__name__
    text = clean_text(whole[:_LONGEST])
    # Undoing the message's escapes once is far cheaper than spelling each value in every way.
    readable = "\0".join(dict.fromkeys([text, whole[:_LONGEST], unquote(text), _unescaped(text)]))
    words = set[str]()
    for value in values:
        if value and value[:_START] in readable:
            words.update(_spellings(value[:_LONGEST]))
    # Credentials go first, since a value such as "password" would hide what marks them.
    text, words = _without_credentials(text), words | set(map(_without_credentials, words))
    for word in [word for word in words if len(word) > _START and word[:_START] in text]:
        if word not in text:
            text = text[: text.index(word[:_START])] + "***"
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _DISTINCT:
            text = text.replace(word, "***")
        else:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "***", text)
    if len(whole) > _LONGEST:  # The cut may have left the start of a value.
        text = text[: max(len(text) - _START, 0)]
    return text


def _without_credentials(text: str) -> str:
    return _CREDENTIAL.sub(r"\1***", _URL.sub(r"\1\2", text))


def redact_by_shape(text: str) -> str:
    """Mask whatever is quoted or looks like an id, where the values are too many to look for."""
    return _LIKE_DATA.sub("***", text)


def _unescaped(text: str) -> str:
    escaped = re.sub(r"\\(?![\\'\"abfnrtuUx])", r"\\\\", text.replace("\\\\", "\\x5c"))
    return clean_text(
        escaped.encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
    )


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
