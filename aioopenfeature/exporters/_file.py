"""Events in files on a local disk."""

import errno
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from pathlib import Path

from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._contracts.checks import check_count, check_seconds, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept, Exporter
from aioopenfeature._model.events import Event
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters._files.formats import LARGE_RARE_BATCHES, make_format
from aioopenfeature.exporters._files.names import Names
from aioopenfeature.exporters._files.parts import cut, unfinished
from aioopenfeature.exporters._files.rotation import RotatingFiles
from aioopenfeature.exporters._files.written import Written

#: Errors that pass with time, and so are no set-up mistake.
_OUTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)


class FileExporter(Exporter):
    """Writes events to files in a directory, one kind of event in each file.

    Args:
        directory: Where the files go. It is created if need be.
        format: `"jsonl"` (or `"json"`), `"csv"` or `"parquet"`, in any letter case.
        filename: A path inside the directory, with any of `{kind}`, `{format}`, `{date}`, `{hour}`,
            `{timestamp}`, `{hostname}`, `{pid}` and `{id}`.
        compression: `"gzip"` or `"none"`; for Parquet also `"zstd"`, and its default, `"snappy"`.
        rotate_bytes: The size that no file passes, unless one event does.
        rotate_seconds: The age after which a file gets no more events.
        columns: CSV columns: one list, or a list for each kind.
        delimiter: The character between CSV cells.
        header: Whether a CSV file starts with the names of its columns.
    """

    default_delivery = Delivery(batch_size=5_000)
    max_concurrency = 1

    def __init__(
        self,
        directory: str | os.PathLike[str],
        format: str = "jsonl",
        *,
        filename: str = "{kind}-{timestamp}-{id}.{format}",
        compression: str | None = None,
        rotate_bytes: int = 128 * 2**20,
        rotate_seconds: float = inf,
        columns: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        delimiter: str = ";",
        header: bool = True,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        super().__init__(name=name, kinds=kinds, delivery=delivery, accept=accept)
        self._directory = _check_directory(directory)
        self._format = make_format(format, compression, columns, delimiter, header, self.kinds)
        self._names = Names(filename, self._format, self.kinds)
        self._files = RotatingFiles(
            self._directory,
            self._names,
            self._format,
            check_count("rotate_bytes", rotate_bytes),
            check_seconds("rotate_seconds", rotate_seconds),
        )
        if self._format.ending is None:
            self.default_delivery = Delivery(**LARGE_RARE_BATCHES)
        self._thread = ThreadPool("file")
        self._written = Written()
        self._checked = False

    def _destination(self) -> str:
        kinds = ",".join(sorted(self.kinds))
        return f"{self._directory} {self._names.template} {self._format.name} {kinds}"

    async def open(self) -> None:
        try:
            await self._thread.run(self._files.check)
        except OSError as error:
            # Once the directory has worked, a failure is no mistake in the set-up.
            if self._checked or error.errno in _OUTAGES:
                raise RetryableError(self._explain(error)) from error
            raise OSError(error.errno, self._explain(error)) from error
        self._checked = True

    async def export(self, events: Sequence[Event]) -> None:
        stored: list[bytes] = []
        await self._thread.run(self._write, events, stored)
        stored.clear()  # The lane is about to hear of them, so they will not come again.

    async def close(self) -> None:
        # This also waits for a write that was given up on: the process must not exit during it.
        await self._thread.run(lambda: None)

    def _write(self, events: Sequence[Event], stored: list[bytes]) -> None:
        settings = self.effective_delivery
        parts = cut(events, self._names, settings.max_event_bytes)
        self._written.begin(stored, settings.batch_size)
        parts = [rest for part in parts if (rest := self._written.leave_out(part)).events]
        before = len(stored)
        try:
            for part in parts:
                for piece in self._files.write(part):
                    stored += piece.lines
        except OSError as error:
            left = [event for part in parts for event in part.events][len(stored) - before :]
            raise unfinished(self._explain(error), events, left) from error

    def _explain(self, error: OSError) -> str:
        return f"cannot write to the directory {self._directory}: {error.strerror or error}"


def _check_directory(directory: str | os.PathLike[str]) -> Path:
    if not isinstance(directory, str | os.PathLike):
        raise TypeError(f"directory must be a path, not a {type(directory).__name__}")
    text = check_text("directory", os.fspath(directory))
    if re.match(r"\w{2,}://", text):
        raise ValueError("directory must be a path, not a URL: ObjectStoreExporter takes those")
    if "\0" in text:
        raise ValueError("directory must not contain a NUL character")
    return Path(text).expanduser().absolute()
