"""Events in files on a local disk."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Exporter
from aioopenfeature._model.events import Event
from aioopenfeature._support.encoding import encode_lines
from aioopenfeature._support.threads import ThreadPool


class FileExporter(Exporter):
    """Writes events to JSON Lines files in `directory`, one kind of event in each."""

    max_concurrency = 1

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
    ) -> None:
        super().__init__(name=name, kinds=kinds, delivery=delivery)
        self._directory = Path(directory).absolute()
        self._threads = ThreadPool("file")
        self._suffix = ""

    def _destination(self) -> str:
        return str(self._directory)

    async def open(self) -> None:
        self._suffix = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(8).hex()}"
        await self._threads.run(self._directory.mkdir, parents=True, exist_ok=True)

    async def export(self, events: Sequence[Event]) -> None:
        await self._threads.run(self._write, events)

    def _write(self, events: Sequence[Event]) -> None:
        data = encode_lines(events, self._settings.max_event_bytes).splitlines(keepends=True)
        for kind in KINDS:
            lines = [line for line, event in zip(data, events, strict=True) if event.kind == kind]
            if lines:
                with open(self._directory / f"{kind}-{self._suffix}.jsonl", "ab") as file:
                    file.write(b"".join(lines))
