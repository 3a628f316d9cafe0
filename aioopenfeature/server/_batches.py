"""A batch of events as it arrives: GO Feature Flag's form, with the fields that we add to it."""

from typing import Annotated, Any, Literal, TypeAlias

import attrs
import msgspec

from aioopenfeature import ErrorCode, TrackingEventDetails
from aioopenfeature.server._bodies import Refusal, decode

_KIB = 1024
#: The first millisecond of the year 9999. A `datetime` cannot hold much more.
_LAST_TIME_MS = 253_370_764_800_000
#: What GO Feature Flag's providers write for a context that has no targeting key.
_NO_USER = "undefined-targetingKey"
#: A float holds no more, and so neither does a column of values.
_MAX_VALUE = 1.7e308

_Name: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=200, pattern=r"\S")]
_Time: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=_LAST_TIME_MS)]


@attrs.frozen
class Limits:
    batch_bytes: int
    batch_events: int
    event_bytes: int


BROWSER_LIMITS = Limits(batch_bytes=256 * _KIB, batch_events=500, event_bytes=16 * _KIB)
#: GO Feature Flag's providers hold up to 20,000 events, and send them all at once.
SERVICE_LIMITS = Limits(batch_bytes=8192 * _KIB, batch_events=20_000, event_bytes=128 * _KIB)


class Batch(msgspec.Struct, rename="camel"):
    #: These are decoded one by one, so that a bad event does not cost the others.
    events: list[msgspec.Raw]
    #: The sender's clock as it sent the batch. Only `client.js` gives it.
    sent_at_ms: _Time | None = None

    @property
    def is_from_our_script(self) -> bool:
        return self.sent_at_ms is not None


class SentEvent(msgspec.Struct, rename="camel"):
    """An event as its sender describes it."""

    kind: Literal["feature", "tracking"]
    #: The flag's key, or the event's name.
    key: _Name
    user_key: str | int | None = None
    context_kind: str | None = None
    evaluation_context: dict[str, Any] | None = None
    tracking_event_details: dict[str, Any] | None = None
    event_id: _Name | None = None
    creation_date: _Time | None = None
    creation_date_ms: _Time | None = None
    #: From `client.js`: the latest date that the server may have given to an earlier exposure.
    not_before_ms: _Time | None = None
    #: Which answer was shown: its stamp from `client.js`, or its variant from other clients.
    exposure: str | None = None
    variation: str | None = None

    def __post_init__(self) -> None:
        if self.is_exposure and self.exposure is None and self.variation is None:
            raise ValueError("A feature event needs `exposure` or `variation`")
        value = (self.tracking_event_details or {}).get("value")
        if value is not None and not (type(value) in (int, float) and abs(value) < _MAX_VALUE):
            raise ValueError("Expected a number - at `$.trackingEventDetails.value`")

    @property
    def is_exposure(self) -> bool:
        return self.kind == "feature"

    def claimed_context(self) -> dict[str, Any]:
        claimed = dict(self.evaluation_context or {})
        if self.user_key not in (None, "", _NO_USER):
            claimed["targetingKey"] = self.user_key
        if self.context_kind == "anonymousUser":
            claimed.setdefault("anonymous", True)
        return claimed

    def details(self) -> TrackingEventDetails:
        fields = dict(self.tracking_event_details or {})
        return TrackingEventDetails(fields.pop("value", None), fields)


def read_batch(body: bytes, limits: Limits) -> Batch:
    batch = decode(body, Batch, ErrorCode.PARSE_ERROR)
    if len(batch.events) > limits.batch_events:
        raise Refusal(413, f"the batch has too many events: the limit is {limits.batch_events:,}")
    return batch


def read_event(raw: msgspec.Raw, limits: Limits) -> SentEvent:
    """Raises `ValueError`, which names the cause."""
    if len(raw) > limits.event_bytes:
        raise ValueError(f"The event is too large: the limit is {limits.event_bytes:,} bytes")
    try:
        return msgspec.json.decode(raw, type=SentEvent)
    except UnicodeError:
        raise ValueError("The event is not UTF-8") from None
    except msgspec.DecodeError as error:
        # The message may quote a value of any length.
        raise ValueError(str(error)[:200]) from None
