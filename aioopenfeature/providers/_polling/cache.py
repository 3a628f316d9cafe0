"""The file that holds the last good flags, for a start that cannot get any.

Its first line is a JSON object, and the rest is the content just as the source gave it:

    format   1. A file with another number is ignored.
    source   The SHA-256 of the source's identity, which may itself have a secret.
    content  The SHA-256 of the rest of the file.
    updated  When these flags were first fetched, in RFC 3339.

Each write replaces the whole file in one step, so workers share it with no lock.
"""

import os
import re
import tempfile
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._model.log import Throttle

_FORMAT = 1
_MAX_HEADER_BYTES = 4096
#: Every flag has one of these fields, in flagd's format or in GO Feature Flag's.
_FLAG_FIELD = re.compile(rb"\b(variants|variations)\b")


class Saved(NamedTuple):
    content: bytes
    updated: datetime


class _Versioned(msgspec.Struct):
    format: int


class _Header(_Versioned):
    source: str
    content: str
    updated: Annotated[datetime, msgspec.Meta(tz=True)]


def as_path(name: str, given: object) -> Path:
    """Read a setting that names a file, so that a later change of directory does not move it."""
    text = check_text(name, os.fspath(given) if isinstance(given, os.PathLike) else given)
    return Path(text).expanduser().absolute()


class Cache:
    """`read` and `write` block. They warn of any trouble, and never raise it."""

    def __init__(self, path: object, identity: str) -> None:
        if isinstance(path, str) and "://" in path:
            raise ValueError("cache must be a file on this machine, not a URL")
        self.path = as_path("cache", path)
        self._source = sha256(os.fsencode(identity)).hexdigest()
        self._warnings = Throttle()

    def read(self) -> Saved | None:
        try:
            return self._read()
        except FileNotFoundError:
            return None
        except OSError as error:
            self.warn_ignored(f"it cannot be read ({error.strerror})")
        except ValueError as error:
            self.warn_ignored(str(error))
        return None

    def warn_ignored(self, why: str) -> None:
        self._warnings.warn(why, "The cache of flags %s is ignored: %s", self.path, why)

    def write(self, saved: Saved) -> None:
        with suppress(OSError, ValueError):
            if self._read().content == saved.content:  # Another worker has saved it.
                return
        header = _Header(_FORMAT, self._source, sha256(saved.content).hexdigest(), saved.updated)
        try:
            _check_replaceable(self.path)
            _replace(self.path, msgspec.json.encode(header) + b"\n" + saved.content)
        except OSError as error:
            message = "The cache of flags %s cannot be written: %s"
            self._warnings.warn("write", message, self.path, error.strerror)

    def _read(self) -> Saved:
        if self.path.exists() and not self.path.is_file():  # Opening a pipe would never return.
            raise ValueError("it is not a file")
        with self.path.open("rb") as file:
            # In a folder such as /tmp, anybody could have left flags for us to serve.
            if hasattr(os, "geteuid") and os.fstat(file.fileno()).st_uid not in (0, os.geteuid()):
                raise ValueError("it belongs to another user")
            header = _read_header(file.readline(_MAX_HEADER_BYTES))
            if header.source != self._source:
                raise ValueError("it holds the flags of another source")
            content = file.read()
        if sha256(content).hexdigest() != header.content:
            raise ValueError("it is damaged")
        return Saved(content, header.updated)


def _read_header(line: bytes) -> _Header:
    try:
        version = msgspec.json.decode(line, type=_Versioned).format
        header = msgspec.json.decode(line, type=_Header) if version == _FORMAT else None
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise ValueError("it is damaged") from None
    if header is None:
        raise ValueError(f"it has format {version}, which this release cannot read")
    return header


def _check_replaceable(path: Path) -> None:
    """Spare a device such as /dev/null, and a flag file that somebody took for a fallback."""
    if not path.exists():
        return
    if not path.is_file():
        raise OSError(0, "it is not a file")
    with suppress(PermissionError), path.open("rb") as file:
        start = file.read(_MAX_HEADER_BYTES)
        if not start.startswith(b'{"format":') and _FLAG_FIELD.search(start):
            raise OSError(0, "it looks like a flag file, so delete it or name another file")


def _replace(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, for its owner alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, hidden = tempfile.mkstemp(prefix=".flags-", suffix=".tmp", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)  # Or a power cut could leave the name with half the file.
        os.replace(hidden, path)
    except BaseException:
        os.unlink(hidden)
        raise
