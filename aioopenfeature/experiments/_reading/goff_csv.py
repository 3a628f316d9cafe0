"""Rows of the CSV that GO Feature Flag writes, which has no header and no quotes."""

import csv
import re
from collections.abc import Iterator
from typing import TypeAlias

#: Each row with its line number, and None for each line that is not CSV.
Records: TypeAlias = Iterator[tuple[int, list[str] | None]]
FIRST = ("kind", "contextKind", "userKey", "creationDate", "key")
#: The columns of what `records` gives.
COLUMNS = {"feature": (*FIRST, "variation", "default"), "tracking": (*FIRST, "value")}
#: How a row starts, in its files and in ours. The group is the separator.
EVENT_LINE = re.compile(r'"?(?:feature|tracking)"?(\W)"?(?:user|anonymousUser)?"?\1')


def _default(line: str) -> str | None:
    ending = re.search(r'[;,\t|]"?(true|false)"?[;,\t|]"?\w*"?\W*$', line, re.IGNORECASE)
    return ending[1] if ending else None


def _in_feature_columns(cells: list[str]) -> bool:
    """Whether we wrote this tracking row with GO Feature Flag's nine columns for both kinds."""
    return len(cells) == 9 and not (cells[5] or cells[7] or cells[8])


def records(lines: Iterator[str], delimiter: str, offset: int) -> Records:
    """GO Feature Flag quotes nothing, so a flag's value may hold separators and line breaks."""
    start: list[str] | None = None
    for number, line in enumerate(lines, offset + 1):
        if EVENT_LINE.match(line):
            if start is not None:
                yield number - 1, None
            start = next(csv.reader([line], delimiter=delimiter))
        if start is None:
            yield number, [line]
        elif start[0] == "tracking" and _in_feature_columns(start):
            yield number, [*start[:5], start[6]]
            start = None
        elif start[0] == "tracking":
            # Its templates write the details as Go prints a map. With no key, a map is fifth.
            value = re.search(r"\Wmap\[(?:[^\[\]]* )?value:([-+.\de]+)(?: [^\[\]]*)?\]\s*$", line)
            whole = len(start) > 4 and not start[4].startswith(("map[", "<no value>"))
            yield number, [*start[:5], value[1] if value else ""] if whole else None
            start = None
        elif default := _default(line):
            yield number, [*start[:6], default]
            start = None
    if start is not None:
        yield number, None
