"""What commands print: results on stdout, and everything else on stderr."""

import json
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

#: Goes back to the start of a terminal's line and erases it: it may be showing progress.
_ERASE = "\r\x1b[K"


class Failure(Exception):
    """A command did not do what it was asked to. The message is its one line on stderr."""


def one_line(text: object) -> str:
    """Keep text from a file or a server on its line, and out of the terminal's controls."""
    joined = re.sub(r"\s*[\r\n]\s*", " ", str(text).strip())
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in joined)


def complain(message: str, level: str = "error") -> None:
    sys.stdout.flush()
    erase = _ERASE if sys.stderr.isatty() and sys.platform != "win32" else ""
    print(f"{erase}aioopenfeature: {level}: {one_line(message)}", file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns. Numbers go to the right, and so does a column's heading with them."""
    cells = [[f"{c:,}" if isinstance(c, int) else one_line(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(c, int) for c in column) for column in zip(*rows, strict=True)]
    for row in cells:
        padded = (
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        )
        print("  ".join(padded).rstrip())


class _Log(logging.Handler):
    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self.held: dict[str, None] | None = None if verbose else {}

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "openfeature_event"):  # This is where a `log` exporter's events go.
            print(record.getMessage(), file=sys.stderr)
        elif record.levelno >= logging.WARNING:
            if self.held is None:
                complain(record.getMessage(), "warning")
            else:
                self.held[record.getMessage()] = None


@contextmanager
def showing_warnings(verbose: bool) -> Iterator[None]:
    """Print each logged warning as one line, with no traceback.

    Unless `verbose`, they wait for the command's end, and an error takes their place: they would
    say the same thing in several ways.
    """
    handler, root = _Log(verbose), logging.getLogger()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
    for message in handler.held or ():
        complain(message, "warning")
