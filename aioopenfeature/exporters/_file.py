"""Events in files on a local disk."""

import errno
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from pathlib import Path

from aioopenfeature._contracts.checks import check_count, check_seconds, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Exporter
from aioopenfeature._model.events import Event
from aioopenfeature._support.threads import ThreadPool
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters._files.formats import LARGE_RARE_BATCHES, make_format
from aioopenfeature.exporters._files.names import Names
from aioopenfeature.exporters._files.parts import cut, unfinished
from aioopenfeature.exporters._files.rotation import RotatingFiles
from aioopenfeature.exporters._files.steps import steps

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
    ) -> None:
        super().__init__(name=name, kinds=kinds, delivery=delivery)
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
            self.default_delivery = LARGE_RARE_BATCHES
        self._thread = ThreadPool("file")
        #: The ids stored from the latest batch. A call that the lane gave up on runs to its end in
        #: the thread, and then its events come again.
        self._stored: list[str] = []

    def _destination(self) -> str:
        kinds = ",".join(sorted(self.kinds))
        return f"{self._directory} {self._names.template} {self._format.name} {kinds}"

    async def open(self) -> None:
        try:
            await self._thread.run(self._files.check)
        except OSError as error:
            if error.errno in _OUTAGES:
                raise RetryableError(self._explain(error)) from error
            raise OSError(error.errno, self._explain(error)) from error

    async def export(self, events: Sequence[Event]) -> None:
        await self._thread.run(self._write, events)

    async def close(self) -> None:
        # This also waits for a write that was given up on: the process must not exit during it.
        await self._thread.run(lambda: None)

    def _write(self, events: Sequence[Event]) -> None:
        fresh = self._not_stored(events)
        if len(fresh) == len(events):
            self._stored = []
        parts = cut(fresh, self._names, self.effective_delivery.max_event_bytes)
        try:
            for part in parts:
                for piece in self._files.write(part):
                    for step in steps(piece):
                        self._stored += [event.id for event in step]
        except OSError as error:
            raise unfinished(self._explain(error), events, self._not_stored(events)) from error

    def _not_stored(self, events: Sequence[Event]) -> list[Event]:
        stored = {id for step in steps(self._stored) for id in step}
        return [event for step in steps(events) for event in step if event.id not in stored]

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
