"""Keeping the official SDK's view of a provider's status equal to an instance's.

That SDK announces one status itself: READY when `initialize` returns, or ERROR if it raises. From
0.10 it does so in a thread, some time after `set_provider`. That has three consequences here:

- Until then it would give defaults, so the first status is written to its registry with no event.
- The first status is not relayed, or handlers would hear of it twice.
- Its announcement may be wrong, since it cannot say STALE and may come late. It is then corrected.

Importing this module imports that SDK.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from openfeature import api as official
from openfeature import event
from openfeature.provider import FeatureProvider
from openfeature.provider._registry import provider_registry

from aioopenfeature._bridge.convert import to_official_event
from aioopenfeature._model.status import EventDetails, ProviderEvent, ProviderStatus
from aioopenfeature.errors import ErrorCode

_ANNOUNCEMENTS = (event.ProviderEvent.PROVIDER_READY, event.ProviderEvent.PROVIDER_ERROR)
_EVENT_FOR = {
    ProviderStatus.READY: ProviderEvent.PROVIDER_READY,
    ProviderStatus.STALE: ProviderEvent.PROVIDER_STALE,
    ProviderStatus.ERROR: ProviderEvent.PROVIDER_ERROR,
    ProviderStatus.FATAL: ProviderEvent.PROVIDER_ERROR,
}


class _Change(NamedTuple):
    """A status, with the details of the event that led to it."""

    status: ProviderStatus
    details: EventDetails

    def as_official(self) -> tuple[event.ProviderEvent, event.ProviderEventDetails]:
        return _as_official(_EVENT_FOR[self.status], self.details)


class StatusRelay:
    """Passes an instance's events on, from one `attach` of its official provider to the `detach`.

    It never reports NOT_READY, since the official SDK would then keep back the very calls that
    start an instance.
    """

    def __init__(
        self, provider: FeatureProvider, on_emit: Callable[..., None], status: ProviderStatus
    ) -> None:
        self._provider, self._on_emit = provider, on_emit
        #: False if a provider of the user's wraps ours. That one answers to the official SDK.
        self._is_registered = on_emit == provider_registry.dispatch_event
        if status is ProviderStatus.NOT_READY:
            status = ProviderStatus.READY
        code = ErrorCode.PROVIDER_FATAL if status is ProviderStatus.FATAL else None
        #: What the official SDK should show. Its threads read this while the instance's loop writes
        #: it. A lock could deadlock, because 0.9 holds one of its own while it runs handlers.
        self._latest = _Change(status, EventDetails(error_code=code))
        self._has_heard_a_status = False

    def start(self) -> None:
        if self._is_registered:
            provider_registry._update_provider_status(self._provider, *self._latest.as_official())
            for kind in _ANNOUNCEMENTS:
                official.add_handler(kind, self._correct)

    def stop(self) -> None:
        self._is_registered = False
        for kind in _ANNOUNCEMENTS:
            with suppress(ValueError):  # The official `shutdown` removes all handlers.
                official.remove_handler(kind, self._correct)

    @property
    def message(self) -> str | None:
        """What the latest change of status said."""
        return self._latest.details.message

    def relay(self, kind: ProviderEvent, details: EventDetails) -> None:
        """Pass on one of the instance's events, unless it tells the official SDK nothing new."""
        if kind is not ProviderEvent.PROVIDER_CONFIGURATION_CHANGED:
            status = _status_after(kind, details)
            is_unchanged = status is self._latest.status
            # A handler that is added to an instance first hears of the status that it has.
            is_announced = self._is_registered and not self._has_heard_a_status
            self._latest, self._has_heard_a_status = _Change(status, details), True
            if is_unchanged and (is_announced or status is ProviderStatus.READY):
                return
        self._on_emit(self._provider, *_as_official(kind, details))

    def _correct(self, _: event.EventDetails) -> None:
        """Say our status again if an announcement, which may be any provider's, has replaced it."""
        while self._shows_a_wrong_status():  # The status may change while it is being said.
            self._on_emit(self._provider, *self._latest.as_official())

    def _shows_a_wrong_status(self) -> bool:
        shown = ProviderStatus[provider_registry.get_provider_status(self._provider).name]
        is_shut_down = not self._is_registered or shown is ProviderStatus.NOT_READY
        return not is_shut_down and shown is not self._latest.status


def _status_after(kind: ProviderEvent, details: EventDetails) -> ProviderStatus:
    if kind is ProviderEvent.PROVIDER_READY:
        return ProviderStatus.READY
    if kind is ProviderEvent.PROVIDER_STALE:
        return ProviderStatus.STALE
    is_fatal = details.error_code == ErrorCode.PROVIDER_FATAL
    return ProviderStatus.FATAL if is_fatal else ProviderStatus.ERROR


def _as_official(
    kind: ProviderEvent, details: EventDetails
) -> tuple[event.ProviderEvent, event.ProviderEventDetails]:
    return event.ProviderEvent(kind.value), to_official_event(details)
