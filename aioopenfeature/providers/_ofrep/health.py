"""Whether an OFREP server is of any use, judged from its answers and from probes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from random import SystemRandom
from time import monotonic
from typing import TypeAlias

import anyio

from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature.errors import ErrorCode

Task: TypeAlias = Callable[[], Awaitable[None]]

BAD_CREDENTIALS = (401, 403)

#: Failures in a row, with no evaluation between them, that are more than bad luck.
_STREAK = 3
_FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 0.1, 2.0
#: Refusals that no probe confirms are forgotten after this long without another. A process that
#: gets no traffic while its status is ERROR would otherwise never recover.
_QUIET_SECONDS = 30.0
_random = SystemRandom()  # The shared generator is the application's, which may have seeded it.


class _State(Enum):
    UP = auto()
    #: The server answers, but evaluates nothing. Requests go on, since any one may be the first
    #: that it takes, and a flag that works must not wait for those that are broken.
    REFUSING = auto()
    #: The server is away, so evaluations fail without a request.
    DOWN = auto()


class Health:
    """Keeps a provider's status true to its server.

    Args:
        provider: Emits the changes of status.
        origin: The server's name in logs.
        probe: Asks the server, and gives its status. Raises `ConnectionError` if it is away.
        start: Runs a task in the background, and gives the scope that cancels it.
    """

    def __init__(
        self,
        provider: Provider,
        origin: str,
        probe: Callable[[], Awaitable[int]],
        start: Callable[[Task], anyio.CancelScope],
    ) -> None:
        self._provider = provider
        self._origin = origin
        self._probe = probe
        self._start = start
        self._state = _State.UP
        self._why = ""
        self._watcher: anyio.CancelScope | None = None
        self._warnings = Throttle()
        self._unanswered = 0
        self._refusals = 0
        self._refused_flags: set[str] = set()
        self._last_refusal = 0.0

    @property
    def outage(self) -> str | None:
        """Why no request is worth making, or None."""
        return self._why if self._state is _State.DOWN else None

    def warn(self, kind: object, why: str) -> None:
        self._warnings.warn(kind, "Flags fall back to their defaults: %s", why)

    def note_evaluation(self) -> None:
        """The server answered as OFREP says, if only that it has no such flag."""
        self._unanswered = 0
        if self._refusals and self._state is not _State.DOWN:
            self._recover()

    def note_no_answer(self, why: str) -> None:
        self._unanswered += 1
        if self._unanswered >= _STREAK and self._state is not _State.DOWN:
            self._fail(_State.DOWN, f"the server is down: {why}")
            self._watch(lambda: self._probe_while(BAD_CREDENTIALS))

    def note_refusal(self, flag: str, status: int, why: str) -> None:
        """The server answered with an error that OFREP does not define for a flag."""
        self.warn(status, why)
        self._unanswered = 0
        self._refusals += 1
        self._last_refusal = monotonic()
        if len(self._refused_flags) < _STREAK:
            self._refused_flags.add(flag)
        if self._refusals < _STREAK or self._state is not _State.UP:
            return
        why = f"the server refuses evaluations: {why}"
        if status == 401 or len(self._refused_flags) >= _STREAK:
            self._fail(_State.REFUSING, why)
        if self._watcher is None:
            self._watch(lambda: self._outlast_refusals(status, why))

    async def _outlast_refusals(self, status: int, why: str) -> None:
        """One flag can be broken alone. It is the server if a probe gets the same answer."""
        with suppress(Exception):
            if await self._probe() == status:
                self._fail(_State.REFUSING, why)
                return await self._probe_while((status, *BAD_CREDENTIALS))
        while (left := self._last_refusal + _QUIET_SECONDS - monotonic()) > 0:  # noqa: ASYNC110
            await anyio.sleep(left)

    async def _probe_while(self, statuses: tuple[int, ...]) -> None:
        """Return once a probe gets an answer that is none of these."""
        delay = _FIRST_PROBE_SECONDS
        while True:
            await anyio.sleep(delay * _random.uniform(0.5, 1))
            with suppress(Exception):
                if await self._probe() not in statuses:
                    return
            delay = min(delay * 2, _LONGEST_PROBE_SECONDS)

    def _watch(self, wait: Task) -> None:
        """Recover when `wait` returns. It runs in the background, so no evaluation waits for it."""

        async def watch() -> None:
            await wait()
            if not scope.cancel_called:
                self._recover()

        if self._watcher is not None:
            self._watcher.cancel()
        self._watcher = scope = self._start(watch)

    def _fail(self, state: _State, why: str) -> None:
        if state is not self._state:
            self._state, self._why = state, why
            self.warn(state, why)
            self._provider.emit(
                ProviderEvent.PROVIDER_ERROR, message=why, error_code=ErrorCode.GENERAL
            )

    def _recover(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
        self._watcher, self._unanswered, self._refusals = None, 0, 0
        self._refused_flags.clear()
        if self._state is not _State.UP:
            self._state = _State.UP
            logger.info("%s answers again", self._origin)
            self._provider.emit(ProviderEvent.PROVIDER_READY)
