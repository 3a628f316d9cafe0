"""Which exposures an exporter has had lately."""

from aioopenfeature._model.events import ExposureEvent

#: Keys in each of the two generations: about 10 MB in all when both are full.
_GENERATION = 50_000


def key_of(event: ExposureEvent) -> int:
    return hash((event.domain, event.flag_key, event.context._primary, event._variation))


class Seen:
    """When each exposure may be recorded again. The oldest are forgotten, and so recorded again.

    A key is the 64-bit hash of domain, flag, targeting key and variation, so that its size does not
    depend on theirs.
    """

    __slots__ = ("_older", "recent")

    def __init__(self) -> None:
        self.recent: dict[int, float] = {}
        self._older: dict[int, float] = {}

    def add(self, key: int, now: float, window: float) -> bool:
        """Note an exposure, and say whether it is new."""
        if self.recent.get(key, now) > now:
            return False
        until = self._older.pop(key, now)
        if len(self.recent) >= _GENERATION:
            self._older, self.recent = self.recent, {}
        self.recent[key] = until if until > now else now + window
        return until <= now

    def forget(self, event: ExposureEvent) -> None:
        key = key_of(event)
        self.recent.pop(key, None)
        self._older.pop(key, None)

    def clear(self) -> None:
        self.recent, self._older = {}, {}
