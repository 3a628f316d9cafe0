"""What a set-up's spools hold, and whether this process could send it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal, Self

import attrs

from aioopenfeature._cli.instances import build, providers_of
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._core.config.toml import Config
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations
from aioopenfeature._delivery.spool.locks import Locks
from aioopenfeature._delivery.spool.survey import Backlog, survey

State = Literal["waiting", "in use", "not configured", "refused", "unreadable", "damaged"]
NOT_CONFIGURED = "no sink has this name and spool: set an exporter's name to it"


@attrs.frozen
class Holding:
    """The files of one sink that are in one state."""

    directory: str
    sink: str
    state: State
    #: None if they cannot be counted.
    events: int | None
    bytes: int
    #: For events that were refused, the cause.
    detail: str | None = None

    def explained(self, error: str | None) -> Self:
        return attrs.evolve(self, detail=error) if self.state == "waiting" else self


class Spools:
    def __init__(self, config: Config) -> None:
        self._config = config
        exporters = config.arguments.get("exporters", ())
        # This instance is never started: it only works out each lane's name and directory.
        api = build(config, providers_of(config), exporters, spooled=True)
        self._sinks = {
            (str(sink.directory), sink.name): sink
            for sink in Operations(api).sinks(providers_of(config))
            if sink.directory
        }
        found = {Path(directory) for directory, _ in self._sinks}
        if (shared := config.arguments.get("delivery", Delivery()).spool) is not None:
            found.add(Path(shared).expanduser().absolute())
        self.directories = sorted(found)

    def look(self) -> list[Holding]:
        holdings: dict[object, Holding] = {}
        for directory in self.directories:
            for holding in self._files_in(directory):
                key = holding.directory, holding.sink, holding.state, holding.detail
                if same := holdings.get(key):
                    events = holding.events and holding.events + (same.events or 0)
                    holding = attrs.evolve(holding, events=events, bytes=holding.bytes + same.bytes)
                holdings[key] = holding
        return list(holdings.values())

    def _files_in(self, directory: Path) -> Iterator[Holding]:
        try:
            names = sorted(os.listdir(directory))  # A glob would take a locked folder for empty.
        except FileNotFoundError:
            return
        backlogs, totals = list(survey(directory)), Counter[Path]()
        for backlog in backlogs:
            totals[backlog.path] += backlog.events
        for backlog in backlogs:
            if backlog.events or backlog.problem:
                state, detail = self._state_of(backlog)
                events = None if backlog.problem else backlog.events
                size = _size(backlog.path)
                if events:  # One file holds all that a sink has set aside, whatever the cause.
                    size = size * events // totals[backlog.path]
                yield Holding(str(directory), backlog.sink, state, events, size, detail)
        for name in names:
            if name.endswith(".damaged"):
                sink, detail = name.partition(".")[0], f"{name} was set aside, and is never sent"
                yield Holding(
                    str(directory), sink, "damaged", None, _size(directory / name), detail
                )

    def _state_of(self, backlog: Backlog) -> tuple[State, str | None]:
        if backlog.problem:
            return "unreadable", backlog.problem
        if backlog.refusal is not None:
            return "refused", backlog.refusal
        try:
            if _is_owned(backlog.path):
                return "in use", "a running process owns them, and is sending them"
        except OSError as error:
            return "unreadable", f"{error.filename}: {error.strerror}"
        if (str(backlog.path.parent), backlog.sink) not in self._sinks:
            return "not configured", NOT_CONFIGURED
        return "waiting", None

    def is_configured(self, holding: Holding) -> bool:
        return (holding.directory, holding.sink) in self._sinks

    def instance_for(self, holdings: Sequence[Holding]) -> OpenFeature | None:
        """Build an instance of only the sinks with a backlog, so no other can be in the way."""
        wanted = [
            self._sinks[one.directory, one.sink] for one in holdings if one.state == "waiting"
        ]
        if not wanted:
            return None
        providers = {
            domain: provider
            for domain, provider in providers_of(self._config).items()
            if any(sink.plugin is provider and sink.domain == domain for sink in wanted)
        }
        exporters = [
            exporter
            for exporter in self._config.arguments.get("exporters", ())
            if any(sink.plugin is exporter for sink in wanted)
        ]
        return build(self._config, providers, exporters, spooled=True)


def _is_owned(path: Path) -> bool:
    if not path.with_suffix(".lock").exists():  # Claiming would make one, as this user.
        return False
    with closing(Locks()) as locks:
        return not locks.acquire(path)


def _size(path: Path) -> int:
    """A file's size with its write-ahead log, which may hold most of it."""
    size = 0
    for side in ("", "-wal"):
        with suppress(FileNotFoundError):
            size += os.path.getsize(f"{path}{side}")
    return size
