"""Checking whatever is passed as a provider."""

import inspect
from collections.abc import Callable

from aioopenfeature._contracts.checks import check_instance
from aioopenfeature._contracts.provider import RESOLVERS, Provider, overrides
from aioopenfeature._model.official import is_official_provider


def as_provider(given: object) -> Provider:
    """Check a provider, and bridge one that was written for the official SDK."""
    check_instance("a provider", given)
    if not isinstance(given, Provider):
        if not is_official_provider(given):
            raise TypeError(f"a provider must be a Provider, not a {type(given).__name__}")
        from aioopenfeature._bridge.provider import BridgedProvider

        return BridgedProvider(given)
    if not (methods := own_resolvers(given)):
        raise TypeError(f"{type(given).__name__} must define resolve()")
    for name, method in methods.items():
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise TypeError(f"{type(given).__name__}.{name} must be an async def")
    return given


def own_resolvers(provider: Provider) -> dict[str, Callable[..., object]]:
    names = "resolve", *RESOLVERS.values()
    return {name: getattr(provider, name) for name in names if overrides(provider, Provider, name)}
