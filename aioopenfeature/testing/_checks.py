"""What the checks of providers and of exporters share."""

import inspect
import reprlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import Any, TypeAlias, TypeVar

import anyio.to_thread

from aioopenfeature._contracts.checks import check_items

T = TypeVar("T")
Check: TypeAlias = Callable[[], Awaitable[None]]
Fault: TypeAlias = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]

#: How long a check waits for what must happen. Only a failing check waits this long.
PATIENCE = 60.0
AWKWARD = (
    "line\u2028and\u2029paragraph\x85separators",
    "emoji \U0001f469\u200d\U0001f680, accents é and 漢字",
    "\"double\" and 'single' quotes; a, b\tc",
    "new\nline\r\nand\rreturn",
    "back\\slash \\u0000 \\N \\. %s {0} $1",
    "nul\x00inside",
    "\\\x00",
    "controls \x01\x1b\x7f and non-characters \ufffe\uffff",
    "half a pair \ud83d",
    "'); DROP TABLE events; --",
    "../../up",
)


async def run_checks(label: str, checks: Mapping[str, Check], only: Iterable[str] | None) -> None:
    """Run the checks that `only` names, or all, and name the first that fails."""
    names = tuple(checks) if only is None else check_items("only", only)
    if not names or not checks.keys() >= set(names):
        raise ValueError(f"only must name some of {list(checks)}, not {list(names)}")
    for name in names:
        try:
            await checks[name]()
        except AssertionError as error:
            raise AssertionError(f"{label} fails the check {name!r}: {error}") from None


async def read_all(read: Callable[[], Iterable[T] | Awaitable[Iterable[T]]]) -> Iterable[T]:
    """Call the author's function that reads the store: a `def` in a thread, to its last row."""

    def in_thread() -> Iterable[T] | Awaitable[Iterable[T]]:
        result = read()
        return result if inspect.isawaitable(result) else list(result)

    result = await anyio.to_thread.run_sync(in_thread)
    return await result if inspect.isawaitable(result) else result


def require(condition: object, message: str) -> None:
    if not condition:  # Not `assert`, which `python -O` removes.
        raise AssertionError(message)


@asynccontextmanager
async def during(fault: Fault) -> AsyncIterator[None]:
    manager = fault()
    if isinstance(manager, AbstractAsyncContextManager):
        async with manager:
            yield
    else:
        with manager:
            yield


def typed(value: Any) -> Any:
    """Make values compare as in JSON, where 1 equals 1.0 but not true."""
    if isinstance(value, Mapping):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    return (isinstance(value, bool), value)


def show(value: object) -> str:
    brief = reprlib.Repr()
    brief.maxstring, brief.maxdict, brief.maxlist = 80, 12, 3
    return brief.repr(value)
