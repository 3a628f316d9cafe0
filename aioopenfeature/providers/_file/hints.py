"""Hints for errors of syntax."""


def hint_at(text: str, line: int, column: int, hints: dict[str, str]) -> str:
    """Name the likely cause of a syntax error, going by the character at which it was found."""
    lines = [*text.split("\n", line + 1)[: line + 1], ""]
    hint = hints.get(lines[min(line, len(lines) - 1)][column : column + 1])
    if hint is None and "\xa0" in "".join(lines[-3:]):
        hint = "this line or the one above has a no-break space"
    return f" ({hint})" if hint else ""
