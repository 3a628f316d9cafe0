"""What spreadsheets do to a CSV file: undone where that is certain, and refused where it is not.

Errors never quote a cell, which may hold personal data.
"""

import codecs
import math
import re
from datetime import UTC, datetime

import msgspec
from ibis import _

from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._reading.jsonl import tracked_value
from aioopenfeature.experiments._reading.log import END_OF_TIME, ReadingLog
from aioopenfeature.experiments._words import listing

#: How far down the header may be, under titles and blank rows.
LONGEST_TITLE = 50
WHY_NO_ROW_FITS = (
    "A spreadsheet may have split the file at the wrong separator or rewritten creationDate: "
    "use the original file"
)
_ORIGINAL = "use the original file, or import that column as text"
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_GROUPED = re.compile(r"(\d{1,3}(?:([.,' \xa0\u202f])\d{3})(?:\2\d{3})*|\d+)(?:(?!\2)[.,](\d+))?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
#: Spreadsheets write booleans in capitals, in their own language.
_TRUE = frozenset({"true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"})
_FALSE = frozenset({"false", "falsch", "faux", "falso", "onwaar"})


class CellError(Exception):
    """A cell cannot be read without guessing."""


class _Context(msgspec.Struct, rename="camel", gc=False):
    targeting_key: str | None = None


_decode_context = msgspec.json.Decoder(_Context).decode


def encoding_of(head: bytes) -> tuple[str, str]:
    """The encoding of a file that starts so, and its error handler. "Unicode text" is UTF-16."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16", "replace"
    return "utf-8-sig", "surrogateescape"


def is_workbook(head: bytes, path: str) -> bool:
    return head.startswith(b"PK") and path.lower().endswith((".xlsx", ".ods"))


class Repairer:
    """Puts the cells of one file back as an exporter writes them."""

    def __init__(self, path: str, log: ReadingLog) -> None:
        self._path = path
        self._log = log
        #: The user of each id that looks like a rounded number.
        self._owners: dict[str, str] = {}

    def repair(self, fields: dict[str, str]) -> bool:
        """Change a row's fields in place. False means that it is torn, or has no time."""
        get = fields.get
        times = _times(get("seconds"), get("milliseconds"))
        if times is None:
            return False
        if times[1] is None and get("milliseconds"):
            self._log.rounded.add(self._path)
        fields["seconds"] = "" if times[0] is None else str(times[0])
        fields["milliseconds"] = "" if times[1] is None else str(times[1])
        for name in ("user", "key", "variant", "id", "version", "assignment"):
            if not (cell := get(name, "")).isascii() and re.search("[\udc80-\udcff]", cell):
                raise CellError("the text is not UTF-8: save the file as 'CSV UTF-8'")
        _check_user(fields["user"], get("context"))
        self._check_id(get("id", "").strip(), fields["user"])
        if fields["kind"] == "tracking":
            value = _value(get("value", ""), get("details"))
            fields["value"] = "" if value is None else repr(value)
        elif get("failed", "false") not in ("true", "false"):
            self._repair_booleans(fields)
        return True

    def _check_id(self, event_id: str, user: str) -> None:
        """Rounded ids make duplicates of different events. But a caller's id may look rounded."""
        if _SCIENTIFIC.fullmatch(event_id) and (
            self._path in self._log.rounded or self._owners.setdefault(event_id, user) != user
        ):
            raise CellError(f"a spreadsheet has rounded eventId: {_ORIGINAL}")

    def _repair_booleans(self, fields: dict[str, str]) -> None:
        failed, variant = fields["failed"].strip(), fields.get("variant", "")
        if failed not in ("true", "false"):
            has_zeros = bool(re.fullmatch(r"0\d+", fields["user"]))
            self._log.resaved[self._path] = self._log.resaved.get(self._path) or has_zeros
        if failed.isupper() and variant.isupper() and variant.lower() in _TRUE | _FALSE:
            fields["variant"] = "true" if variant.lower() in _TRUE else "false"
        fields["failed"] = "true" if failed.lower() in _TRUE or failed == "1" else "false"


def check_leading_zeros(events: Events, log: ReadingLog) -> None:
    """Refuse exposures whose keys a spreadsheet took for numbers: `007` acts, and `7` was shown."""
    suspects = [path for path, has_zeros in log.resaved.items() if not has_zeros]
    if not suspects:
        return
    rows = events.select("kind", "user")
    exposed = rows.filter(_.kind == "feature").user
    padded = rows.filter(_.kind == "tracking", _.user.re_search(r"^0\d+$")).user
    shortened = padded.re_replace(r"^0+(\d)", r"\1")
    if (padded.notin(exposed.fill_null("")) & shortened.isin(exposed)).any().to_pyarrow().as_py():
        raise ValueError(
            f"a spreadsheet has dropped the leading zeros of user keys in {listing(suspects)}: "
            "use the original file, or import userKey as text"
        )


def _check_user(key: str, context: str | None) -> None:
    """Refuse a key that shows that it has been through a spreadsheet as a number."""
    if not key[:1].isdigit():
        return
    try:
        original = _decode_context(context).targeting_key if context else None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        original = None
    if original != key and (original or _SCIENTIFIC.fullmatch(key)):
        raise CellError(
            "userKey has been changed, as when a spreadsheet takes it for a number and drops "
            f"leading zeros or digits: {_ORIGINAL}"
        )


def _times(seconds: str | None, milliseconds: str | None) -> tuple[int | None, int | None] | None:
    """Read whichever of the two is there. None means that the row is torn, or has no time."""
    whole, exact = _time(seconds), _time(milliseconds)
    if whole is None and exact is None:
        if _SCIENTIFIC.fullmatch(seconds or "") or _SCIENTIFIC.fullmatch(milliseconds or ""):
            raise CellError(f"a spreadsheet has rounded the time: {_ORIGINAL}")
        return None
    if whole is None or exact is None or exact // 1000 == whole:
        return whole, exact
    if exact == whole:  # One unit in both columns. The number's size tells which.
        return None, exact
    if exact < 10**12:
        return None
    # Rounded milliseconds end in zeros. Otherwise it is the seconds that were rewritten.
    return (whole, None) if exact % 1000 == 0 else (None, exact)


def _time(cell: str | None) -> int | None:
    if not cell:
        return None
    if cell.isdecimal() and len(cell) < 15:
        return int(cell)
    cell = cell.strip()
    if _SCIENTIFIC.fullmatch(cell.upper()) and sum(map(str.isdigit, cell)) < 12:
        return None
    if (number := _number(cell)) is not None:
        return int(number) if 0 <= number < END_OF_TIME else None
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _value(cell: str, details: str | None) -> float | None:
    """The tracked number. The copy in the details' JSON is safe from spreadsheets, so it wins."""
    original = tracked_value(details) if details else None
    cell = cell.strip()
    number = _number(cell)
    if original is not None:
        if number is not None and number != original and not _is_rewritten(cell, number, original):
            raise CellError(
                "value and the value in trackingEventDetails differ: correct one, or delete "
                "one of the two columns"
            )
        return original
    if _AMBIGUOUS.fullmatch(cell):
        raise CellError("the comma in value could mark decimals or thousands: write it with a dot")
    if number is None and cell:
        raise CellError("value is not a number: write it as 1234.5, with no unit")
    return number


def _is_rewritten(cell: str, number: float, original: float) -> bool:
    """Whether rounding, or separators that were taken the other way, explain the difference."""
    if abs(number - original) <= 0.5 or math.isclose(number, original, rel_tol=0.01):
        return True
    return re.sub(r"\D", "", cell).strip("0") == re.sub(r"\D", "", repr(original)).strip("0")


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        match = _GROUPED.fullmatch(cell.removeprefix("-"))
    if match is None:
        return None
    digits = re.sub(r"\D", "", match[1])
    return float(f"{digits}.{match[3] or 0}") * (-1 if cell[0] == "-" else 1)
