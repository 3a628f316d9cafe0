"""What a failed call means for its events and for the sink. Nothing here has a side effect."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._concurrency.durations import FIRST_BACKOFF, LONGEST_RETRY_AFTER
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._wire.encoding import UnsentError
from aioopenfeature._wire.failures import backoff, could_not_connect
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
    RetryableError,
)


class Policy(Struct, frozen=True):
    retry_for: float
    #: False for a provider's one-event `track`, which is repeated only if it sent nothing.
    repeatable: bool
    #: True with a spool, where events never fail for the time that they have waited.
    durable: bool
    #: Whether a sink that refuses everything is taken to be down.
    doubts_refusals: bool


class Attempt(Struct, frozen=True):
    """What is known about a batch when a call for it has failed."""

    #: Failures in a row, this one included.
    failures: int
    #: Seconds since its first failure, without the pauses that the sink asked for.
    elapsed: float
    #: Calls that bisection may still make.
    spare_calls: int
    #: Whether it has been one event from the start. A refusal of that says nothing of the sink.
    is_lone: bool
    #: Whether the sink has accepted other events since it first refused these.
    sink_works: bool
    #: A random share of the backoff, from a half to 1.
    jitter: float


class Finding(Enum):
    """What a failed call says about the sink."""

    NOTHING = auto()
    WORKS = auto()
    OUTAGE = auto()
    #: It refused these events, and whose fault that is remains to be seen.
    REFUSAL = auto()


class Decision(Struct, frozen=True):
    finding: Finding
    delivered: Sequence[Entry] = ()
    failed: Sequence[Entry] = ()
    #: Refused events that fail only if the sink shows that it works.
    suspects: Sequence[Entry] = ()
    #: The parts to send again, in order.
    resend: Sequence[list[Entry]] = ()
    #: Seconds to back off before the next call, and the seconds that the sink asked for.
    delay: float = 0
    pause: float = 0


def decide(error: BaseException, batch: list[Entry], attempt: Attempt, policy: Policy) -> Decision:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    is_ours = isinstance(error, UnsentError)
    is_trusted = is_ours or attempt.sink_works or attempt.is_lone or not policy.doubts_refusals
    # A spool can afford to find every good event, once the sink is known to take them.
    can_split = attempt.spare_calls >= 2 or (policy.durable and attempt.sink_works)
    if isinstance(error, PartialError) and not isinstance(error, BatchTooLargeError):
        return _partly(error, batch, attempt, policy, is_trusted)
    if isinstance(error, PermanentError):
        return Decision(Finding.NOTHING, failed=batch)
    if isinstance(error, BatchTooLargeError | BatchRejectedError):
        return _refusal(batch, can_split or isinstance(error, BatchTooLargeError), is_trusted)
    if isinstance(error, RetryableError) or could_not_connect(error):
        return _retry(error, batch, attempt, policy)
    if not policy.repeatable:
        is_outage = isinstance(error, TimeoutError | ConnectionError)
        delay = backoff(attempt.failures, attempt.jitter)
        return Decision(Finding.OUTAGE if is_outage else Finding.NOTHING, failed=batch, delay=delay)
    has_expired = attempt.elapsed >= policy.retry_for
    if policy.durable and has_expired and not isinstance(error, ConnectionError):
        # One event may be the cause, and it must not block the lane for ever.
        return _refusal(batch, can_split, attempt.sink_works)
    return _retry(error, batch, attempt, policy)


def _refusal(batch: list[Entry], can_split: bool, is_trusted: bool) -> Decision:
    if can_split and len(batch) > 1:
        middle = len(batch) // 2
        return Decision(Finding.REFUSAL, resend=[batch[:middle], batch[middle:]])
    if is_trusted:
        return Decision(Finding.NOTHING, failed=batch)
    return Decision(Finding.REFUSAL, suspects=batch)


def _retry(error: BaseException, batch: list[Entry], attempt: Attempt, policy: Policy) -> Decision:
    asked = getattr(error, "retry_after", None)
    pause = min(asked, LONGEST_RETRY_AFTER) if isinstance(asked, int | float) and asked > 0 else 0
    delay = FIRST_BACKOFF if pause else backoff(attempt.failures, attempt.jitter)
    if not policy.durable:
        if (left := policy.retry_for - attempt.elapsed) <= 0:
            return Decision(Finding.OUTAGE, failed=batch, delay=delay, pause=pause)
        delay = min(delay, max(left, FIRST_BACKOFF / 10))
    return Decision(Finding.OUTAGE, resend=[batch], delay=delay, pause=pause)


def _partly(
    error: PartialError, batch: list[Entry], attempt: Attempt, policy: Policy, is_trusted: bool
) -> Decision:
    accepted, rejected, again = list[Entry](), list[Entry](), list[Entry]()
    for entry in batch:
        key = entry.event.id
        group = rejected if key in error.rejected else again if key in error.retry else accepted
        group.append(entry)
    if isinstance(error, UnsentError) and rejected:  # The sink was not asked, so this is no retry.
        return Decision(Finding.NOTHING, accepted, rejected, resend=[again] if again else ())
    if not (accepted or again):
        return _refusal(rejected, False, is_trusted)
    rest = _retry(error, again, attempt, policy) if again else Decision(Finding.WORKS)
    finding = Finding.WORKS if accepted else rest.finding
    return replace(rest, finding=finding, delivered=accepted, failed=[*rejected, *rest.failed])
