"""The last good flags of a source. They outlive an outage, a loop's end and a fork."""

from collections.abc import Callable
from datetime import UTC, datetime
from math import inf
from random import SystemRandom
from time import monotonic
from typing import NamedTuple, TypeAlias

import anyio

from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._contracts.provider import HeldFlags, Provider
from aioopenfeature._model.log import logger
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature.providers._engine.flag_set import FlagSet
from aioopenfeature.providers._polling.cache import Cache, Saved
from aioopenfeature.providers._polling.source import Source

#: Compiles content, given the flags before it. It blocks, and raises as `Source.fetch` does.
Build: TypeAlias = Callable[[bytes, FlagSet | None], FlagSet]

_FAILURES = (OSError, ValueError)
#: How long a start waits for a server: if it has flags already, and if it has a cache of them.
_RESTART_SECONDS = 1.0
_CACHED_START_SECONDS = 2.0
#: A poll comes up to this share of the interval early, so that workers drift apart.
_JITTER = 0.2
_random = SystemRandom()  # The shared generator is the application's, which may have seeded it.


class NoFlagsError(ConnectionError):
    """A source has answered with no flags, which may be true or may hide its own outage.

    So `empty`, the set that it gave, is served only by a start that has nothing better.
    """

    def __init__(self, message: str, empty: FlagSet) -> None:
        super().__init__(message)
        self.empty = empty


class _Refused(NamedTuple):
    """Content that could not be built. It is not parsed again while it stays the same."""

    content: bytes
    error: Exception


