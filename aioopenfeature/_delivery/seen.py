"""Which exposures an exporter has had lately."""

from aioopenfeature._model.events import ExposureEvent
from aioopenfeature._model.flags import Reason

#: Keys in each of the two generations: about 10 MB in all when both are full.
_GENERATION = 50_000
#: A provider may make reasons up, so only this many are compared with a cached answer.
_REASONS = 16


def answer_of(event: ExposureEvent) -> tuple[object, ...]:
    """Give all that a repeat has in common with its first exposure, except the reason."""
    user, version = event.context._primary, event.flag_metadata.get("version")
    return event.domain, event.flag_key, user, event._variation, event.split, version


class Seen:
    """When each exposure may be recorded again. The oldest are forgotten, and so recorded again.

    A key is `hash((answer, reason))`, 64 bits, so that its size does not depend on theirs.
    """

    __slots__ = ("_older", "_reasons", "recent")

    def __init__(self) -> None:
        self.recent: dict[int, float] = {}
        self._older: dict[int, float] = {}
        self._reasons: tuple[str | None, ...] = ()

    def has(self, answer: tuple[object, ...], reason: str | None, now: float) -> bool:
        """Say whether an exposure is a repeat. A cached answer repeats one of any reason."""
        for earlier in self._reasons if reason == Reason.CACHED else (reason,):
            key = hash((answer, earlier))
            if self.recent.get(key, now) > now:
                return True
            if (until := self._older.pop(key, now)) > now:
                self._remember(key, until)
                return True
        return False

    def add(self, answer: tuple[object, ...], reason: str | None, until: float) -> None:
        if reason not in self._reasons:
            self._reasons = (reason, *self._reasons[: _REASONS - 1])
        self._remember(hash((answer, reason)), until)

    def _remember(self, key: int, until: float) -> None:
        if len(self.recent) >= _GENERATION:
            self._older, self.recent = self.recent, {}
        self.recent[key] = until

    def forget(self, event: ExposureEvent) -> None:
        key = hash((answer_of(event), event.reason))
        self.recent.pop(key, None)
        self._older.pop(key, None)

    def clear(self) -> None:
        self.recent, self._older = {}, {}
