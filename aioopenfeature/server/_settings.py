"""Checking the arguments of `FlagServer`, so that a mistake raises at set-up."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping

#: An origin as browsers write it: in lower case, with no path, and with no default port.
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]+)?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
#: A regular expression that matches no text.
_NOTHING = r"(?!)"
#: What a client can put in a header.
_VISIBLE_ASCII = re.compile(r"[!-~]+")


class Patterns:
    """Glob patterns, such as `new-*`. Case matters, and with no pattern nothing matches."""

    def __init__(self, setting: str, patterns: Iterable[str]) -> None:
        globs = check_texts(setting, patterns)
        self.is_empty = not globs
        self._match = re.compile("|".join(map(fnmatch.translate, globs)) or _NOTHING).match

    def __contains__(self, name: str) -> bool:
        return self._match(name) is not None

    def select(self, names: Iterable[str]) -> Iterator[str]:
        return filter(self._match, names)


def check_texts(setting: str, given: object) -> list[str]:
    """Read a list of strings. An error never quotes one, because it may be a key."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise TypeError(f"{setting} must be a list of strings, not a {type(given).__name__}")
    texts = list(given)
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{setting} must hold strings, not a {type(text).__name__}")
        if not text.strip():
            raise ValueError(f"{setting} must not hold an empty string")
    return texts


def check_attributes(given: object) -> list[str]:
    names = check_texts("attributes", given)
    for name in names:
        if name in ("targetingKey", "targeting_key"):
            raise ValueError(f"attributes must not hold {name!r}: the user comes from identify")
        if "*" in name:
            raise ValueError(f"attributes must hold whole names, not a pattern such as {name!r}")
    return names


def check_origins(given: object) -> list[str]:
    origins = []
    for text in check_texts("origins", given):
        origin = text.strip().lower().removesuffix("/")
        if not _ORIGIN.fullmatch(origin):
            raise ValueError(
                f"origins must be such as 'https://shop.example', with no path and no '*', "
                f"not {text!r}"
            )
        scheme = origin.partition(":")[0]
        origins.append(origin.removesuffix(_DEFAULT_PORTS.get(scheme, "")))
    return origins


def check_keys(given: object) -> list[str]:
    # A secret that was read from a file tends to end in a newline.
    keys = [key.strip() for key in check_texts("api_keys", given)]
    if not all(map(_VISIBLE_ASCII.fullmatch, keys)):
        raise ValueError("api_keys must be ASCII with no spaces, so that a header can carry them")
    return keys


def check_domain(given: object) -> None:
    if not isinstance(given, str | None):
        raise TypeError(f"domain must be a string, not a {type(given).__name__}")


def check_rate(given: object) -> int:
    if not isinstance(given, int) or isinstance(given, bool):
        kind = type(given).__name__
        raise TypeError(f"max_events_per_minute must be a whole number, not a {kind}")
    if given < 1:
        raise ValueError(f"max_events_per_minute must be 1 or more, not {given}")
    return given
