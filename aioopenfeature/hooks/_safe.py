"""Making what an evaluation holds fit for logs and traces."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from aioopenfeature._model.snapshot import Snapshot, clean_text, to_plain
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext

_LONGEST = 2000
#: A shorter value is masked only as a whole word, or little of a message would be left.
_DISTINCT = 4
#: A URL's user, path and query can each be a secret.
_URL = re.compile(r"(\w{1,20}://)(?:\S*@)?([^\s/?#'\"]*)[^\s'\"]*")
_CREDENTIAL = re.compile(
    r"(?i)((?:password|secret|token|api[-_]?key)['\"]?\s*[=:]\s*|bearer\s+)[^\s,;]+"
)


def plain(value: object) -> Any:
    """Give a flag's value as JSON data. A caller's default can be anything at all."""
    return to_plain(Snapshot().field("value", value))


def masked(message: object, context: EvaluationContext = NO_CONTEXT) -> str:
    """Give an error's message without credentials, and without the values in `context`.

    Providers quote what they could not read, and a hook is not told which attributes are private.
    """
    try:
        text = clean_text(str(message))
    except Exception:
        return type(message).__name__
    quoted = {word for word in _spellings(context.to_dict()) if word and word in text}
    for word in sorted(quoted, key=len, reverse=True):
        if len(word) >= _DISTINCT:
            text = text.replace(word, "***")
        else:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "***", text)
    return _CREDENTIAL.sub(r"\1***", _URL.sub(r"\1\2", text[:_LONGEST]))


def _spellings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item)
    elif isinstance(value, str):
        yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe=""))
    elif value is not None and not isinstance(value, bool):
        yield str(value)
