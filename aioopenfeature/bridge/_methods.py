"""Finding out which methods a foreign object really has, and calling them."""

from collections.abc import Callable
from inspect import isawaitable, signature
from typing import Any

from aioopenfeature._support.threads import ThreadPool, awaitable

Method = Callable[..., Any]

#: The modules of the official base classes, whose methods do nothing or call the blocking form.
_BASE_MODULES = ("openfeature.provider", "openfeature.hook")


def own_method(plugin: object, name: str) -> Method | None:
    """Return a method, unless it is missing or is inherited from an official base class."""
    method = getattr(plugin, name, None)
    if not callable(method) or getattr(method, "__module__", None) in _BASE_MODULES:
        return None
    return method  # type: ignore[no-any-return]


def resolvers(provider: object, name: str, *, on_asyncio: bool) -> list[Method]:
    """Return a provider's own forms of one resolver, in the order in which to try them.

    On asyncio the async form comes first, unless a subclass has overridden only the other.
    """
    names = [name, f"{name}_async"]
    if on_asyncio:
        owners = [getattr(provider, "__dict__", {}), *map(vars, type(provider).__mro__)]
        last_defined = next((n for owner in owners for n in reversed(names) if n in owner), name)
        if last_defined != name:
            names.reverse()
    return [method for one in names if (method := own_method(provider, one))]


def accepts(method: Method, /, *args: object, **kwargs: object) -> bool:
    """Say whether a call fits a method's signature. One that cannot be read fits anything."""
    try:
        signature(method).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:
        pass
    return True


async def call(threads: ThreadPool | None, method: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Await an `async def`. Run a `def` in `threads`, or on the loop if there are none."""
    try:
        if threads is not None:
            return await awaitable(method, threads)(*args, **kwargs)
        result = method(*args, **kwargs)
        return await result if isawaitable(result) else result
    except Exception as error:
        from aioopenfeature.bridge._convert import from_official_error

        ours = from_official_error(error)
        if ours is error:
            raise
        raise ours from error
