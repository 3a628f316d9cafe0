"""Keeping a large set of flags from setting off the garbage collector.

A full collection stops every thread, for as long as it takes to visit all the application's
objects, and Python starts one whenever their number has grown by a quarter. A parsed flag is about
ten objects. So flags wait as JSON text until each is compiled, and share their equal parts after.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw

_T = TypeVar("_T")

# The hook is Python code, so the event loop's thread gets its turns during a long parse.
_DECODER = json.JSONDecoder(object_hook=lambda members: members)


def pack(value: Any) -> Raw:
    return Raw(json.dumps(value, default=unpack))


def unpack(value: Any, decoder: json.JSONDecoder = _DECODER) -> Any:
    """Give plain data for a packed value, or for a mapping of them. Anything else is plain."""
    if type(value) is Raw:
        return decoder.raw_decode(str(value, "utf-8"))[0]
    if type(value) is dict:
        return {name: unpack(member, decoder) for name, member in value.items()}
    return value


class Pool:
    """Builds each part once in a load, however many flags have it."""

    def __init__(self) -> None:
        self._parts: dict[str, Any] = {}

    def once(self, definition: tuple[object, ...], build: Callable[[], _T]) -> _T:
        """Give the part that `build` makes. `definition` is all that the part depends on.

        Definitions are told apart by `repr`, because 1, 1.0 and True are equal to Python. Another
        part of this pool can be named by its `id`.
        """
        identity = repr(definition)
        part: _T | None = self._parts.get(identity)
        if part is None:
            part = self._parts[identity] = build()
        return part
