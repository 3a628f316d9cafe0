"""Which exposures an exporter has had lately."""

from aioopenfeature._model.events import ExposureEvent

#: Keys in each of the two generations: about 10 MB in all when both are full.
_GENERATION = 50_000
#: A provider may make reasons up, so only this many are compared with a cached answer.
_REASONS = 16

#: All that a repeat has in common with its first exposure. The reason is last.
Answer = tuple[object, ...]


def answer_of(event: ExposureEvent) -> Answer:
    user, version = event.context._targeting_key, event.flag_metadata.get("version")
    return event.domain, event.flag_key, user, event._variation, event.split, version, event.reason


class Seen:
    """When each exposure may be recorded again. The oldest are forgotten, and so recorded again.

    A key is the 64-bit hash of an answer, so that its size does not depend on the answer's.
    """

    __slots__ = ("_older", "_reasons", "recent")

    def __init__(self) -> None:
        self.recent: dict[int, float] = {}
        self._older: dict[int, float] = {}
        self._reasons: tuple[object, ...] = ()

    def has(self, key: int, answer: Answer, now: float) -> bool:
        """Say whether an answer, whose hash is `key`, is a repeat."""
        if key in self._older and (until := self._older.pop(key, now)) > now:
            self.add(key, until, answer[-1])
        if self.recent.get(key, now) > now:
            return True
        return answer[-1] == "CACHED" and self._has_with_its_real_reason(answer, now)

    def _has_with_its_real_reason(self, cached: Answer, now: float) -> bool:
        answers = [(*cached[:-1], reason) for reason in self._reasons if reason != "CACHED"]
        return any(self.has(hash(answer), answer, now) for answer in answers)

    def add(self, key: int, until: float, reason: object) -> None:
        if reason not in self._reasons:
            self._reasons = (reason, *self._reasons[: _REASONS - 1])
        if len(self.recent) >= _GENERATION:
            self._older, self.recent = self.recent, {}
        self.recent[key] = until

    def forget(self, event: ExposureEvent) -> None:
        key = hash(answer_of(event))
        self.recent.pop(key, None)
        self._older.pop(key, None)

    def clear(self) -> None:
        self.recent, self._older = {}, {}
