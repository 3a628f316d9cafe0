"""How events reach a sink, and the count of how they fared."""

import os
from typing import Any, Literal

import attrs

from aioopenfeature._contracts.checks import check_count, check_seconds

_OVERFLOW = ("drop_newest", "drop_oldest", "wait")
_COUNTS = ("queue_size", "batch_size", "max_event_bytes", "spool_max_bytes", "queue_bytes")
_DEFAULTS = {
    "queue_size": 100_000,
    "overflow": "drop_newest",
    "max_concurrency": 64,
    "batch_size": 1_000,
    "flush_interval": 1.0,
    "timeout": 10.0,
    "retry_for": 300.0,
    "max_event_bytes": 262_144,
    "spool": None,
    "spool_max_bytes": 2**30,
    "queue_bytes": 2**28,
}


class _Inherited:
    """Stands for a field that was not passed."""

    def __repr__(self) -> str:
        return "<inherited>"


_INHERITED: Any = _Inherited()


@attrs.frozen
class Delivery:
    """The settings of a sink's lane.

    A field that is not passed is inherited: from the exporter's own `delivery`, then the
    instance's, then the exporter class's `default_delivery`, then the default.

    Args:
        queue_size: Events that may wait in memory, beside those being sent. Default 100,000.
        overflow: What a full queue does. Default `"drop_newest"`.
        max_concurrency: Calls in flight at once; 1 keeps order. With `"auto"`, from 64 up to
            1,024, as far as more calls make the sink faster. Default 64.
        batch_size: Events in one call. Default 1,000.
        flush_interval: Seconds that a part-filled batch waits for more. Default 1.
        timeout: Seconds allowed for each call. Default 10.
        retry_for: Seconds for which a failed batch is retried. Default 300.
        max_event_bytes: The size of the largest encoded event. Default 256 KiB.
        spool: A directory in which events wait on disk. Default none.
        spool_max_bytes: The most that a lane keeps there. Default 1 GiB.
        queue_bytes: The most that a lane's events take in memory, by a cheap estimate, with those
            being sent. At the limit, `overflow` applies. Default 256 MiB.
    """

    queue_size: int = _INHERITED
    overflow: Literal["drop_newest", "drop_oldest", "wait"] = _INHERITED
    max_concurrency: int | Literal["auto"] = _INHERITED
    batch_size: int = _INHERITED
    flush_interval: float = _INHERITED
    timeout: float = _INHERITED
    retry_for: float = _INHERITED
    max_event_bytes: int = _INHERITED
    spool: str | os.PathLike[str] | None = _INHERITED
    spool_max_bytes: int = _INHERITED
    queue_bytes: int = attrs.field(default=_INHERITED, kw_only=True)
    _passed: frozenset[str] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        passed = frozenset(name for name in _DEFAULTS if getattr(self, name) is not _INHERITED)
        object.__setattr__(self, "_passed", passed)
        for name in _DEFAULTS.keys() - passed:
            object.__setattr__(self, name, _DEFAULTS[name])
        for name in _COUNTS:
            check_count(name, getattr(self, name))
        _check_concurrency(self.max_concurrency)
        check_seconds("flush_interval", self.flush_interval, zero=True)
        check_seconds("retry_for", self.retry_for, zero=True)
        check_seconds("timeout", self.timeout)
        if self.overflow not in _OVERFLOW:
            raise ValueError(f"overflow must be one of {_OVERFLOW}, not {self.overflow!r}")
        if not isinstance(self.spool, str | os.PathLike | None):
            raise TypeError(f"spool must be a directory's path, not a {type(self.spool).__name__}")
        if self.spool == "":
            raise ValueError("spool must be a directory's path, not an empty string")

    def _over(self, base: "Delivery | None") -> "Delivery":
        """Return these settings, with what was not passed taken from `base`."""
        if base is None:
            return self
        layers = (base, self)
        return Delivery(**{name: getattr(one, name) for one in layers for name in one._passed})


def _check_concurrency(value: object) -> None:
    if not isinstance(value, str):
        check_count("max_concurrency", value)
    elif value != "auto":
        raise TypeError(f'max_concurrency must be a whole number or "auto", not {value!r}')


def check_delivery(value: object) -> Delivery | None:
    if value is None or isinstance(value, Delivery):
        return value
    given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
    raise TypeError(f"delivery must be a Delivery(...) instance, not {given}")


@attrs.frozen
class DeliveryStats:
    """One sink's counts. Always `submitted == delivered + dropped + failed + pending`.

    Attributes:
        submitted: Events given to the lane, and those that it adopted from a spool.
        delivered: Events that the sink accepted.
        dropped: Events that met a full queue or a stop.
        failed: Events that were invalid, were rejected, or ran out of retries.
        pending: Events that are queued, spooled or being sent.
        retried: How many times an event was sent again.
        last_error: The latest failure, without event contents.
        filtered: Events that `before_send` or `accept` turned away. They are not in `submitted`.
    """

    submitted: int = 0
    delivered: int = 0
    dropped: int = 0
    failed: int = 0
    pending: int = 0
    retried: int = 0
    last_error: str | None = None
    filtered: int = attrs.field(default=0, kw_only=True, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the counts as plain data, ready for JSON."""
        return attrs.asdict(self)
