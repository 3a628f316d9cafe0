"""Asking a provider in a sync caller's thread, when it has not promised that this is safe."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from aioopenfeature._concurrency.durations import OWNER_TIMEOUT
from aioopenfeature._contracts.faults import PluginFault
from aioopenfeature._core.hosting.call import LoopCall
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._model.log import logger
from aioopenfeature.errors import ErrorCode, OpenFeatureError

T = TypeVar("T")


class Trial:
    """Learns whether a provider whose resolvers have no `await` needs its loop all the same.

    It may use a connection that belongs to the loop's thread, or a helper that needs a loop.
    """

    def __init__(
        self, label: str, find_host: Callable[[], Host | None], on_move: Callable[[], object]
    ) -> None:
        #: Whether a call has raised in its caller's thread, and then worked on the loop.
        self.needs_the_loop = False
        self._label = label
        self._find_host = find_host
        self._on_move = on_move

    async def call(self, method: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Call `method` here, or else block while the loop does. This never suspends."""
        if not self.needs_the_loop:
            try:
                return await method(*arguments)
            except Exception as error:
                if _is_an_answer(error) or self._other_host() is None:
                    raise
        if (host := self._other_host()) is None:
            return await method(*arguments)
        give_up = monotonic() + (host.runtime.evaluation_timeout or OWNER_TIMEOUT)
        result = LoopCall(host.tasks, partial(method, *arguments)).block(lambda: give_up)
        self._keep_on_the_loop()
        return result

    def _other_host(self) -> Host | None:
        """Give the provider's host, unless there is none or the caller is on its loop already."""
        host = self._find_host()
        return None if host is None or host.loop.is_current() else host

    def _keep_on_the_loop(self) -> None:
        if not self.needs_the_loop:
            self.needs_the_loop = True
            self._on_move()
            logger.warning(
                "%s raised in a sync caller's thread and then worked on the event loop, so it is "
                "asked there from now on. Set answers_from_memory = False to say so.",
                self._label,
                extra=PluginFault.WRONG_THREAD.of(self._label),
            )


def _is_an_answer(error: Exception) -> bool:
    """Say whether an error, such as a missing flag, would be the same in any thread."""
    return isinstance(error, OpenFeatureError) and error.error_code != ErrorCode.GENERAL
