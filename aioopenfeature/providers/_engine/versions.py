"""Semantic versions, for flagd's `sem_ver` and GO Feature Flag's queries."""

import re
from functools import lru_cache
from typing import Any, TypeAlias

from semver import Version

#: The major, minor and patch numbers, then the pre-release. Tuples sort as their versions do.
Precedence: TypeAlias = tuple[Any, ...]

_SHORT = re.compile(r"[0-9]+(\.[0-9]+)?(?=[-+]|\Z)")
_LONGEST = 256


def precedence(text: str, *, loose: bool = False) -> Precedence | None:
    """Read a version, or give None. A loose one may start with `v`, and be as short as `1.2`."""
    return _precedence(text, loose) if len(text) <= _LONGEST else None


# The library takes microseconds to parse or to compare, and an application meets few versions.
@lru_cache(4096)
def _precedence(text: str, loose: bool) -> Precedence | None:
    if loose:
        text = text[text.startswith(("v", "V")) :]
        if short := _SHORT.match(text):
            text = short[0] + (".0" if short[1] else ".0.0") + text[short.end() :]
    try:
        version = Version.parse(text)
    except ValueError:
        return None
    labels = version.prerelease.split(".") if version.prerelease else []
    order = [(0, int(label)) if label.isdigit() else (1, label) for label in labels]
    return (version.major, version.minor, version.patch, not labels, *order)
