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

#: The last retry before `retry_for` runs out comes early, but never sooner than this.
_SHORTEST_DELAY = FIRST_BACKOFF / 10


class Policy(Struct, frozen=True):
    """A lane's rules for failed calls."""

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

    #: The fault is in the events.
    NOTHING = auto()
    #: It accepted some of them.
    WORKS = auto()
    #: It could not be reached, or could not take anything for now.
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
    #: The seconds to back off before the next call.
    delay: float = 0
    #: The seconds for which the sink asked to be left alone, as with Retry-After.
    pause: float = 0


def decide(error: BaseException, batch: list[Entry], attempt: Attempt, policy: Policy) -> Decision:
    """Say what becomes of the entries of a call that raised `error`."""
    error = _unwrapped(error)
    # Refused events fail at once, unless the fault may be the sink's and a spool can keep them.
    is_ours = isinstance(error, UnsentError)
    is_trusted = is_ours or attempt.sink_works or attempt.is_lone or not policy.doubts_refusals
    # Two halves take two calls. A spool can afford any number, once the sink is known to work.
    can_split = attempt.spare_calls >= 2 or (policy.durable and attempt.sink_works)

    if isinstance(error, PartialError) and not isinstance(error, BatchTooLargeError):
        return _partly(error, batch, attempt, policy, is_trusted=is_trusted)
    if isinstance(error, PermanentError):
        return Decision(Finding.NOTHING, failed=batch)
    if isinstance(error, BatchTooLargeError):
        return _refusal(batch, can_split=True, is_trusted=is_trusted)
    if isinstance(error, BatchRejectedError):
        return _refusal(batch, can_split=can_split, is_trusted=is_trusted)
    if isinstance(error, RetryableError) or could_not_connect(error):
        return _retry(error, batch, attempt, policy)

    # After any other error, nobody knows whether the call took effect.
    if not policy.repeatable:
        is_outage = isinstance(error, TimeoutError | ConnectionError)
        finding = Finding.OUTAGE if is_outage else Finding.NOTHING
        return Decision(finding, failed=batch, delay=backoff(attempt.failures, attempt.jitter))
    has_expired = attempt.elapsed >= policy.retry_for
    if policy.durable and has_expired and not isinstance(error, ConnectionError):
        # One event may be the cause, and it must not block the lane for ever.
        return _refusal(batch, can_split=can_split, is_trusted=attempt.sink_works)
    return _retry(error, batch, attempt, policy)


def _unwrapped(error: BaseException) -> BaseException:
    """Take a single error out of the groups that a sink's task groups have put it in."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _refusal(batch: list[Entry], *, can_split: bool, is_trusted: bool) -> Decision:
    if can_split and len(batch) > 1:
        middle = len(batch) // 2
        return Decision(Finding.REFUSAL, resend=[batch[:middle], batch[middle:]])
    if is_trusted:
        return Decision(Finding.NOTHING, failed=batch)
    return Decision(Finding.REFUSAL, suspects=batch)


def _retry(error: BaseException, batch: list[Entry], attempt: Attempt, policy: Policy) -> Decision:
    pause = _pause_asked_by(error)
    # A pause holds back the whole lane, so the batch needs no long backoff of its own.
    delay = FIRST_BACKOFF if pause else backoff(attempt.failures, attempt.jitter)
    if not policy.durable:
        time_left = policy.retry_for - attempt.elapsed
        if time_left <= 0:
            return Decision(Finding.OUTAGE, failed=batch, delay=delay, pause=pause)
        delay = min(delay, max(time_left, _SHORTEST_DELAY))
    return Decision(Finding.OUTAGE, resend=[batch], delay=delay, pause=pause)


def _pause_asked_by(error: BaseException) -> float:
    asked = getattr(error, "retry_after", None)
    if isinstance(asked, int | float) and asked > 0:
        return min(asked, LONGEST_RETRY_AFTER)
    return 0


def _partly(
    error: PartialError, batch: list[Entry], attempt: Attempt, policy: Policy, *, is_trusted: bool
) -> Decision:
    accepted: list[Entry] = []
    rejected: list[Entry] = []
    to_retry: list[Entry] = []
    for entry in batch:
        if entry.event.id in error.rejected:
            rejected.append(entry)
        elif entry.event.id in error.retry:
            to_retry.append(entry)
        else:
            accepted.append(entry)

    if isinstance(error, UnsentError) and rejected:
        # The sink was never asked, so the rest goes at once, and does not count as a retry.
        resend = [to_retry] if to_retry else []
        return Decision(Finding.NOTHING, delivered=accepted, failed=rejected, resend=resend)
    if not (accepted or to_retry):
        return _refusal(rejected, can_split=False, is_trusted=is_trusted)
    if not to_retry:
        return Decision(Finding.WORKS, delivered=accepted, failed=rejected)
    retry = _retry(error, to_retry, attempt, policy)
    finding = Finding.WORKS if accepted else retry.finding
    return replace(retry, finding=finding, delivered=accepted, failed=[*rejected, *retry.failed])
