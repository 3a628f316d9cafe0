"""What every framework needs: the instance, its lifetime, and each request's context."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable, iscoroutine
from time import monotonic
from traceback import walk_tb
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar, cast
from uuid import UUID

import anyio

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature import api as process_wide
from aioopenfeature.integrations import _private

R = TypeVar("R")

#: An instance, or the module `aioopenfeature.api`, which is also what None means.
Api: TypeAlias = OpenFeature | ModuleType | None
_Found: TypeAlias = EvaluationContext | Mapping[str, Any] | None
ContextFunction: TypeAlias = Callable[[R], _Found | Awaitable[_Found]]
SyncContextFunction: TypeAlias = Callable[[R], _Found]

#: Where an ASGI scope or a WSGI environ holds the instance that serves it.
SCOPE_KEY = "aioopenfeature"
_WARNING_INTERVAL = 60.0
#: A user's id, which is easily returned where its context belongs.
_KEYS = (str, bytes, int, UUID)

logger = logging.getLogger("aioopenfeature")


def instance_of(api: object, name: str = "api") -> OpenFeature:
    """Check an `api` argument. The module has the methods that integrations call."""
    if api is None or api is process_wide:
        return cast(OpenFeature, process_wide)
    if not isinstance(api, OpenFeature):
        given = f"the class {api.__name__}" if isinstance(api, type) else f"a {type(api).__name__}"
        raise TypeError(
            f"{name} must be an OpenFeature instance or the module aioopenfeature.api, not {given}"
        )
    return api


def deliver_from_child() -> None:
    """Deliver from a job queue's child process, which is about to end without running `atexit`.

    It is leaving anyway, so a SIGTERM is ignored meanwhile.
    """
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def pass_to_this_thread(number: int, frame: object) -> None:
        # Celery's child blocks SIGTERM while it holds a lock that the whole pool needs. The system
        # then gives the signal to one of our threads. Raised here, it waits for the block to end.
        signal.signal(number, handler)
        signal.raise_signal(number)

    try:
        _private.deliver_before_exit()
    finally:
        signal.signal(signal.SIGTERM, pass_to_this_thread)


class Lifetime:
    """One application's use of an instance. Of several at once, the last to end stops it."""

    _users: ClassVar[Counter[OpenFeature]] = Counter()
    _lock = threading.Lock()

    def __init__(self, api: OpenFeature) -> None:
        self._api = api
        self._has_begun = False

    async def begin(self) -> None:
        await self._api.start()
        with self._lock:
            if not self._has_begun:
                self._users[self._api] += 1
            self._has_begun = True

    async def end(self) -> None:
        """Deliver what is queued, even if the caller is being cancelled."""
        if self._has_begun:
            is_last = self.leave()
            with anyio.CancelScope(shield=True):
                await (self._stop() if is_last else self._api.flush())

    async def _stop(self) -> None:
        await self._api.stop()
        # The process may go on, as it does after a test. Its next call should get real answers.
        await _private.allow_start(self._api)

    def leave(self) -> bool:
        """Give up this use without waiting for anything, and say whether none is left."""
        with self._lock:
            if self._has_begun:
                self._users[self._api] -= 1
            self._has_begun = False
            if self._users[self._api]:
                return False
            del self._users[self._api]
            return True


class ContextSource(Generic[R]):
    """The application's function from a request to its evaluation context."""

    def __init__(self, api: OpenFeature, function: ContextFunction[R]) -> None:
        self._api = api
        self._function = check_function(function)
        self._quiet_until = 0.0

    async def apply(self, request: R) -> None:
        """Make the function's answer the transaction context. If it raises, change nothing."""
        try:
            found: Any = self._function(request)
            while type(found) not in (EvaluationContext, dict) and isawaitable(found):
                found = await found
            self._use(found)
        except Exception as error:
            self._warn_of(error)

    def apply_sync(self, request: R) -> None:
        """Do as `apply` does, where nothing can be awaited."""
        try:
            self._use(self._function(request))
        except Exception as error:
            self._warn_of(error)

    def _use(self, found: Any) -> None:
        if isinstance(found, _KEYS):
            given = type(found).__name__
            self._warn(f'returned a {given} and not a context like {{"targeting_key": ...}}')
        elif iscoroutine(found):
            found.close()
            self._warn("returned a coroutine, which nothing here can await")
        elif found is not None:
            self._api.set_transaction_context(found)

    def _warn_of(self, error: Exception) -> None:
        # Its message may quote a token or a cookie, so say only its type and its place.
        *_, (frame, line) = walk_tb(error.__traceback__)
        self._warn(f"raised {type(error).__name__} ({frame.f_code.co_filename}, line {line})")

    def _warn(self, fault: str) -> None:
        if monotonic() < self._quiet_until:
            return
        self._quiet_until = monotonic() + _WARNING_INTERVAL
        logger.warning(
            "The context function %s, so the request goes on without a context. "
            "This is said at most once a minute.",
            fault,
        )


def check_function(function: ContextFunction[R], name: str = "context") -> ContextFunction[R]:
    if not callable(function):
        raise TypeError(
            f"{name} must be a function from the request to its evaluation context, "
            f"not a {type(function).__name__}"
        )
    return function
