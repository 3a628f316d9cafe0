"""CSV cells, read through what spreadsheets do to them. Errors never quote a cell."""

import math
import re
from datetime import UTC, datetime

import msgspec

from aioopenfeature.experiments._jsonl import tracked_value
from aioopenfeature.experiments._log import END_OF_TIME

_ORIGINAL = "use the original file, or import that column as text"
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_GROUPED = re.compile(r"(\d{1,3}(?:([.,' \xa0\u202f])\d{3})(?:\2\d{3})*|\d+)(?:(?!\2)[.,](\d+))?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class CellError(Exception):
    """A cell cannot be read without guessing."""


class _Context(msgspec.Struct, rename="camel", gc=False):
    targeting_key: str | None = None


_decode_context = msgspec.json.Decoder(_Context).decode


def text(cell: str) -> str:
    """Take off the apostrophe with which the exporter keeps text from becoming a formula."""
    if not cell.isascii() and re.search("[\udc80-\udcff]", cell):
        raise CellError("the text is not UTF-8: save the file as 'CSV UTF-8'")
    return cell[1:] if cell[:1] == "'" and cell[1:] and not cell[1].isalnum() else cell


def user(cell: str, context: str | None) -> str:
    """The user key, unless it shows that it has been through a spreadsheet as a number."""
    key = text(cell)
    if key[:1].isdigit():
        try:
            original = _decode_context(context).targeting_key if context else None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            original = None
        if original != key and (original or _SCIENTIFIC.fullmatch(key)):
            raise CellError(
                "userKey has been changed, as when a spreadsheet takes it for a number and drops "
                f"leading zeros or digits: {_ORIGINAL}"
            )
    return key


def event_id(cell: str) -> str:
    """An id may be all digits. Rounded, different events would pass for duplicates."""
    if _SCIENTIFIC.fullmatch(cell := cell.strip()):
        raise CellError(f"a spreadsheet has rounded eventId: {_ORIGINAL}")
    return cell


def times(seconds: str | None, milliseconds: str | None) -> tuple[int | None, int | None] | None:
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


def value(cell: str, details: str | None) -> float | None:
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
