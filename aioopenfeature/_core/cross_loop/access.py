"""The few things that async and sync callers must do differently to get at a provider."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from aioopenfeature._core.hooks import StageWait
from aioopenfeature._core.runners.placement import Placement
from aioopenfeature._core.runners.provider import ProviderRunner

Method = Callable[..., Awaitable[Any]]


class Access(Protocol):
    """A client has one of these: an `AsyncAccess` or a `SyncAccess`.

    The pipeline is one coroutine for both. A `SyncAccess` blocks where the other would suspend, so
    for a sync caller that coroutine runs to its end with no loop.
    """

    def ensure_running(self) -> None:
        """Start the instance, on the caller's loop or the background loop, if nothing owns it."""

    def deadline(self) -> float | None:
        """Give the time by which an evaluation that begins now must end, on this caller's clock."""

    async def reach(
        self, provider: ProviderRunner, method: Method, placement: Placement, deadline: float | None
    ) -> Method | None:
        """Wait for a provider that is starting, and give the way to call its `method` from here.

        None says that it is unusable.
        """

    async def within(self, deadline: float | None, pending: Awaitable[Any]) -> Any:
        """Await something, and raise if it outlasts the deadline."""

    def hook_wait(self, deadline: float | None) -> StageWait:
        """Give the way to wait for the async stages of one evaluation's hooks."""
