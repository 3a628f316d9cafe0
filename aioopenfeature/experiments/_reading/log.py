"""What the readers passed over, kept so that the report can show it."""

from collections import Counter
from typing import TypeAlias

import attrs

from aioopenfeature.experiments._words import counted, visible

_Text: TypeAlias = str | None
_Time: TypeAlias = int | None
#: An event read from text: kind, user, key, variation, id, seconds, milliseconds, value, version,
#: assignment, details, the flag's value, and the context's kind.
Row: TypeAlias = tuple[
    str, str, str, _Text, _Text, _Time, _Time, float | None, _Text, _Text, _Text, _Text, _Text
]
#: No time of an event reaches this, in seconds or in milliseconds.
END_OF_TIME = 10**14
_MOST_NAMED = 5


class ForeignFileError(Exception):
    """The file is not one of events. The message says what it is instead."""


@attrs.define
class ReadingLog:
    #: The reason for skipping each file.
    files: dict[str, str] = attrs.Factory(dict)
    #: The number of unreadable lines in each file.
    lines: Counter[str] = attrs.Factory(Counter)
    #: Compressed files that end early or are damaged.
    cut_short: set[str] = attrs.Factory(set)
    #: CSV files in which a spreadsheet has rounded the milliseconds away.
    rounded: set[str] = attrs.Factory(set)
    #: CSV files of exposures that a spreadsheet has saved, and whether a key still starts with 0.
    resaved: dict[str, bool] = attrs.Factory(dict)

    def with_unusable(self, rows: int) -> "ReadingLog":
        """A copy that also counts the rows which a query found to be no events."""
        unusable = Counter({"rows with no kind, key or time": rows})
        return attrs.evolve(self, lines=self.lines + unusable)

    def warnings(self) -> list[str]:
        found = []
        if self.files:
            names = _some([f"{name} ({reason})" for name, reason in self.files.items()])
            found.append(f"Skipped {counted(len(self.files), 'file')}: {names}.")
        if self.lines:
            names = _some([f"{count:,} in {name}" for name, count in self.lines.items()])
            lines = counted(self.lines.total(), "torn or unreadable line")
            found.append(f"Skipped {lines}: {names}.")
        if self.cut_short:
            names = _some(sorted(self.cut_short))
            found.append(f"Read only the start of unfinished or damaged gzip: {names}.")
        if self.rounded:
            found.append(
                f"A spreadsheet has rounded creationDateMs in {_some(sorted(self.rounded))}, so "
                "whole seconds were used: an event in the second of an exposure counts as after it."
            )
        return found


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return visible(", ".join(items[:_MOST_NAMED])) + more
