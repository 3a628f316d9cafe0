"""A task group for helpers that last no longer than the block that starts them."""

from collections.abc import Coroutine
from types import TracebackType
from typing import Any, Self

import anyio

from aioopenfeature._concurrency.loop import defer_ctrl_c_in


async def _help(coroutine: Coroutine[Any, Any, None]) -> None:
    await coroutine


class Helpers:
    """Leaving the block cancels its tasks and waits for them."""

    def __init__(self) -> None:
        self._group = anyio.create_task_group()
        self._coroutines: list[Coroutine[Any, Any, None]] = []

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    def start(self, coroutine: Coroutine[Any, Any, None], name: str) -> None:
        defer_ctrl_c_in(_help)  # Raised in a helper, it would never reach the application.
        self._coroutines += coroutine, (helper := _help(coroutine))
        self._group.start_soon(lambda: helper, name=f"aioopenfeature {name}")

    def cancel(self) -> None:
        """Cancel the block as well as the tasks."""
        self._group.cancel_scope.cancel()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self.cancel()
        try:
            return await self._group.__aexit__(kind, error, traceback)
        finally:
            # As asyncio ends, it cancels tasks that have not begun. Python would warn of those.
            for coroutine in self._coroutines:
                if not coroutine.cr_suspended:  # type: ignore[attr-defined]
                    coroutine.close()
