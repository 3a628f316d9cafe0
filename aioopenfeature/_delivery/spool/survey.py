"""Looking at a spool's directory from outside, without changing what it holds."""

import errno
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile

import attrs

from aioopenfeature._delivery.spool import refused as spool_refused
from aioopenfeature._delivery.spool.file import (
    NewerFormatError,
    connect,
    files_of,
    has_tables,
    stem_of,
)
from aioopenfeature._model.log import logger

#: These errors may pass, so they are no set-up mistake.
_DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EFBIG)
#: Each of these gives rows of a sink, a count of events, and the cause of their refusal.
_WAITING = "SELECT name, (SELECT total(events) FROM chunks), NULL FROM sink"
_REFUSED = "SELECT sink, sum(events), cause FROM refused GROUP BY sink, cause ORDER BY min(id)"


@attrs.frozen
class Backlog:
    """Events in one file that wait, or that were set aside for one cause."""

    path: Path
    sink: str
    events: int
    refusal: str | None = None
    #: Why the file cannot be read, if it cannot.
    problem: str | None = None


def survey(directory: Path, skip: Collection[str] = ()) -> Iterator[Backlog]:
    """Look at the files of every sink but those in `skip`, whoever owns them."""
    skipped_prefixes = tuple(f"{stem_of(sink)}." for sink in skip)
    refused_files = sorted(directory.glob(f"*{spool_refused.SUFFIX}"))
    for path in (*files_of(directory), *refused_files):
        if path.name.startswith(skipped_prefixes):
            continue
        try:
            yield from _backlogs_in(path)
        except (OSError, sqlite3.Error, NewerFormatError) as error:
            if path.exists():  # Otherwise its owner has just emptied and deleted it.
                stem = path.name.partition(".")[0]
                yield Backlog(path, stem, 0, problem=str(error))


def _backlogs_in(path: Path) -> list[Backlog]:
    try:
        return _read(path, "mode=ro")
    except sqlite3.OperationalError:
        # A full disk has no room for the log's shared index. This reads the file without its log.
        return _read(path, "immutable=1")


def _read(path: Path, options: str) -> list[Backlog]:
    query = _REFUSED if path.suffix == spool_refused.SUFFIX else _WAITING
    with closing(connect(path, options)) as db:
        rows = db.execute(query).fetchall() if has_tables(db, path) else []
    return [Backlog(path, sink, int(count), cause) for sink, count, cause in rows]


def report_orphans(directory: Path, sinks: Collection[str]) -> None:
    """Warn of the backlogs that belong to none of these sinks."""
    waiting = Counter[str]()
    for backlog in survey(directory, skip=sinks):
        waiting[backlog.sink] += backlog.events
    message = "The spool in %s holds %d event(s) for %r, which is not configured. They are kept"
    for sink, count in waiting.items():
        if count:
            logger.warning(message, directory, count, sink)


def check_directory(directory: Path) -> OSError | None:
    """Make the directory, and return why it cannot be used if that is a set-up mistake."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError as error:
        if error.errno not in _DISK_TROUBLE:
            why = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
            return type(error)(f"cannot use {directory} as the spool: {why}")
    return None
