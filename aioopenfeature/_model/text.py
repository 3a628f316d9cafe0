"""Recognising objects that stand for text, without importing the libraries that define them.

`str()` is not tried on everything: for most objects it gives a description, and for some a secret.
"""

from typing import Any

#: Classes whose `str()` is their whole meaning, by top-level package and name. Subclasses count.
_TEXT_CLASSES = {
    ("collections", "UserString"),
    ("furl", "furl"),
    ("httpx", "URL"),
    ("httpx2", "URL"),
    ("hyperlink", "DecodedURL"),
    ("hyperlink", "URL"),
    ("ipaddress", "IPv4Address"),
    ("ipaddress", "IPv4Network"),
    ("ipaddress", "IPv6Address"),
    ("ipaddress", "IPv6Network"),
    ("netaddr", "IPAddress"),
    ("netaddr", "IPNetwork"),
    ("pydantic", "_BaseMultiHostUrl"),
    ("pydantic", "_BaseUrl"),
    ("pydantic_core", "MultiHostUrl"),
    ("pydantic_core", "Url"),
    ("starlette", "URL"),
    ("urllib3", "Url"),
    ("yarl", "URL"),
}
#: The standard library's parsed URLs are tuples, which `geturl()` puts together again.
_PARSED_URL_CLASSES = {("urllib", "ParseResult"), ("urllib", "SplitResult")}


def known_text(value: Any) -> str | None:
    """Give the text of a string, a proxy for one, an IP address or a URL; otherwise None."""
    if issubclass(type(value), str):
        return str.__str__(value)  # A subclass's own `__str__` may give something else.
    if isinstance(value, str):
        return _plain_str(value)
    # A proxy's `__class__` is the class of what it stands for.
    for base in value.__class__.__mro__:
        name = base.__module__.partition(".")[0], base.__name__
        if name in _TEXT_CLASSES:
            return _plain_str(value)
        if name in _PARSED_URL_CLASSES:
            return _plain_str(value.geturl())
    return None


def lazy_text(value: Any) -> str | None:
    """Give the text of a lazy string, such as a translation of Django's or Babel's; otherwise None.

    Lazy strings share no base class, but each passes the methods of `str` on to its text.
    """
    method_of_str = getattr(value, "casefold", None)
    if callable(method_of_str) and isinstance(method_of_str(), str):
        return _plain_str(value)
    return None


def _plain_str(value: object) -> str:
    """Do as `str()` does, but never give a subclass, such as a template engine's safe string."""
    return str.__str__(str(value))
