"""Keeping a large set of flags from setting off the garbage collector.

A full collection stops every thread, for as long as it takes to visit all the application's
objects, and Python starts one whenever their number has grown by a quarter. A parsed flag is about
ten objects. So flags wait as JSON text until each is compiled, and share their equal parts after.
"""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Raw

from aioopenfeature._model.snapshot import FrozenDict, freeze_mapping
from aioopenfeature.providers._engine.flag_set import Answer
from aioopenfeature.providers._engine.nodes import Node, always

_T = TypeVar("_T")

# The hook is Python code, so the event loop's thread gets its turns during a long parse.
_decode = json.JSONDecoder(object_hook=lambda members: members).decode


def pack(value: Any) -> Raw:
    return Raw(json.dumps(value, default=unpack))


def unpack(value: Any) -> Any:
    """Give plain data for a packed value, or for a mapping of them. Anything else is plain."""
    if type(value) is Raw:
        return _decode(str(value, "utf-8"))
    if type(value) is dict:
        return {name: unpack(member) for name, member in value.items()}
    return value


class Pool:
    """Gives one object for all the equal parts that one load makes.

    Parts are told apart by `repr` or by `id`, because 1, 1.0 and True are equal to Python, and so
    are answers that differ only in their split.
    """

    def __init__(self) -> None:
        self._parts: dict[str, Any] = {}

    def data(self, data: _T) -> _T:
        return self._kept(f"data {data!r}", data)

    def metadata(self, given: object) -> FrozenDict:
        return self.data(freeze_mapping(given, "flag metadata"))

    def extended(self, metadata: FrozenDict, added: dict[str, Any]) -> FrozenDict:
        """Add to metadata that came from this pool."""
        return self._kept(f"{id(metadata)} and {added!r}", FrozenDict(metadata | added))

    def answer(self, answer: Answer) -> Answer:
        value = answer.value
        is_short = type(value) in (int, float) or (type(value) is str and len(value) < 100)
        outcome = answer.reason, answer.variant, answer.error_message
        shown = repr(value) if is_short else f"@{id(value)}"
        return self._kept(
            f"{shown} {outcome} {id(answer.flag_metadata)} {id(answer.split)}", answer
        )

    def answers(self, answers: Iterable[Answer]) -> tuple[Answer, ...]:
        shared = tuple(map(self.answer, answers))
        return self._kept(f"answers {list(map(id, shared))}", shared)

    def always(self, answer: Answer) -> Node:
        shared = self.answer(answer)
        return self._kept(f"always {id(shared)}", always(shared))

    def _kept(self, identity: str, part: _T) -> _T:
        kept: _T = self._parts.setdefault(identity, part)
        return kept
