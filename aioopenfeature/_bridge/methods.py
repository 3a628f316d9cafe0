"""Finding out which methods a foreign object really has, and calling them."""

from collections.abc import Callable
from inspect import isawaitable, iscoroutinefunction, signature, unwrap
from typing import Any, NoReturn

from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._model.official import is_official_default

Method = Callable[..., Any]

#: The async resolvers of the official in-memory provider do just what its blocking ones do.
_IN_MEMORY = "openfeature.provider.in_memory_provider"


def own_method(plugin: object, name: str) -> Method | None:
    """Return a method, unless it is missing or is inherited from an official base class."""
    method = getattr(plugin, name, None)
    if not callable(method) or is_official_default(method):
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


def plain_resolver(provider: object, name: str) -> Method | None:
    """Return the blocking form of a resolver, unless the provider has an async one that differs."""
    method, twin = own_method(provider, name), own_method(provider, f"{name}_async")
    if twin is not None and getattr(twin, "__module__", None) != _IN_MEMORY:
        return None
    return method if method is not None and is_plain(method) else None


def is_plain(method: Method) -> bool:
    """Say whether a method is no `async def`, even behind a decorator."""
    return not (iscoroutinefunction(method) or iscoroutinefunction(unwrap(method)))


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
        _raise_as_ours(error)


def call_plain(method: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Run a `def` in this thread."""
    try:
        return method(*args, **kwargs)
    except Exception as error:
        _raise_as_ours(error)


def _raise_as_ours(error: Exception) -> NoReturn:
    from aioopenfeature._bridge.convert import from_official_error

    raise from_official_error(error)
