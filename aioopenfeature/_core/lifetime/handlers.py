"""Event handlers, and the queue that takes provider events from any thread to the loop."""

from collections import deque
from collections.abc import Awaitable, Callable
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any, TypeAlias

import anyio
import attrs

from aioopenfeature._concurrency.interrupts import is_interrupt
from aioopenfeature._concurrency.native import RLock
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.status import (
    EventDetails,
    ProviderEvent,
    ProviderEventDetails,
    ProviderStatus,
)
from aioopenfeature._wire.failures import describe, is_failure

Handler: TypeAlias = Callable[[EventDetails], object]

#: Calls that may wait for a loop, and async handlers that may run at once.
_LIMIT = 10_000
#: The event that leads to each status. A handler that is added later hears of it all the same.
_EVENT_FOR = {
    ProviderStatus.READY: ProviderEvent.PROVIDER_READY,
    ProviderStatus.STALE: ProviderEvent.PROVIDER_STALE,
    ProviderStatus.ERROR: ProviderEvent.PROVIDER_ERROR,
    ProviderStatus.FATAL: ProviderEvent.PROVIDER_ERROR,
}


def _event(given: Any) -> ProviderEvent:
    return ProviderEvent(getattr(given, "value", given))  # The official SDK's members work too.


@attrs.frozen
class Subscription:
    event: ProviderEvent = attrs.field(converter=_event)
    handler: Handler = attrs.field()
    #: The client that added it, and that client's domain; None for the API.
    client: object = None
    domain: str | None = None

    @handler.validator
    def _check(self, _: object, handler: object) -> None:
        if not callable(handler):
            raise TypeError(f"a handler must be a function, not a {type(handler).__name__}")


class Handlers:
    """Calls each handler once for each event, on the owning loop.

    A provider's status changes, and its handlers are chosen, in one step under `lock`. So a handler
    that is added at that moment hears of the status either from the event or by catching up.
    """

    def __init__(self, providers_for: Callable[[Subscription], list[ProviderRunner]]) -> None:
        #: Where the instance is running, if it is. The runtime writes this.
        self.host: Host | None = None
        self._providers_for = providers_for
        self.reset()

    def reset(self) -> None:
        #: Other threads read this list without the lock, so it is replaced and never changed.
        self.subscriptions: list[Subscription] = []
        self.forget_calls()

    def forget_calls(self) -> None:
        """Forget the calls that are queued or running, as a forked child must."""
        self.lock = RLock()
        #: The calls that are due, oldest first.
        self._calls: deque[tuple[Handler, EventDetails]] = deque(maxlen=_LIMIT)
        #: What each async handler has returned, and once its task has begun, the way to cancel it.
        self._running: dict[Awaitable[Any], anyio.CancelScope | None] = {}
        self._finished = Signal()
        self._throttle = Throttle(kinds=100)

    def add(self, subscription: Subscription) -> None:
        with self.lock:
            if subscription in self.subscriptions:
                return
            self.subscriptions = [*self.subscriptions, subscription]
            self.catch_up(subscription, self._providers_for(subscription))
        self.run_due()

    def remove(self, subscription: Subscription) -> None:
        with self.lock:
            self.subscriptions = [one for one in self.subscriptions if one != subscription]

    def catch_up(self, subscription: Subscription, providers: list[ProviderRunner]) -> None:
        """Queue the handler for each of these providers that is already in its state."""
        for provider in providers:
            if _EVENT_FOR.get(provider.status) is subscription.event:
                self._queue(subscription, provider, provider.status_details)

    def on_event(
        self, provider: ProviderRunner, event: ProviderEvent, details: ProviderEventDetails
    ) -> None:
        """From any thread, change a provider's status, and queue the handlers for its event."""
        with self.lock:
            provider.apply(event, details)
            for one in self.subscriptions:
                if one.event is event and provider in self._providers_for(one):
                    self._queue(one, provider, details)

    def _queue(
        self, subscription: Subscription, provider: ProviderRunner, emitted: ProviderEventDetails
    ) -> None:
        # Each handler gets its own list and dictionary, which it is free to change.
        details = EventDetails(
            None if emitted.flags_changed is None else list(emitted.flags_changed),
            emitted.message,
            emitted.error_code,
            dict(emitted.metadata),
            provider.metadata.name,
        )
        self._calls.append((subscription.handler, details))
        if host := self.host:
            host.loop.call_soon(self.run_due)

    def run_due(self) -> None:
        """Call the queued handlers, unless that is for the loop in another thread to do.

        If no loop owns the instance, the async ones stay queued.
        """
        host = self.host
        if host is not None and not host.loop.is_current():
            return
        with self.lock:
            calls = list(self._calls)
            self._calls.clear()
        later: list[tuple[Handler, EventDetails]] = []
        for handler, details in calls:
            if host is None and iscoroutinefunction(handler):
                later.append((handler, details))
            else:
                self._call(handler, details, host)
        self._calls.extendleft(reversed(later))

    def _call(self, handler: Handler, details: EventDetails, host: Host | None) -> None:
        try:
            result = handler(details)
        except BaseException as error:
            if is_interrupt(error):
                raise
            self._log(handler, error)
            return
        if not isawaitable(result):
            return
        if host is None:  # A plain function has returned an awaitable. It waits for a loop.
            self._calls.append((lambda _: result, details))
        elif len(self._running) >= _LIMIT:
            if iscoroutine(result):
                result.close()
            self._log(handler, RuntimeError(f"{_LIMIT} earlier calls have not returned"))
        else:
            self._running[result] = None
            host.tasks.spawn(lambda: self._await(handler, result), "event handler")

    async def _await(self, handler: Handler, result: Awaitable[Any]) -> None:
        if result not in self._running:  # The loop's end has cancelled it, and restarted this task.
            return
        try:
            with anyio.CancelScope() as scope:
                self._running[result] = scope
                await result
        except BaseException as error:
            if not is_failure(error):
                raise
            if isinstance(error, Exception):
                self._log(handler, error)
        finally:
            self._running.pop(result, None)
            self._finished.notify()

    async def finish(self, timeout: float) -> None:
        """Give async handlers a moment to return, and then cancel them."""
        self.run_due()
        await self._finished.wait_until(lambda: not self._running, timeout)
        for scope in self._running.values():
            if scope is not None:
                scope.cancel()

    def _log(self, handler: Handler, error: BaseException) -> None:
        name = getattr(handler, "__qualname__", type(handler).__name__)
        if self._throttle.allows(name):
            logger.error("The event handler %s failed: %s", name, describe(error), exc_info=error)
