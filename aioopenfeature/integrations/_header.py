"""A transaction context as the header of a message: ASCII text, which every serializer carries.

The text is the context's fields as JSON. So that a task's flags see the types that its caller's
saw, each array begins with its kind: `["list", ...]`, `["date", text]` or `["datetime", text]`.
"""

import json
from collections.abc import Mapping
from datetime import date, datetime
from functools import cache
from typing import Any

from aioopenfeature import EvaluationContext
from aioopenfeature.integrations._shared import logger

NAME = "aioopenfeature_context"
EMPTY = "{}"
#: RabbitMQ closes the connection if all of a message's headers do not fit a frame of 128 KiB.
_MAX_LENGTH = 32 * 1024
_DATES: dict[str, type[date]] = {"date": date, "datetime": datetime}


def encode(context: EvaluationContext) -> str:
    key = {} if context.targeting_key is None else {"targetingKey": context.targeting_key}
    for fields in ({**context.attributes, **key}, key):
        if len(text := json.dumps(_tag(fields), separators=(",", ":"))) <= _MAX_LENGTH:
            return text
        _warn_once("A transaction context is over 32 KiB, so its task gets none of its attributes")
    return EMPTY


def decode(text: Any) -> EvaluationContext:
    try:
        fields = _untag(json.loads(text))
        return EvaluationContext(fields.pop("targetingKey", None), fields)
    except Exception:
        _warn_once(f"A task's header {NAME} cannot be read, so the task runs without a context")
        return EvaluationContext()


def _tag(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _tag(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return ["list", *map(_tag, value)]
    return [type(value).__name__, value.isoformat()] if isinstance(value, date) else value


def _untag(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _untag(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    kind, *items = value
    return [*map(_untag, items)] if kind == "list" else _DATES[kind].fromisoformat(*items)


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s. This is said once.", message)
