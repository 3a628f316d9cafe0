"""An OFREP provider's requests on one event loop."""

from functools import partial
from time import monotonic
from typing import TypeAlias

import anyio

from aioopenfeature._concurrency.fork import abandon
from aioopenfeature._concurrency.loop import Loop
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._wire.http import HttpClient, Reply
from aioopenfeature.providers._ofrep.health import BAD_CREDENTIALS, Health, Task
from aioopenfeature.providers._ofrep.wire import (
    MAX_REPLY_BYTES,
    Answer,
    failure,
    is_refusal,
    read_answer,
    read_bulk,
)

#: A flag's escaped key, and the body that asks about it.
Question: TypeAlias = tuple[str, bytes]

#: The key that asks about every flag. The answer's value then maps each key to its own answer.
ALL_FLAGS = ""

_FLAGS = "/ofrep/v1/evaluate/flags"
#: A gateway's ways of saying that the server is away. A 500 may be about one flag alone.
_AWAY = (502, 503, 504)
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

    def __init__(self, provider: Provider, http: HttpClient, timeout: float) -> None:
        self._http = http
        self._timeout = timeout
        self._loop = Loop()
        self._tasks: dict[anyio.CancelScope, object] = {}
        self._task_ended = Signal()
        self._flights: dict[Question, _Flight] = {}
        self._health = Health(provider, http.origin, self._probe, self._start)
        self._paused_until = 0.0
        #: Why the session takes no evaluation, or None while it is open.
        self._closed: str | None = "the provider is starting"

    async def open(self) -> None:
        """See that the server is there and takes the credentials.

        Raises `ConnectionError` if it is away, and `PermissionError` if it refuses them.
        """
        await self._http.open()
        try:
            if (status := await self._probe()) in BAD_CREDENTIALS:
                raise PermissionError(self._http.describe(status))
        except BaseException as error:
            if isinstance(error, OSError):
                self._closed = str(error)
            await self._http.close()
            raise
        self._closed = None

    async def close(self) -> None:
        self._closed = _CLOSED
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
        if why := self._closed or self._health.outage:
            return failure(why)
        if (pause := self._paused_until - monotonic()) > 0:
            return failure(f"{self._http.origin} asked for no requests for another {pause:.1f} s")
        flight = self._flights.get(question)
        if flight is None:
            flight = self._flights[question] = _Flight()
            self._start(partial(self._evaluate, question, flight))
        await flight.done.wait()
        return flight.answer

    async def _evaluate(self, question: Question, flight: _Flight) -> None:
        try:
            flight.answer = await self._request(*question)
        except Exception as error:
            flight.answer = failure(f"asking {self._http.origin} raised {type(error).__name__}")
        finally:
            del self._flights[question]
            flight.done.set()

    async def _request(self, key: str, body: bytes) -> Answer:
        path = _FLAGS if key == ALL_FLAGS else f"{_FLAGS}/{key}"
        try:
            reply = await self._post(path, body, MAX_REPLY_BYTES)
        except ConnectionError as error:
            self._health.note_no_answer(str(error))
            return failure(str(error))
        summary = self._http.describe(reply.status)
        if reply.status == 429:
            self._health.warn(reply.status, summary)
        elif not is_refusal(reply):
            self._health.note_evaluation()
        elif key != ALL_FLAGS or reply.status == 401:  # A server need not offer bulk evaluation.
            self._health.note_refusal(key, reply.status, summary)
        return (read_bulk if key == ALL_FLAGS else read_answer)(reply, summary)

    async def _probe(self) -> int:
        if (pause := self._paused_until - monotonic()) > 0:
            await anyio.sleep(pause)
        # A bulk evaluation for nobody: it needs no flag's key, and puts no user in an experiment.
        return (await self._post(_FLAGS, b'{"context":{}}', 0)).status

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

    def _start(self, function: Task) -> anyio.CancelScope:
        scope = anyio.CancelScope()
        if self._closed:  # A request that ended as the session closed must leave no task behind.
            scope.cancel()

        async def task() -> None:
            try:
                with scope:
                    await function()
            finally:
                del self._tasks[scope]
                self._task_ended.notify()

        self._tasks[scope] = self._loop.spawn(task, "aioopenfeature OFREP")
        return scope
