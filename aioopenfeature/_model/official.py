"""Recognising what was made for the official OpenFeature SDK, without importing it."""

#: The modules of the official base classes, whose methods do nothing or call the blocking form.
_BASE_MODULES = ("openfeature.provider", "openfeature.hook")


def is_official(given: object) -> bool:
    """Say whether an object is of one of the official SDK's classes, or of a subclass."""
    return any(base.__module__.startswith("openfeature.") for base in type(given).__mro__)


def is_official_provider(given: object) -> bool:
    """Say whether an object has a provider's methods. The official SDK asks for no base class."""
    return hasattr(given, "get_metadata") and hasattr(given, "resolve_boolean_details")


def is_official_default(method: object) -> bool:
    """Say whether a method is only inherited from an official base class."""
    return getattr(method, "__module__", None) in _BASE_MODULES