class LiveFlags:
    """Polls a source, and keeps a provider's status and events true to it.

    Args:
        interval: Seconds between polls. With 0, the source is read only at a start.
        failures_before_stale: How many polls in a row must fail before the status is STALE.
    """

    def __init__(
        self,
        provider: Provider,
        source: Source,
        build: Build,
        *,
        interval: float,
        cache: Cache | None,
        failures_before_stale: int = 1,
    ) -> None:
        self._provider = provider
        self._source = source
        self._build = build
        self._interval = interval
        self._cache = cache
        self._failures_before_stale = failures_before_stale
        self._thread = ThreadPool("flags")
        #: None until the first good flags. It is replaced whole, so any thread may read it.
        self.current: FlagSet | None = None
        self.held: HeldFlags | None = None
        #: What `current` was built from. Times and sizes can miss an edit; this cannot.
        self._content: bytes | None = None
        self._refused: _Refused | None = None
        self._failures = 0
        self._last_failure: str | None = None
        #: The cause of being STALE that the provider has signalled since it was last started.
        self._signalled: str | None = None
        self._next_poll = -inf
        #: Until then, no start waits for a server again.
        self._next_wait = -inf
        #: Whether a start has stopped waiting for a server, and so left its look to `poll`.
        self._owes_a_look = False

    async def start(self, *, must_be_fresh: bool = False) -> None:
        """Get flags to serve. With none, or if they `must_be_fresh`, this raises as sources do."""
        self._signalled = None
        try:
            if self.current is None:
                await self._first_start()
            elif must_be_fresh:
                await self._take(await self._fetch())
            elif self._should_wait_for_newer():
                await self._refresh(_RESTART_SECONDS)
        except BaseException:
            await self._source.close()
            raise
        if self._why_stale() is not None:
            # Unless it has signalled READY itself, a provider is made READY after its start.
            self._provider.emit(ProviderEvent.PROVIDER_READY)
            self._signal_status()

    async def poll(self) -> None:
        while self._interval or self._owes_a_look:
            await anyio.sleep(max(0, self._next_poll - monotonic()))
            await self._refresh()
            self._signal_status()

    async def close(self) -> None:
        await self._source.close()

    async def _first_start(self) -> None:
        saved = await self._thread.run(self._cache.read) if self._cache else None
        if saved is not None:
            await self._start_with_cache(saved)
        if self.current is None:
            await self._start_without_cache()

    async def _start_with_cache(self, saved: Saved) -> None:
        """This leaves no flags if the source fails and the cache's flags are refused too."""
        try:
            await self._take(await self._fetch(_CACHED_START_SECONDS))
        except _FAILURES as error:
            if await self._restore(saved):
                self._failures = self._failures_before_stale
                self._note_failure(error)

    async def _start_without_cache(self) -> None:
        try:
            await self._take(await self._fetch())
        except NoFlagsError as error:
            # A provider that fails to start cannot track, and that may be all that it is there for.
            self.current = error.empty
            self.held = HeldFlags(error.empty.digest, datetime.now(UTC))
            self._last_failure = str(error)
            logger.warning("%s, so each evaluation gives its default", self._last_failure)

    def _should_wait_for_newer(self) -> bool:
        """A loop that serves one job may end before `poll` looks, so its start looks instead."""
        if not self._source.is_remote:
            return True
        if monotonic() < max(self._next_poll, self._next_wait):
            return False
        self._next_wait = monotonic() + self._interval
        return True

    async def _refresh(self, patience: float = inf) -> None:
        try:
            await self._take(await self._fetch(patience))
        except _FAILURES as error:
            self._note_failure(error)

    async def _fetch(self, patience: float = inf) -> bytes:
        """If a server outlasts our patience, the poll stays due, and so is made again at once."""
        with anyio.move_on_after(patience if self._source.is_remote else inf):
            try:
                content = await self._source.fetch()
            except _FAILURES:
                self._schedule_poll()
                raise
            self._schedule_poll()
            return content
        self._owes_a_look = True
        raise ConnectionError(f"no answer from {self._source.name} within {patience:g} s")

    def _schedule_poll(self) -> None:
        self._owes_a_look = False
        wait = self._interval * _random.uniform(1 - _JITTER, 1)
        self._next_poll = monotonic() + max(wait, self._source.retry_after)

    async def _take(self, content: bytes) -> None:
        """Serve this content, or raise why it cannot be served."""
        if content == self._content:
            self._note_success()
            return
        before, flags = self.current, await self._built(content)
        changed = await self._thread.run(flags.changes_from, before) if before else []
        updated = self.held.updated if self.held and not changed else datetime.now(UTC)
        saved = Saved(content, updated)
        if self._cache:  # This comes first, so that a loop's end cannot leave only it undone.
            await self._thread.run(self._cache.write, saved)
        self._serve(flags, saved)
        self._note_success()
        if changed:
            self._provider.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)

    async def _built(self, content: bytes) -> FlagSet:
        if self._refused is not None and self._refused.content == content:
            raise self._refused.error.with_traceback(None)
        try:
            return await self._thread.run(self._build, content, self.current)
        except _FAILURES as error:
            self._refused = _Refused(content, error)
            raise

    async def _restore(self, saved: Saved) -> bool:
        assert self._cache is not None
        try:
            flags = await self._thread.run(self._build, saved.content, None)
        except _FAILURES as error:
            self._cache.warn_ignored(str(error))
            return False
        self._serve(flags, saved)
        return True

    def _serve(self, flags: FlagSet, saved: Saved) -> None:
        self.current, self._content, self._refused = flags, saved.content, None
        self.held = HeldFlags(flags.digest, saved.updated)

    def _note_success(self) -> None:
        self._failures, self._last_failure = 0, None
        self._signal_status()

    def _note_failure(self, error: Exception) -> None:
        self._failures += 1
        if str(error) != self._last_failure:
            self._last_failure = str(error)
            logger.warning("The last good flags stay in use: %s", self._last_failure)

    def _why_stale(self) -> str | None:
        return self._last_failure if self._failures >= self._failures_before_stale else None

    def _signal_status(self) -> None:
        why = self._why_stale()
        if why == self._signalled:
            return
        self._signalled = why
        if why is None:
            logger.info("%s gives good flags again", self._source.name)
            self._provider.emit(ProviderEvent.PROVIDER_READY)
        else:
            self._provider.emit(ProviderEvent.PROVIDER_STALE, message=why)
