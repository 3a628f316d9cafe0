"""An OFREP provider's requests on one event loop, and its view of the server's health."""

from collections.abc import Awaitable, Callable
from functools import partial
from random import uniform
from time import monotonic
from typing import TypeAlias
from urllib.parse import unquote

import anyio

from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature._support.http import HttpClient, Reply
from aioopenfeature._support.loop import Loop
from aioopenfeature._support.process import abandon
from aioopenfeature._support.signal import Signal
from aioopenfeature.errors import ErrorCode, GeneralError, ProviderFatalError
from aioopenfeature.providers._ofrep_wire import MAX_REPLY_BYTES, Answer, failure, read_answer

#: A flag's escaped key, and the body that asks about it.
Question: TypeAlias = tuple[str, bytes]

_FLAGS = "/ofrep/v1/evaluate/flags"
#: A gateway's ways of saying that the server is away. A 500 may be about one flag alone.
_AWAY = (502, 503, 504)
_FAILURES_BEFORE_DOWN = 3
_FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 0.1, 2.0
#: The pause after a 429 that names none.
_DEFAULT_PAUSE = 1.0
_CLOSED = "the provider has been shut down"


class _Flight:
    """A request under way, and then its answer."""

    def __init__(self) -> None:
        self.done = anyio.Event()
        self.answer = failure(_CLOSED)


class Session:
    """Each request is a task of its own, so a caller that leaves costs the others nothing."""

    def __init__(self, provider: Provider, http: HttpClient, timeout: float, in_bulk: bool) -> None:
        self._provider = provider
        self._http = http
        self._timeout = timeout
        self._in_bulk = in_bulk
        self._loop = Loop()
        self._tasks: dict[anyio.CancelScope, object] = {}
        self._task_ended = Signal()
        self._flights: dict[Question, _Flight] = {}
        self._warnings = Throttle()
        self._failures = 0
        self._paused_until = 0.0
        #: Why no evaluation is attempted, or None while the server is up.
        self._down: str | None = "the provider is starting"

    async def open(self) -> None:
        """See that the server is there and takes the credentials."""
        await self._http.open()
        try:
            status = (await self._probe()).status
            if status in (401, 403):
                raise ProviderFatalError(self._http.describe(status))
        except BaseException as error:
            await self._http.close()
            if isinstance(error, ConnectionError):
                self._down = str(error)
                raise GeneralError(self._down) from None
            raise
        self._down = None

    async def close(self) -> None:
        self._down = _CLOSED
        for scope in self._tasks:
            scope.cancel()
        await self._task_ended.wait_until(lambda: not self._tasks)
        await self._http.close()

    def abandon(self) -> None:
        """Leave the tasks of a parent process, or of a loop that is gone, as they are."""
        if self._tasks:
            abandon(self)

    async def ask(self, question: Question) -> Answer:
        """Get an answer. Equal questions that overlap share a request."""
        if refusal := self._refusal():
            return refusal
        flight = self._flights.get(question)
        if flight is None:
            flight = self._flights[question] = _Flight()
            self._start(partial(self._evaluate, question, flight))
        await flight.done.wait()
        return flight.answer

    def _refusal(self) -> Answer | None:
        if self._down is not None:
            return failure(self._down)
        pause = self._paused_until - monotonic()
        if pause > 0:
            return failure(f"{self._http.origin} asked for no requests for another {pause:.1f} s")
        return None

    async def _evaluate(self, question: Question, flight: _Flight) -> None:
        try:
            flight.answer = await self._request(*question)
        except Exception as error:
            flight.answer = failure(f"asking {self._http.origin} raised {type(error).__name__}")
        finally:
            del self._flights[question]
            flight.done.set()

    async def _request(self, key: str, body: bytes) -> Answer:
        path = _FLAGS if self._in_bulk else f"{_FLAGS}/{key}"
        try:
            reply = await self._post(path, body, MAX_REPLY_BYTES)
        except ConnectionError as error:
            self._count_failure(str(error))
            return failure(str(error))
        self._failures = 0
        summary = self._http.describe(reply.status)
        if reply.status in (401, 403, 429):  # Every flag now gives its default: somebody must know.
            self._warnings.warn(reply.status, "Flags fall back to their defaults: %s", summary)
        return read_answer(reply, summary, unquote(key) if self._in_bulk else None)

    async def _probe(self) -> Reply:
        # A bulk evaluation for nobody: it needs no flag's key, and puts no user in an experiment.
        return await self._post(_FLAGS, b'{"context":{}}', 0)

    async def _post(self, path: str, body: bytes, read: int) -> Reply:
        """Raises `ConnectionError` for every sign that the server is away."""
        with anyio.move_on_after(self._timeout):
            reply = await self._http.post(body, path=path, read=read)
            if reply.status == 429 or (reply.status == 503 and reply.retry_after):
                pause = _DEFAULT_PAUSE if reply.retry_after is None else reply.retry_after
                self._paused_until = max(self._paused_until, monotonic() + pause)
            if reply.status in _AWAY:
                raise ConnectionError(self._http.describe(reply.status))
            return reply
        raise ConnectionError(f"no answer from {self._http.origin} within {self._timeout:g} s")

    def _count_failure(self, why: str) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_BEFORE_DOWN and self._down is None:
            self._down = f"the server is down: {why}"
            self._warnings.warn("down", "Flags fall back to their defaults: %s", self._down)
            self._provider.emit(
                ProviderEvent.PROVIDER_ERROR, message=self._down, error_code=ErrorCode.GENERAL
            )
            self._start(self._await_recovery)

    async def _await_recovery(self) -> None:
        """Probe in the background, so that no evaluation waits to learn that it is still down."""
        delay = _FIRST_PROBE_SECONDS
        while True:
            await anyio.sleep(max(delay * uniform(0.5, 1), self._paused_until - monotonic()))
            try:
                await self._probe()
                break
            except Exception:
                delay = min(delay * 2, _LONGEST_PROBE_SECONDS)
        self._down, self._failures = None, 0
        logger.info("%s answers again", self._http.origin)
        self._provider.emit(ProviderEvent.PROVIDER_READY)

    def _start(self, function: Callable[[], Awaitable[None]]) -> None:
        scope = anyio.CancelScope()

        async def task() -> None:
            try:
                with scope:
                    await function()
            finally:
                del self._tasks[scope]
                self._task_ended.notify()

        self._tasks[scope] = self._loop.spawn(task, "aioopenfeature OFREP")
