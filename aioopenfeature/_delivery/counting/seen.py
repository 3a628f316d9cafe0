"""The last exposure that a sink has had for each user and flag, so that repeats can be skipped."""

from enum import Enum
from typing import TypeAlias

import msgspec

from aioopenfeature._model.events import SDK_DEFAULT, ExposureEvent
from aioopenfeature._model.snapshot import plain_copy

#: Exposures in each of the two generations: about 20 MB in all when both are full.
_GENERATION = 50_000
#: A provider may make reasons up, so only this many are compared with a cached answer.
_MOST_REASONS = 16

#: All that a repeat has in common with the exposure before it: first its *subject*, which is
#: `(domain, flag, user)`, and then `variation, value, split, version, revision, reason`. It is a
#: plain tuple because every evaluation makes one, and a named one costs several times as much.
Summary: TypeAlias = tuple[object, ...]
_SUBJECT = slice(3)
_ALL_BUT_REASON = slice(-1)
_REASON = -1

_encoder = msgspec.json.Encoder(enc_hook=plain_copy, order="deterministic")


def summary_of(event: ExposureEvent, revision: int) -> Summary:
    variation = event._variation
    value = None
    if event.variant and variation != SDK_DEFAULT:
        value = hashable_value(event.value)
    version = event.flag_metadata.get("version")
    return (*_subject_of(event), variation, value, event.split, version, revision, event.reason)


def _subject_of(event: ExposureEvent) -> tuple[object, ...]:
    # Contexts with no key are many people, whose answers would keep replacing one another. So the
    # answer itself stands for the user.
    user = event.context._targeting_key or (event._variation, event.reason, event.split)
    return event.domain, event.flag_key, user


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


class Seen:
    """Each subject's last exposure, in bounded memory.

    Only 64-bit hashes are kept, so a user costs the same whatever the size of their key or value.
    A *key* is the hash of a summary. When the recent generation is full it becomes the older one,
    and the one before is forgotten. That only has its users' next exposures recorded again.
    """

    __slots__ = ("_keys", "_older_expiries", "_older_keys", "_reasons", "expiries")

    def __init__(self) -> None:
        #: By key, when each recent exposure is worth recording again, by `time.monotonic`. Callers
        #: look here first: that settles most repeats, without the cost of calling `is_repeat`.
        self.expiries: dict[int, float] = {}
        #: By the hash of its subject, the key of each recent exposure.
        self._keys: dict[int, int] = {}
        self._older_expiries: dict[int, float] = {}
        self._older_keys: dict[int, int] = {}
        #: The reasons that recent exposures have had.
        self._reasons: tuple[object, ...] = ()

    def is_repeat(self, key: int, summary: Summary, now: float) -> bool:
        if key in self._older_expiries:
            # The user is still active, so their exposure moves to the recent generation.
            self.add(key, summary, self._older_expiries.get(key, now))
        if self.expiries.get(key, now) > now:
            return True
        return summary[_REASON] == "CACHED" and self._is_cached_repeat(summary, now)

    def _is_cached_repeat(self, cached: Summary, now: float) -> bool:
        """An answer from a provider's cache has lost its real reason, so it matches any."""
        for reason in self._reasons:
            if reason != "CACHED":
                summary = (*cached[_ALL_BUT_REASON], reason)
                if self.is_repeat(hash(summary), summary, now):
                    return True
        return False

    def add(self, key: int, summary: Summary, expires_at: float) -> None:
        """Make this its subject's last exposure."""
        subject = hash(summary[_SUBJECT])
        if subject in self._keys or subject in self._older_keys:
            self._forget_subject(subject)
        if len(self._keys) >= _GENERATION:
            self._older_keys, self._older_expiries = self._keys, self.expiries
            self._keys, self.expiries = {}, {}
        self._keys[subject] = key
        self.expiries[key] = expires_at
        if summary[_REASON] not in self._reasons:
            self._reasons = (summary[_REASON], *self._reasons)[:_MOST_REASONS]

    def forget(self, event: ExposureEvent) -> None:
        """Note that an exposure was lost, so that its user's next one is recorded."""
        self._forget_subject(hash(_subject_of(event)))

    def _forget_subject(self, subject: int) -> None:
        for keys in (self._keys, self._older_keys):
            key = keys.pop(subject, None)
            if key is not None:
                self.expiries.pop(key, None)
                self._older_expiries.pop(key, None)

    def clear(self) -> None:
        self._keys, self.expiries = {}, {}
        self._older_keys, self._older_expiries = {}, {}
