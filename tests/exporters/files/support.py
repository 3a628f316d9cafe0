"""Making events, and reading files back with code that shares nothing with the writers."""

import csv
import errno
import gzip
import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime
from unittest import mock

import pytest

from aioopenfeature import EvaluationContext, ExposureEvent, TrackingEvent, TrackingEventDetails
from aioopenfeature.exporters._files import disk
from tests.support.pages import ROOT

#: Every way to write a file, as an exporter's options.
TEXT = {
    "jsonl": {"format": "jsonl"},
    "jsonl.gz": {"format": "jsonl", "compression": "gzip"},
    "csv": {"format": "csv"},
    "csv.gz": {"format": "csv", "compression": "gzip"},
}
FORMATS = {**TEXT, "parquet": {"format": "parquet"}}


def needs_parquet():
    pytest.importorskip("arro3.io")
    return pytest.importorskip("pyarrow.parquet")


def _at(when):
    return {"_time_ns": int(datetime.fromisoformat(when).timestamp()) * 10**9} if when else {}


def purchase(user="user-1", value=1.5, when=None, name="purchase", **fields):
    details = TrackingEventDetails(value, fields)
    return TrackingEvent(name, details, context=EvaluationContext(user), **_at(when))


def exposure(user="user-1", value=True, when=None, **fields):
    return ExposureEvent(
        "flag", value, "on", context=EvaluationContext(user), **_at(when), **fields
    )


def both(count):
    return [make(f"user-{number}") for number in range(count) for make in (purchase, exposure)]


def files(folder):
    """Everything in a folder, hidden files too, as sorted relative names."""
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def parse(name, data):
    """Give the rows of one file. CSV cells are text, with the formula guard taken off."""
    if name.endswith(".gz"):
        name, data = name.removesuffix(".gz"), gzip.decompress(data)
    if name.endswith(".parquet"):
        return needs_parquet().ParquetFile(io.BytesIO(data)).read().to_pylist()
    text = data.decode()
    assert text.endswith("\n")
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in text.splitlines()]
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=";", strict=True)
    return [dict(zip(header, [c.removeprefix("'") for c in row], strict=True)) for row in rows]


def rows(folder):
    return [row for name in files(folder) for row in parse(name, (folder / name).read_bytes())]


def ids(items):
    return sorted(item["eventId"] if isinstance(item, dict) else item.id for item in items)


def _json(value):
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _number(value):
    return value if type(value) in (int, float) else None


def as_parquet(wire):
    """The row that the docs promise for an event's wire form."""
    if wire["kind"] == "feature":
        nested = {name: _json(wire[name]) for name in ("value", "assignment") if name in wire}
        return {**wire, **nested, "numericValue": _number(wire["value"])}
    nested = {name: _json(wire[name]) for name in ("evaluationContext", "trackingEventDetails")}
    return {**wire, **nested, "value": _number(wire["trackingEventDetails"].get("value"))}


def as_csv(wire):
    row = {name: value for name, value in wire.items() if name != "version"}
    if wire["kind"] == "tracking":
        value = _number(wire["trackingEventDetails"].get("value"))
        row["value"] = "" if value is None else value
    return {name: value if isinstance(value, str) else _json(value) for name, value in row.items()}


STORED_AS = {"jsonl": None, "csv": as_csv, "parquet": as_parquet}


@contextmanager
def full_disk(after=0):
    """Let `after` writes through. Each later one stores half of its bytes, and fails."""
    write, calls = disk._write, []

    def fill(file, data):
        calls.append(None)
        if len(calls) <= after:
            return write(file, data)
        write(file, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch.object(disk, "_write", fill):
        yield


def python(script, *arguments):
    """Start a script in a process of its own, with the arguments in the list `args`."""
    prelude = "import json, sys; args = json.loads(sys.argv[1])\n"
    command = [sys.executable, "-c", prelude + script, json.dumps(arguments, default=str)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def output(process, code=0):
    with process:
        try:
            printed = process.communicate(timeout=170)[0]
        finally:
            process.kill()
    assert process.returncode == code
    return printed.decode()
