"""What a set-up's spools hold, and whether this process could send it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import attrs

from aioopenfeature._cli.instances import build, providers_of
from aioopenfeature._core.binding import Binding
from aioopenfeature._core.config import Config
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._delivery.spool_file import Backlog, SpoolFile, survey

State = Literal["waiting", "in use", "not configured", "unreadable", "damaged"]


@attrs.frozen
class Pile:
    """The files of one sink that are in one state."""

    directory: str
    sink: str
    state: State
    #: None if they cannot be counted.
    events: int | None
    bytes: int
    detail: str | None = None

    def explained(self, error: str | None) -> Self:
        return attrs.evolve(self, detail=error) if self.state == "waiting" else self


class Spools:
    def __init__(self, config: Config) -> None:
        self._config = config
        exporters = config.arguments.get("exporters", ())
        # This instance is never started: it only works out each lane's name and directory.
        self._registry = build(
            config, providers_of(config), exporters, spooled=True
        )._runtime.registry
        self._lanes = {
            (str(lane.spool.directory), lane.name): binding
            for binding in self._registry.bindings
            for lane in binding.lanes
            if lane.spool
        }
        found = {Path(directory) for directory, _ in self._lanes}
        if (shared := self._registry.delivery.spool) is not None:
            found.add(Path(shared).expanduser().absolute())
        self.directories = sorted(found)

    def look(self) -> list[Pile]:
        piles: dict[object, Pile] = {}
        for directory in self.directories:
            for pile in self._files_in(directory):
                key = pile.directory, pile.sink, pile.state, pile.detail
                if same := piles.get(key):
                    events = pile.events and pile.events + (same.events or 0)
                    pile = attrs.evolve(pile, events=events, bytes=pile.bytes + same.bytes)
                piles[key] = pile
        return list(piles.values())

    def _files_in(self, directory: Path) -> Iterator[Pile]:
        try:
            names = sorted(os.listdir(directory))  # A glob would take a locked folder for empty.
        except FileNotFoundError:
            return
        for backlog in survey(directory):
            if backlog.events or backlog.problem:
                state, detail = self._state_of(backlog)
                events = None if backlog.problem else backlog.events
                size = _size(backlog.path)
                yield Pile(str(directory), backlog.sink, state, events, size, detail)
        for name in names:
            if name.endswith(".damaged"):
                sink, detail = name.partition(".")[0], f"{name} was set aside, and is never sent"
                yield Pile(str(directory), sink, "damaged", None, _size(directory / name), detail)

    def _state_of(self, backlog: Backlog) -> tuple[State, str | None]:
        if backlog.problem:
            return "unreadable", backlog.problem
        try:
            if _is_owned(backlog.path):
                return "in use", "a running process owns them, and is sending them"
        except OSError as error:
            return "unreadable", f"{error.filename}: {error.strerror}"
        if (str(backlog.path.parent), backlog.sink) not in self._lanes:
            return "not configured", "no sink has this name and spool: set an exporter's name to it"
        return "waiting", None

    def instance_for(self, piles: Sequence[Pile]) -> OpenFeature | None:
        """Build an instance of only the sinks with a backlog, so no other can be in the way."""
        wanted: set[Binding] = {
            self._lanes[pile.directory, pile.sink] for pile in piles if pile.state == "waiting"
        }
        if not wanted:
            return None
        providers = {
            domain: provider
            for domain, provider in providers_of(self._config).items()
            if self._registry.route(domain).binding in wanted
        }
        exporters = [
            exporter
            for exporter in self._config.arguments.get("exporters", ())
            if self._registry.find(exporter) in wanted
        ]
        return build(self._config, providers, exporters, spooled=True)


def _is_owned(path: Path) -> bool:
    if not path.with_suffix(".lock").exists():  # Claiming would make one, as this user.
        return False
    if file := SpoolFile.claim(path):
        file.release()
    return file is None


def _size(path: Path) -> int:
    """A file's size with its write-ahead log, which may hold most of it."""
    size = 0
    for side in ("", "-wal"):
        with suppress(FileNotFoundError):
            size += os.path.getsize(f"{path}{side}")
    return size
