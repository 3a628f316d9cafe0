"""Checking the events that callers send, and giving those that pass to the client."""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from hashlib import blake2b
from time import time_ns

import attrs
import msgspec
from anyio.lowlevel import checkpoint

from aioopenfeature import AsyncClient, ErrorCode, EvaluationContext, TrackingEventDetails
from aioopenfeature.server._batches import Batch, Limits, SentEvent, read_event
from aioopenfeature.server._bodies import Refusal
from aioopenfeature.server._callers import Browser, Caller
from aioopenfeature.server._dating import BrowserDates, date_from_service
from aioopenfeature.server._flags import Details, Flags
from aioopenfeature.server._ofrep import stamp_of
from aioopenfeature.server._settings import Patterns
from aioopenfeature.server._warnings import Warnings

#: Names such as `$alias` mean something to the report, so no browser may send them.
_RESERVED_PREFIX = "$"
#: How many events are handled before other requests get a turn.
_EVENTS_PER_TURN = 50


class Cause(StrEnum):
    """Why an event was not recorded."""

    #: It is malformed, or too large.
    INVALID = "invalid"
    #: Its name is not allowed, or its flag is hidden or missing.
    UNLISTED = "unlisted"
    #: It is an exposure to an answer that the server would not give that user now.
    STALE = "stale"


class Receipt(msgspec.Struct, rename="camel", omit_defaults=True):
    """What became of a batch."""

    ingested_content_count: int
    refused: dict[Cause, int]
    #: Why the first of those was refused.
    message: str = ""
    #: The indexes of the events that have to be sent again, because the provider is down.
    retry: list[int] = []


@attrs.frozen
class _Unchecked:
    """An exposure that cannot be checked while the provider is down."""


@attrs.frozen
class _Refused:
    cause: Cause
    message: str


@attrs.frozen
class _Exposure:
    details: Details
    context: EvaluationContext
    time: datetime


@attrs.frozen
class _Tracked:
    name: str
    context: EvaluationContext
    details: TrackingEventDetails
    id: str | None
    time: datetime


class Collector:
    """Takes batches, and counts the events that it refuses."""

    def __init__(self, client: AsyncClient, flags: Flags, names: Patterns) -> None:
        self._client = client
        self._flags = flags
        self._names = names
        self._warnings = Warnings()
        self.refused = dict.fromkeys(Cause, 0)

    async def collect(self, caller: Caller, batch: Batch, limits: Limits) -> Receipt:
        """Record what passes, and return the receipt.

        A refused event does not fail its batch, because GO Feature Flag's clients would send that
        batch again for ever.
        """
        review = _Review(self._flags, self._names, caller, limits, batch.sent_at_ms)
        passed: list[_Exposure | _Tracked] = []
        refusals: list[tuple[int, _Refused]] = []
        unchecked: list[int] = []
        for index, raw in enumerate(batch.events):
            verdict = await review.check(raw)
            if isinstance(verdict, _Refused):
                refusals.append((index, verdict))
            elif isinstance(verdict, _Unchecked):
                unchecked.append(index)
            else:
                passed.append(verdict)
            await _share_the_loop(index)
        # A page may close before it can try again, so its other events are taken now. Any other
        # sender can only repeat a whole batch, and would have them recorded twice.
        if unchecked and not (isinstance(caller, Browser) and batch.is_from_our_script):
            return Receipt(0, {}, retry=list(range(len(batch.events))))
        for index, event in enumerate(passed):
            await self._record(event)
            await _share_the_loop(index)

        for _, refused in refusals:
            self._count(refused)
        causes = Counter(refused.cause for _, refused in refusals)
        receipt = Receipt(len(passed), dict(causes), retry=unchecked)
        if refusals:
            index, first = refusals[0]
            receipt.message = f"events[{index}]: {first.message}"
            if causes[Cause.INVALID] == len(batch.events):
                raise Refusal(400, receipt.message, ErrorCode.PARSE_ERROR)
        return receipt

    async def _record(self, event: _Exposure | _Tracked) -> None:
        if isinstance(event, _Exposure):
            self._client.record_exposure(event.details, event.context, timestamp=event.time)
        else:
            await self._client.track(
                event.name, event.context, event.details, event_id=event.id, timestamp=event.time
            )

    def _count(self, refused: _Refused) -> None:
        self.refused[refused.cause] += 1
        if refused.cause is not Cause.STALE:  # Every edit of a flag causes some of those.
            self._warnings.warn(refused.cause, f"The server refused an event: {refused.message}")


