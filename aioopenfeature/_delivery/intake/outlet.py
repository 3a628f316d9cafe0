"""Where the dispatcher can put an event: in a lane, or straight into a test's recorder."""

from collections.abc import Callable
from typing import TypeAlias

from aioopenfeature._delivery.counting.seen import Seen, Summary
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.events import Event


class _NeverSeen(Seen):
    """Remembers nothing, so that no exposure is a repeat."""

    def add(self, key: int, summary: Summary, expires_at: float) -> None:
        pass


class Tap:
    """Shows a function every event at the moment of its call, repeated exposures included."""

    def __init__(self, function: Callable[[Event], object]) -> None:
        self.seen: Seen = _NeverSeen()
        self.accept: Callable[[Event], object] | None = None
        self._function = function

    def offer(self, event: Event, can_wait: bool = False) -> None:
        self._function(event)

    def refuse(self, why: str) -> None:
        pass

    def count_filtered(self) -> None:
        pass


Outlet: TypeAlias = Lane | Tap
