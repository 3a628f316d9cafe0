"""Values that can be written in several ways: times in any zone, and ids as numbers or text."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Self

from aioopenfeature.providers._engine.nodes import Part, Warn

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.{0,24})?", re.ASCII | re.IGNORECASE)
#: Text with a leading zero or a plus sign is not how any program writes that number.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,39}")
_LARGEST_ID = 10**40
_MISMATCHED_ID = (
    "a list has the user's value, but as a number where that is text, or the reverse; the "
    "format's own engine does not match those, so write both the same way"
)


def instant(value: Any) -> datetime | None:
    """Read ISO 8601 text, as which a rule sees a `date` or a `datetime` too.

    A date stands for its midnight, and a time without an offset is in UTC.
    """
    if type(value) is not str or not _ISO_TIME.fullmatch(value):
        return None
    try:
        moment = datetime.fromisoformat(value.upper())
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def both_instants(a: Any, b: Any) -> tuple[datetime, datetime] | None:
    """Read two values as times, if both are."""
    if (second := instant(b)) and (first := instant(a)):
        return first, second
    return None


def other_spelling(value: Any) -> str | int | None:
    """Give an id that is a number as text, and one that is text as a number. Else give None."""
    if type(value) is str:
        return int(value) if _INTEGER.fullmatch(value) else None
    return str(value) if type(value) is int and abs(value) < _LARGEST_ID else None


class Respelt(Part, frozen=True):
    """Finds a value that a list has, but in another spelling.

    Args:
        matches_ids: With False, an id must be spelt as the list has it, or there is a warning.
    """

    times: frozenset[datetime]
    ids: frozenset[str | int | None]
    matches_ids: bool
    warn: Warn

    @classmethod
    def of(cls, items: Collection[Any], matches_ids: bool, warn: Warn) -> Self | None:
        """Give None if no item has another spelling."""
        times = frozenset(filter(None, map(instant, items)))
        ids = frozenset(map(other_spelling, items)) - {None}
        return cls(times, ids, matches_ids, warn) if times or ids else None

    def has(self, value: Any) -> bool:
        if type(value) in (str, int) and value in self.ids:
            if not self.matches_ids:
                self.warn(_MISMATCHED_ID)
            return self.matches_ids
        return bool(self.times) and instant(value) in self.times