class _Review:
    """The check of one batch's events."""

    def __init__(
        self,
        flags: Flags,
        names: Patterns,
        caller: Caller,
        limits: Limits,
        sent_at_ms: float | None,
    ) -> None:
        self._flags = flags
        self._names = names
        self._caller = caller
        self._limits = limits
        self._arrival_ms = time_ns() // 1_000_000
        self._browser_dates = BrowserDates(self._arrival_ms, sent_at_ms)
        #: Once the provider has failed, the rest of the batch does not wait for it again.
        self._is_provider_down = False
        #: A page's exposures tend to share one context, so the latest evaluation is kept.
        self._evaluated_for: EvaluationContext | None = None
        self._answers: dict[str, Details] = {}
        #: How often each event that has no id has appeared in the batch.
        self._repeats: Counter[str] = Counter()

    async def check(self, raw: msgspec.Raw) -> _Exposure | _Tracked | _Refused | _Unchecked:
        try:
            event = read_event(raw, self._limits)
            context = self._caller.context(event.claimed_context())
        except ValueError as error:
            return _Refused(Cause.INVALID, str(error))
        except Refusal as refusal:
            return _Refused(Cause.INVALID, refusal.detail)
        if event.is_exposure:
            return await self._check_exposure(event, context)
        is_reserved = isinstance(self._caller, Browser) and event.key.startswith(_RESERVED_PREFIX)
        if is_reserved or event.key not in self._names:
            return _Refused(Cause.UNLISTED, f"The event {event.key!r} is not allowed")
        return _Tracked(event.key, context, event.details(), self._id(event), self._time(event))

    async def _check_exposure(
        self, event: SentEvent, context: EvaluationContext
    ) -> _Exposure | _Refused | _Unchecked:
        if not context.targeting_key:
            return _Refused(Cause.INVALID, "A feature event needs a `userKey`")
        if context != self._evaluated_for and not self._is_provider_down:
            try:
                self._answers = await self._flags.evaluate_all(context)
                self._evaluated_for = context
            except Refusal:
                self._is_provider_down = True
        if self._is_provider_down:
            return _Unchecked()
        details = self._answers.get(event.key)
        if details is None:
            return _Refused(Cause.UNLISTED, f"There is no flag {event.key!r}")
        if details.error_code is not None:
            is_current = False
        elif event.exposure is not None:
            is_current = event.exposure == stamp_of(details, context)
        else:
            is_current = event.variation == details.variant
        if not is_current:
            return _Refused(Cause.STALE, f"The flag {event.key!r} has another answer now")
        return _Exposure(details, context, self._time(event))

    def _time(self, event: SentEvent) -> datetime:
        if isinstance(self._caller, Browser):
            return self._browser_dates.date(event)
        return date_from_service(event, self._arrival_ms)

    def _id(self, event: SentEvent) -> str | None:
        """Give an id that is the same when the batch is sent again, or None for a random one."""
        event_id = event.event_id
        if event_id is None:
            if event.creation_date is None and event.creation_date_ms is None:
                return None  # Nothing would tell it from the same action on another day.
            content = _digest(event)
            self._repeats[content] += 1
            event_id = f"{content}-{self._repeats[content]}"
        if isinstance(self._caller, Browser):
            # With the user hashed into it, the id cannot be one of another user's or a service's.
            return _digest([ascii(self._caller.user.targeting_key), event_id])
        return event_id


def _digest(data: object) -> str:
    return blake2b(msgspec.json.encode(data, order="deterministic"), digest_size=16).hexdigest()


async def _share_the_loop(index: int) -> None:
    if (index + 1) % _EVENTS_PER_TURN == 0:
        await checkpoint()
