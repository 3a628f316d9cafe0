"""Semantic versions, for flagd's `sem_ver` and GO Feature Flag's queries."""

import re
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any, TypeAlias

from semver import Version

#: The major, minor and patch numbers, then the pre-release. Tuples sort as their versions do.
Precedence: TypeAlias = tuple[Any, ...]

_SHORT = re.compile(r"[0-9]+(\.[0-9]+)?(?=[-+]|\Z)")
_LONGEST = 256


class Spelling(StrEnum):
    """The forms of a version that an engine takes. Each includes those before it."""

    FULL = auto()  #: 1.2.3-rc.1
    SHORT = auto()  #: v1.2
    SHORT_WITH_LABEL = auto()  #: v1.2-rc.1


def precedence(text: str, spelling: Spelling = Spelling.FULL) -> Precedence | None:
    """Read a version, or give None."""
    return _precedence(text, spelling) if len(text) <= _LONGEST else None


# The library takes microseconds to parse or to compare, and an application meets few versions.
@lru_cache(4096)
def _precedence(text: str, spelling: Spelling) -> Precedence | None:
    if spelling is not Spelling.FULL:
        text = text[text.startswith(("v", "V")) :]
        short = _SHORT.match(text)
        if short and (short[0] == text or spelling is Spelling.SHORT_WITH_LABEL):
            text = short[0] + (".0" if short[1] else ".0.0") + text[short.end() :]
    try:
        version = Version.parse(text)
    except ValueError:
        return None
    labels = version.prerelease.split(".") if version.prerelease else []
    order = [(0, int(label)) if label.isdigit() else (1, label) for label in labels]
    return (version.major, version.minor, version.patch, not labels, *order)
