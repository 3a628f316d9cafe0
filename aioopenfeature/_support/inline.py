"""Running a coroutine with no loop, where it is known that it will not wait."""

from collections.abc import Coroutine
from functools import lru_cache
from inspect import CO_COROUTINE
from opcode import opmap
from types import CodeType
from typing import Any, TypeVar

T = TypeVar("T")


def never_suspends(function_or_coroutine: object) -> bool:
    """Say whether an `async def` has no `await` in it, and names no loop's library."""
    code = getattr(function_or_coroutine, "__code__", None)
    return _is_plain(code or getattr(function_or_coroutine, "cr_code", None))


@lru_cache(maxsize=1024)
def _is_plain(code: CodeType | None) -> bool:
    if code is None or not code.co_flags & CO_COROUTINE:  # A plain decorator may hide one.
        return False
    has_await = opmap["YIELD_VALUE"] in code.co_code[::2]
    return not has_await and {"anyio", "asyncio", "trio"}.isdisjoint(code.co_names)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a sync call tried to wait where there is no loop")
