"""Where a provider's methods may run when the caller is sync code, which has no event loop."""

from enum import IntEnum, auto
from functools import lru_cache
from inspect import CO_COROUTINE
from opcode import opmap
from types import CodeType

from aioopenfeature._bridge.adapt import own_resolvers
from aioopenfeature._contracts.provider import Provider


class Placement(IntEnum):
    """The later members are the more cautious, so `max` gives a place that suits every method."""

    #: The provider has promised that the method never waits, and is safe in any thread.
    ANY_THREAD = auto()
    #: It has promised nothing, but the method has no `await`. It moves to the loop if it must.
    TRY_CALLERS_THREAD = auto()
    ON_LOOP = auto()


def placement_of_resolvers(provider: Provider) -> Placement:
    names = own_resolvers(provider)
    return max((_placement(provider, name) for name in names), default=Placement.ANY_THREAD)


def placement_of_listing(provider: Provider) -> Placement:
    if placement_of_resolvers(provider) is Placement.ANY_THREAD:
        return _placement(provider, "resolve_all")
    # An inherited `resolve_all` may call the resolvers, so its promise is no better than theirs.
    return _unpromised(provider, "resolve_all")


def _placement(provider: Provider, method: str) -> Placement:
    if provider.answers_from_memory and not _is_overridden_after_promise(provider, method):
        return Placement.ANY_THREAD
    return _unpromised(provider, method)


def _unpromised(provider: Provider, method: str) -> Placement:
    if provider.answers_from_memory is not False and never_waits(getattr(provider, method)):
        return Placement.TRY_CALLERS_THREAD
    return Placement.ON_LOOP


def _is_overridden_after_promise(provider: Provider, method: str) -> bool:
    """Say whether a subclass, or the instance, has replaced a method that a class vouched for."""
    classes = type(provider).__mro__
    promiser = next(one for one in classes if "answers_from_memory" in vars(one))
    if promiser is Provider:  # No class has made the promise, so the instance has made it itself.
        return False
    later = provider, *classes[: classes.index(promiser)]
    return any(method in vars(one) for one in later)


def never_waits(function_or_coroutine: object) -> bool:
    """Say whether an `async def` has no `await` in it, and names no loop's library.

    This is a guess, made from the bytecode. It remains because providers that do not set
    `answers_from_memory`, and async hooks, rely on it: without it they could not serve a sync call
    that is made on the loop's own thread.
    """
    code = getattr(function_or_coroutine, "__code__", None)
    return _has_no_await(code or getattr(function_or_coroutine, "cr_code", None))


@lru_cache(maxsize=1024)
def _has_no_await(code: CodeType | None) -> bool:
    if code is None or not code.co_flags & CO_COROUTINE:  # A plain decorator may hide an `await`.
        return False
    operations = code.co_code[::2]  # Each is followed by one byte for its argument.
    names_a_loop = not {"anyio", "asyncio", "trio"}.isdisjoint(code.co_names)
    return opmap["YIELD_VALUE"] not in operations and not names_a_loop
