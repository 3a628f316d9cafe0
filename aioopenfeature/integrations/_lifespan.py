"""Starting and stopping an instance around an ASGI application's own lifespan."""

import sys
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from aioopenfeature import OpenFeature
from aioopenfeature.integrations._shared import Lifetime, logger

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
#: Each framework has its own types for the three arguments.
App: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]


class Lifespan:
    """Stands between the server and the application for one run of the lifespan protocol.

    A server may exit as soon as it hears the last message, so the instance stops before that is
    passed on. Whatever part of the protocol the application leaves out is played for it.
    """

    def __init__(self, api: OpenFeature, receive: Receive, send: Send) -> None:
        self._lifetime = Lifetime(api)
        self._from_server = receive
        self._to_server = send
        #: The start-up message, until the application asks for it.
        self._startup: Message | None = None
        self._is_serving = False
        self._is_shutting_down = False
        self._is_over = False
        self._last_word: Message = {"type": "lifespan.shutdown.complete"}

    async def run(self, app: App, scope: Scope) -> None:
        self._startup = await self._from_server()
        try:
            await self._lifetime.begin()
        except Exception as error:
            # To a server, an exception alone means "no lifespan support", and it would carry on.
            reason = f"OpenFeature could not start: {type(error).__name__}: {error}"
            await self._to_server({"type": "lifespan.startup.failed", "message": reason})
            raise
        try:
            await self._run_application(app, scope)
            await self._play_the_rest()
        except GeneratorExit:  # The loop has gone, and nothing can be awaited.
            self._lifetime.leave()
            raise
        finally:
            await self._lifetime.end()

    async def _run_application(self, app: App, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            if self._is_over:
                raise
            if self._startup is not None:
                logger.debug("The application has no lifespan support (%s)", type(error).__name__)
                return
            # The protocol has the server go on serving, so the instance must go on too.
            logger.exception("The application's lifespan failed")
            if self._is_serving:
                reason = f"The application's lifespan raised {type(error).__name__}"
                self._last_word = {"type": "lifespan.shutdown.failed", "message": reason}

    async def _play_the_rest(self) -> None:
        if self._is_over:
            return
        self._startup = None
        if not self._is_serving:
            await self._send({"type": "lifespan.startup.complete"})
        while not self._is_shutting_down:
            await self._receive()
        await self._send(self._last_word)

    async def _receive(self) -> Message:
        message, self._startup = self._startup or await self._from_server(), None
        self._is_shutting_down |= message["type"] == "lifespan.shutdown"
        return message

    async def _send(self, message: Message) -> None:
        kind = message["type"]
        if kind == "lifespan.startup.complete":
            self._is_serving = True
        elif not kind.startswith("lifespan."):
            raise RuntimeError(f"{kind!r} is not a message of the lifespan protocol")
        elif kind.startswith("lifespan.shutdown.") and not self._is_shutting_down:
            # Its lifespan broke off while requests are still being served. Keep this until the end.
            self._last_word = message
            return
        else:
            self._is_over = True
            await self._lifetime.end()
        await self._to_server(message)


def stop_with_daphne(api: OpenFeature) -> None:
    """Daphne has no lifespan, and leaves its loop without ending it. Stop when its reactor does."""
    if "daphne.server" not in sys.modules:
        return

    def before_shutdown() -> object:
        task = sys.modules["asyncio"].ensure_future(api.stop())
        return sys.modules["twisted.internet.defer"].Deferred.fromFuture(task)

    reactor = sys.modules["twisted.internet.reactor"]
    reactor.addSystemEventTrigger("before", "shutdown", before_shutdown)
