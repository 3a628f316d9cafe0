"""Events from CSV: ours, GO Feature Flag's, and either after a spreadsheet has saved it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from aioopenfeature.experiments import _cells
from aioopenfeature.experiments._columns import find_fields, lacking
from aioopenfeature.experiments._log import ForeignFileError, ReadingLog, Row

#: How far down the header may be, under titles and blank rows.
_LONGEST_TITLE = 50
_LARGEST_CELL = 2**30
_FIRST = ("kind", "contextKind", "userKey", "creationDate", "key")
_LAST = ("eventId", "creationDateMs")
#: The columns of our files with no header, and of what `_goff_records` gives.
_OURS = {
    "feature": (*_FIRST, "variation", "value", "default", "source", *_LAST),
    "tracking": (*_FIRST, "value", "evaluationContext", "trackingEventDetails", *_LAST),
}
_GOFF = {"feature": (*_FIRST, "variation", "default"), "tracking": (*_FIRST, "value")}
_EVENT_LINE = re.compile(r'"?(?:feature|tracking)"?(\W)"?(?:user|anonymousUser)?"?\1')
#: Our rows do. GO Feature Flag's end in text.
_ENDS_IN_MILLISECONDS = re.compile(r'\W(\d{13}|\d+E\+12)"?[;,\s]*$')
#: Spreadsheets write booleans in capitals, in their own language.
_TRUE = frozenset({"true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"})
_FALSE = frozenset({"false", "falsch", "faux", "falso", "onwaar"})


class _Layout:
    """Where each field is in a row."""

    def __init__(self, header: Iterable[str]) -> None:
        names = list(header)
        self.places = {field: names.index(name) for field, name in find_fields(names).items()}
        self.width = max((n + 1 for n, name in enumerate(names) if name.strip()), default=0)

    @property
    def is_header(self) -> bool:
        return len(self.places) >= 3


def read_csv(file: IO[str], path: str, log: ReadingLog) -> Iterator[Row]:
    # The limit is the process's, and by default below the size of an event.
    csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_CELL))
    layouts, records = _begin(file, path)
    found = False
    for line, cells in records:
        layout = layouts.get(None) or layouts.get(cells[0] if cells else "")
        try:
            row = _row(cells, layout, path, log) if cells and layout else None
        except _cells.CellError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        if row is not None:
            found = True
            yield row
        elif cells and (header := _Layout(cells)).is_header and not lacking(header.places):
            layouts = {None: header}  # Files that were joined bring a header each.
        elif cells is None or any(cell.strip() for cell in cells):
            log.lines[path] += 1
    if not found and log.lines[path] > 1:
        if None not in layouts:
            raise ForeignFileError("CSV with no header, and not the default columns")
        raise ValueError(
            f"{path}: no row fits the header. A spreadsheet may have split the file at the wrong "
            "separator or rewritten creationDate: use the original file"
        )


_Records = Iterator[tuple[int, list[str] | None]]


def _begin(file: IO[str], path: str) -> tuple[dict[str | None, _Layout], _Records]:
    """Find the header or the first event. Layouts are by kind, or under None for all rows."""
    for number, line in enumerate(islice(file, _LONGEST_TITLE), 1):
        if start := _EVENT_LINE.match(line):
            sample = [line, *islice(file, _LONGEST_TITLE)]
            lines, delimiter = chain(sample, file), start[1]
            if any(map(_ENDS_IN_MILLISECONDS.search, sample)):
                columns, records = _OURS, _records(lines, delimiter, number - 1)
            else:
                columns, records = _GOFF, _goff_records(lines, delimiter, number - 1)
            return {kind: _Layout(names) for kind, names in columns.items()}, records
        for delimiter in dict.fromkeys([*";,\t|", *re.findall(r'[^\w"\r\n]', line[:200])]):
            layout = _Layout(next(csv.reader([line], delimiter=delimiter), []))
            if not layout.is_header:
                continue
            if not (missing := lacking(layout.places)):
                return {None: layout}, _records(file, delimiter, number)
            if layout.places.keys() & {"user", "seconds", "milliseconds"} and delimiter != " ":
                raise ForeignFileError(f"CSV with no column {missing}")
    raise ForeignFileError("neither JSON Lines, CSV nor Parquet of events")


def _records(lines: Iterable[str], delimiter: str, offset: int) -> _Records:
    """Each row with its line number, and None for each line that is not CSV."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != " ")
    done = 0
    while True:
        try:
            for cells in reader:
                yield offset + done + 1, cells
                done = reader.line_num
            return
        except csv.Error:
            yield from ((offset + line + 1, None) for line in range(done, reader.line_num))
            done = reader.line_num


def _goff_default(line: str) -> str | None:
    ending = re.search(r'[;,\t|]"?(true|false)"?[;,\t|]"?\w*"?\W*$', line, re.IGNORECASE)
    return ending[1] if ending else None


def _in_feature_columns(cells: list[str]) -> bool:
    """Whether we wrote this tracking row with GO Feature Flag's nine columns for both kinds."""
    return len(cells) == 9 and not (cells[5] or cells[7] or cells[8])


def _goff_records(lines: Iterator[str], delimiter: str, offset: int) -> _Records:
    """GO Feature Flag quotes nothing, so a flag's value may hold separators and line breaks."""
    start: list[str] | None = None
    for number, line in enumerate(lines, offset + 1):
        if _EVENT_LINE.match(line):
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
        elif default := _goff_default(line):
            yield number, [*start[:6], default]
            start = None
    if start is not None:
        yield number, None


def _row(cells: list[str], layout: _Layout, path: str, log: ReadingLog) -> Row | None:
    if len(cells) < layout.width or any(cells[layout.width :]):
        return None
    get = {field: cells[place] for field, place in layout.places.items()}.get
    variant = get("variant", "")
    kind = get("kind", "feature" if variant else "tracking").strip().lower()
    if kind not in ("feature", "tracking"):
        return None
    times = _cells.times(get("seconds"), get("milliseconds"))
    if times is None:
        return None
    if times[1] is None and get("milliseconds"):
        log.rounded.add(path)
    user = _cells.user(get("user", ""), get("context"))
    key, event_id = _cells.text(get("key", "")), _cells.event_id(get("id", ""))
    if kind == "tracking":
        value = _cells.value(get("value", ""), get("details"))
        return kind, user, key, None, event_id, *times, value

    if "variant" not in layout.places:
        raise _cells.CellError("evaluations need the column variation")
    failed = get("failed", "false").strip()
    if failed not in ("true", "false"):
        log.resaved[path] = log.resaved.get(path) or bool(re.fullmatch(r"0\d+", user))
        if failed.isupper() and variant.isupper() and variant.lower() in _TRUE | _FALSE:
            variant = "true" if variant.lower() in _TRUE else "false"
    arm = None if failed.lower() in _TRUE or failed == "1" else _cells.text(variant)
    return kind, user, key, arm, event_id, *times, None
