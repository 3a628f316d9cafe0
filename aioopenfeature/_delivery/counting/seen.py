"""The last exposure that a sink has had for each user and flag, so that repeats can be skipped.

An exposure has a *subject*, which is the user and the flag, and an *answer*. Both are kept as
64-bit hashes, so the memory for a user does not depend on the size of their key or their value.
"""

from enum import Enum

import msgspec

from aioopenfeature._model.events import SDK_DEFAULT, ExposureEvent
from aioopenfeature._model.snapshot import plain_copy

#: Subjects in each of the two generations: about 19 MB in all when both are full.
_GENERATION = 50_000

_encoder = msgspec.json.Encoder(enc_hook=plain_copy, order="deterministic")


def subject_of(event: ExposureEvent) -> int:
    """Identify whose last answer an exposure is compared with."""
    if user := event.context._targeting_key:
        return hash((event.domain, event.flag_key, user))
    # Contexts with no key are many people, whose answers would keep replacing one another. So each
    # answer is a subject of its own.
    return hash((event.domain, event.flag_key, event._variation, event.reason, event.split))


def answer_of(event: ExposureEvent, revision: int) -> int:
    """Identify what a user got from this revision of a flag. The reason is compared separately."""
    variation = event._variation
    value = None
    if event.variant and variation != SDK_DEFAULT:
        value = hashable_value(event.value)
    return hash((variation, value, event.split, event.flag_metadata.get("version"), revision))


def hashable_value(value: object) -> object:
    """Give something that can be hashed, and that differs when a flag's value does."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, (bool, str)):
        return value
    try:
        return _encoder.encode(value)
    except Exception:  # JSON cannot hold all of it, as with a cycle or a key that is not text.
        return repr(plain_copy(value))


class _LastExposure(msgspec.Struct, gc=False):
    answer: int
    reason: str | None
    #: When the same answer is worth recording again, on the scale of `time.monotonic`.
    expires_at: float


class Seen:
    """Each subject's last exposure, in bounded memory.

    When the recent generation is full it becomes the older one, and the one before is forgotten.
    A subject that is forgotten only has its next exposure recorded again.
    """

    __slots__ = ("_older", "_recent")

    def __init__(self) -> None:
        self._recent: dict[int, _LastExposure] = {}
        self._older: dict[int, _LastExposure] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._recent or self._older)

    def is_repeat(self, subject: int, answer: int, reason: str | None, now: float) -> bool:
        last = self._recent.get(subject)
        if last is None:
            last = self._older.pop(subject, None)
            if last is None:
                return False
            self._keep(subject, last)
        # An answer from a provider's cache has lost its real reason, so it matches any.
        return (
            last.answer == answer
            and now < last.expires_at
            and (reason == last.reason or reason == "CACHED")
        )

    def add(self, subject: int, answer: int, reason: str | None, expires_at: float) -> None:
        self._keep(subject, _LastExposure(answer, reason, expires_at))

    def _keep(self, subject: int, last: _LastExposure) -> None:
        if len(self._recent) >= _GENERATION:
            self._older = self._recent
            self._recent = {}
        self._recent[subject] = last

    def forget(self, event: ExposureEvent) -> None:
        """Note that an exposure was lost, so that its user's next one is recorded."""
        subject = subject_of(event)
        self._recent.pop(subject, None)
        self._older.pop(subject, None)

    def clear(self) -> None:
        self._recent = {}
        self._older = {}
