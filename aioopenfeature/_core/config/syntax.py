"""Parsing a TOML file, with a hint for each slip that editors and people commonly make."""

import json
import re
import tomllib
from typing import Any

_BYTE_ORDER_MARK = "\ufeff"
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d]")
#: White space other than a space or a tab, or a character of no width.
_INVISIBLE = re.compile(r"[^\S \t]|[\u200b\ufeff]")
_UNQUOTED_VARIABLE = re.compile(r"=\s*\$\{")


def parse(data: bytes) -> dict[str, Any]:
    """Return the file's top table, or raise a `ValueError` that names the line at fault."""
    try:
        # Windows PowerShell saves as UTF-16, which this function tells from UTF-8.
        text = data.decode(json.detect_encoding(data)).lstrip(_BYTE_ORDER_MARK)
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {number} is not UTF-8: save the file as UTF-8") from None
    text = re.sub(r"\r+\n?", "\n", text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _hint_for(_line_of(error, text))
        raise ValueError(f"not valid TOML: {error}{hint}") from None


def _line_of(error: tomllib.TOMLDecodeError, text: str) -> str:
    lines = text.split("\n")
    # Before Python 3.14, only the message has the number. It has none at the end of the file.
    if found := re.search(r"at line (\d+)", str(error)):
        return lines[int(found[1]) - 1]
    return lines[-1]


def _hint_for(line: str) -> str:
    if _CURLY_QUOTE.search(line):
        return "; use straight quotes, not curly ones"
    if _INVISIBLE.search(line):
        return "; the line has an invisible character, such as a no-break space"
    if _UNQUOTED_VARIABLE.search(line):
        return '; put a variable in quotes, even for a number: "${NAME}"'
    if "\\" in line:
        return "; put backslashes in 'single quotes'"
    return ""
