"""CSV rows. Not by the `csv` module, which in Python 3.11.7 leaves a lone CR unquoted."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import msgspec

from aioopenfeature._contracts.checks import check_items, check_switch, check_text
from aioopenfeature.exporters._files.columns import COLUMNS, Columns

ColumnChoice: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]]

_FIRST = ("kind", "contextKind", "userKey", "creationDate", "key")
_LAST = ("eventId", "creationDateMs")
_DEFAULT_COLUMNS = {
    "feature": (*_FIRST, "variation", "value", "default", "source", *_LAST, "assignment"),
    "tracking": (*_FIRST, "value", "evaluationContext", "trackingEventDetails", *_LAST),
}

#: What starts a formula (full-width signs too), what a spreadsheet may trim from before one, and
#: the apostrophe itself, so that removing one leading apostrophe always gives the text back.
_RISKY_STARTS = frozenset(
    [*"=+-@\uff1d\uff0b\uff0d\uff20'", *map(chr, range(0x21)), *"\xa0\u3000\ufeff"]
)


def _as_text(text: str) -> str:
    return f"'{text}" if text[:1] in _RISKY_STARTS else text


class Csv:
    """Turns events into rows with the chosen columns."""

    def __init__(
        self, columns: ColumnChoice | None, delimiter: str, header: bool, kinds: Sequence[str]
    ) -> None:
        if len(check_text("delimiter", delimiter)) != 1 or delimiter in "\"'\r\n\0":
            raise ValueError(
                f"delimiter must be one character, and no quote or line end, not {delimiter!r}"
            )
        check_switch("header", header)
        self._columns = _choose_columns(columns, kinds)
        self._delimiter = delimiter
        self._header = header
        self._needs_quotes = re.compile(f'["\r\n{re.escape(delimiter)}]').search

    def header(self, kind: str) -> bytes:
        return self._join([self._quoted(list(self._columns[kind]))]) if self._header else b""

    def is_as_wide(self, kind: str, lines: Iterable[bytes]) -> bool:
        """Whether the row that these lines start with has as many cells as ours."""
        delimiters, quoted = 0, False
        for line in lines:
            for index, piece in enumerate(line.split(b'"')):
                quoted ^= index > 0
                delimiters += 0 if quoted else piece.count(self._delimiter.encode())
            if not quoted:
                break
        return delimiters + 1 == len(self._columns[kind])

    def rows(self, kind: str, lines: Sequence[bytes]) -> bytes:
        table = Columns(kind, lines)
        columns = [
            self._quoted(_cells(table, kind, name)) if name in COLUMNS[kind] else [""] * len(lines)
            for name in self._columns[kind]
        ]
        return self._join(zip(*columns, strict=True))

    def _quoted(self, cells: list[str]) -> list[str]:
        if not self._needs_quotes("".join(cells)):
            return cells
        return ['"' + c.replace('"', '""') + '"' if self._needs_quotes(c) else c for c in cells]

    def _join(self, rows: Iterable[Sequence[str]]) -> bytes:
        # Readers skip a blank line, so a row of one empty cell is written in quotes.
        return "".join([(self._delimiter.join(row) or '""') + "\n" for row in rows]).encode()


def _cells(table: Columns, kind: str, name: str) -> list[str]:
    if name == "value" and kind == "tracking":
        return [number or "" for number in table.numbers()]
    values = table[name]
    if name == "value":
        return [_as_text(msgspec.json.decode(v)) if v[0] == '"' else v for v in values]
    if name == "default":
        return ["true" if value else "false" for value in values]
    if name in ("creationDate", "creationDateMs"):
        return list(map(str, values))
    if _RISKY_STARTS.isdisjoint([value[:1] for value in values]):
        return values
    return list(map(_as_text, values))


def _choose_columns(choice: ColumnChoice | None, kinds: Sequence[str]) -> dict[str, Sequence[str]]:
    if choice is None:
        return dict(_DEFAULT_COLUMNS)
    if not isinstance(choice, Mapping):
        return dict.fromkeys(COLUMNS, _check_columns(choice, kinds))
    for kind in choice:
        if kind not in COLUMNS:
            raise ValueError(f"the keys of columns must be 'tracking' or 'feature', not {kind!r}")
    chosen = {kind: _check_columns(names, [kind]) for kind, names in choice.items()}
    return {**_DEFAULT_COLUMNS, **chosen}


def _check_columns(given: Sequence[str], kinds: Sequence[str]) -> Sequence[str]:
    names = check_items("columns", given)
    known = list(dict.fromkeys(name for kind in kinds for name in COLUMNS[kind]))
    if not names:
        raise ValueError("columns must not be empty")
    for name in names:
        if name not in known:
            raise ValueError(
                f"{' and '.join(kinds)} events have no column {name!r}; columns are {known}"
            )
        if names.count(name) > 1:
            raise ValueError(f"columns has {name!r} twice")
    return names
