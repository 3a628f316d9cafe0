"""Events from CSV. Cells are read as exporters write them, once `spreadsheet` has repaired them."""

import csv
import re
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from typing import IO

import msgspec

from aioopenfeature.experiments._reading import goff_csv, spreadsheet
from aioopenfeature.experiments._reading.columns import ANONYMOUS, find_fields, lacking
from aioopenfeature.experiments._reading.goff_csv import EVENT_LINE, FIRST, Records
from aioopenfeature.experiments._reading.log import ForeignFileError, ReadingLog, Row

_LARGEST_CELL = 2**30
_LAST = ("eventId", "creationDateMs")
#: The columns of our files with no header. Since 0.1.0, exposures have gained `assignment`.
_OURS = {
    "feature": (*FIRST, "variation", "value", "default", "source", *_LAST),
    "tracking": (*FIRST, "value", "evaluationContext", "trackingEventDetails", *_LAST),
}
#: Our rows end in the milliseconds, or those and the assignment. GO Feature Flag's end in text.
_OUR_ENDING = re.compile(r'\W(\d{13}|\d+E\+12)"?(\W"?\{.*\}"?)?[;,\s]*$')
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Layout:
    """Where each field is in a row."""

    def __init__(self, header: Iterable[str]) -> None:
        names = list(header)
        self.places = {field: names.index(name) for field, name in find_fields(names).items()}
        self.width = max((n + 1 for n, name in enumerate(names) if name.strip()), default=0)

    @property
    def is_header(self) -> bool:
        return len(self.places.keys() - {"served", "context_kind"}) >= 3

    def fields(self, cells: list[str]) -> dict[str, str] | None:
        if len(cells) < self.width or any(cells[self.width :]):
            return None
        return {field: cells[place] for field, place in self.places.items()}


#: The layouts that a row may have: by its kind, or under None for all rows.
_Layouts = dict[str | None, list[_Layout]]


def read_csv(file: IO[str], path: str, log: ReadingLog, detailed: Container[str]) -> Iterator[Row]:
    """Give each event. Only those whose name is in `detailed` keep their details."""
    # The limit is the process's, and by default below the size of an event.
    csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_CELL))
    layouts, records = _begin(file, path)
    repairer = spreadsheet.Repairer(path, log)
    found = False
    for line, cells in records:
        fields = _fields(cells, layouts) if cells else None
        try:
            row = _row(fields, detailed) if fields and repairer.repair(fields) else None
        except spreadsheet.CellError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        if row is not None:
            found = True
            yield row
        elif cells and (header := _Layout(cells)).is_header and not lacking(header.places):
            layouts = {None: [header]}  # Files that were joined bring a header each.
        elif cells is None or any(cell.strip() for cell in cells):
            log.lines[path] += 1
    if not found and log.lines[path] > 1:
        if None not in layouts:
            raise ForeignFileError("CSV with no header, and not the default columns")
        raise ValueError(f"{path}: no row fits the header. {spreadsheet.WHY_NO_ROW_FITS}")


def _begin(file: IO[str], path: str) -> tuple[_Layouts, Records]:
    """Find the header or the first event."""
    for number, line in enumerate(islice(file, spreadsheet.LONGEST_TITLE), 1):
        if start := EVENT_LINE.match(line):
            sample = [line, *islice(file, spreadsheet.LONGEST_TITLE)]
            lines, delimiter = chain(sample, file), start[1]
            is_ours = any(map(_OUR_ENDING.search, sample))
            columns = _OURS if is_ours else goff_csv.COLUMNS
            layouts: _Layouts = {kind: [_Layout(names)] for kind, names in columns.items()}
            if not is_ours:
                return layouts, goff_csv.records(lines, delimiter, number - 1)
            layouts["feature"].insert(0, _Layout([*_OURS["feature"], "assignment"]))
            return layouts, _records(lines, delimiter, number - 1)
        for delimiter in dict.fromkeys([*";,\t|", *re.findall(r'[^\w"\r\n]', line[:200])]):
            layout = _Layout(next(csv.reader([line], delimiter=delimiter), []))
            if not layout.is_header:
                continue
            if not (missing := lacking(layout.places)):
                return {None: [layout]}, _records(file, delimiter, number)
            if layout.places.keys() & {"user", "seconds", "milliseconds"} and delimiter != " ":
                raise ForeignFileError(f"CSV with no column {missing}")
    raise ForeignFileError("neither JSON Lines, CSV nor Parquet of events")


def _records(lines: Iterable[str], delimiter: str, offset: int) -> Records:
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


def _fields(cells: list[str], layouts: _Layouts) -> dict[str, str] | None:
    """Name the cells of a row, unless it is no event."""
    for layout in layouts.get(None) or layouts.get(cells[0]) or []:
        if (fields := layout.fields(cells)) is not None:
            kind = fields.get("kind", "feature" if fields.get("variant") else "tracking")
            fields["kind"] = kind = kind.strip().lower()
            return fields if kind in ("feature", "tracking") else None
    return None


def _row(fields: dict[str, str], detailed: Container[str]) -> Row | None:
    get = fields.get
    variant = value = assignment = details = served = None
    key = _text(fields["key"])
    if fields["kind"] == "tracking":
        value = float(cell) if (cell := get("value")) else None
        details = get("details") if key in detailed else None
    elif "variant" not in fields:
        raise spreadsheet.CellError("evaluations need the column variation")
    else:
        variant = None if get("failed") == "true" else _text(fields["variant"])
        assignment = get("assignment")
        # A value may hold bytes that are not UTF-8. It is only compared, so they need not stop us.
        served = _text(get("served", "")).encode(errors="replace").decode()
    if (document := assignment or details) and not _is_object(document):
        return None
    return (
        fields["kind"],
        _text(fields["user"]),
        key,
        variant,
        _text(get("id", "")),
        int(cell) if (cell := get("seconds")) else None,
        int(cell) if (cell := get("milliseconds")) else None,
        value,
        _text(get("version", "")),
        assignment,
        details,
        served,
        ANONYMOUS if get("context_kind") == ANONYMOUS else None,
    )


def _text(cell: str) -> str:
    """Take off the apostrophe with which the exporter keeps text from becoming a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:] and not cell[1].isalnum() else cell


def _is_object(document: str) -> bool:
    try:
        _decode_object(document)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return True
