"""The headers of a plugin's requests, which may be fixed or come from a function."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

from aioopenfeature._concurrency.threads import PluginThread, ThreadPool, awaitable

_Fixed: TypeAlias = Mapping[str, str | Sequence[str]]
Headers: TypeAlias = _Fixed | Callable[[], _Fixed | Awaitable[_Fixed]]

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[\t -~]*")
_DEFAULTS = {"accept-encoding": ["identity"], "user-agent": ["aioopenfeature"]}
#: More than one, so that a call of a plain `def` that hangs does not hold up all later requests.
_THREADS = 4


class RequestHeaders:
    """What the user gave as `headers=`, checked. No error repeats a header's value."""

    def __init__(self, given: Headers | None) -> None:
        #: The names that the user must leave alone, each with its error.
        self._reserved: dict[str, str] = {}
        self._function: Callable[[], Awaitable[object]] | None = None
        self._given: dict[str, list[str]] = {}
        if callable(given) and not isinstance(given, Mapping):
            self._function = awaitable(given, ThreadPool("headers", _THREADS, PluginThread()))
        elif given is not None:
            self._given = self._check(given)

    def reserve(self, name: str, error: str, value: str | None = None) -> None:
        """Keep a header for the plugin, and refuse the user's with `error`. `value` is sent."""
        name = name.lower()
        if name in self._given or name in self._reserved:
            raise ValueError(self._reserved.get(name, error))
        self._reserved[name] = error
        if value is not None:
            self._given[name] = [value]

    def fixed(self, name: str) -> list[str]:
        """Give the values of a header, named in lower case, that every request has."""
        return self._given.get(name, [])

    async def get(self, own: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """Give one request's headers: the defaults, then the request's `own`, then the user's.

        Raises `ConnectionError`, as a token can be mended.
        """
        headers = {**_DEFAULTS, **{name.lower(): [value] for name, value in own}, **self._given}
        if self._function is not None:
            try:
                returned = await self._function()
            except Exception as error:  # Its message could hold the secret.
                why = f"the headers function raised {type(error).__name__}"
                raise ConnectionError(why) from None
            try:
                headers.update(self._check(returned))
            except (TypeError, ValueError) as error:
                raise ConnectionError(f"the headers function's result is unfit: {error}") from None
        return [(name, value) for name, values in headers.items() for value in values]

    def _check(self, headers: object) -> dict[str, list[str]]:
        if not isinstance(headers, Mapping):
            raise TypeError(f"headers must map names to values, not be a {type(headers).__name__}")
        checked: dict[str, list[str]] = {}
        for name, given in headers.items():
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise ValueError("headers has a name that HTTP does not allow")
            if name.lower() in ("content-length", "transfer-encoding", "accept-encoding"):
                raise ValueError(f"headers must not set {name}, which the HTTP client sets")
            if name.lower() in self._reserved:
                raise ValueError(self._reserved[name.lower()])
            values = given if isinstance(given, list | tuple) else [given]
            checked.setdefault(name.lower(), []).extend(
                check_header_value(f"the header {name}", value) for value in values
            )
        return checked


def check_header_value(label: str, value: object) -> str:
    """Return a header's value, without the line end that a token read from a file has."""
    if not isinstance(value, str):
        raise TypeError(f"{label} must be a string, not a {type(value).__name__}")
    if not _VALUE.fullmatch(value.strip()):
        raise ValueError(f"{label} must be printable ASCII on one line")
    return value.strip()
