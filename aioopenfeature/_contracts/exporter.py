"""What an exporter implements."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import translate
from functools import cached_property
from hashlib import sha256
from typing import TypeAlias

from aioopenfeature._contracts.checks import check_function, check_items, check_text
from aioopenfeature._contracts.delivery import Delivery, check_delivery
from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent

KINDS = ("tracking", "feature")

Accept: TypeAlias = Iterable[str] | Callable[[Event], object] | None


def _as_predicate(accept: Iterable[str] | Callable[[Event], object]) -> Callable[[Event], object]:
    if callable(accept):
        return check_function("accept", accept)
    patterns = check_items("accept", [accept] if isinstance(accept, str) else accept)
    if not patterns:
        raise ValueError("accept has no patterns, so it would take no event: leave it out for all")
    globs = (translate(check_text("a pattern in accept", pattern)) for pattern in patterns)
    match = re.compile("|".join(globs)).match
    return lambda event: match(event.name if event.kind == "tracking" else event.flag_key)


class Exporter:
    """Stores events. An exporter only sends: its lane batches, retries, times out and counts.

    Args:
        name: The key in `stats()`, and the owner of a spooled backlog.
        kinds: The kinds of event to take: `"tracking"`, `"feature"` (exposures), or both.
        delivery: Settings for this exporter's lane, which win over the instance's.
        accept: Glob patterns for the event names and flag keys to take, or a function that says
            whether to take an event.
    """

    #: Settings that suit this kind of store. Whatever the user passes wins over them.
    default_delivery: Delivery = Delivery()
    #: Caps on the lane's `max_concurrency` and `batch_size`, whatever the user passes.
    max_concurrency: int | None = None
    max_batch_size: int | None = None

    kinds: tuple[str, ...] = KINDS
    delivery: Delivery | None = None
    #: The settings that its lane came to, such as its timeout. They are set before `open`. Its
    #: `max_concurrency` is always a number.
    effective_delivery: Delivery = Delivery()
    #: The `accept` argument as a function. The lane asks it about each event.
    _accept: Callable[[Event], object] | None = None

    def __init__(
        self,
        *,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        if name is not None:
            self.name = check_text("name", name)
        if kinds is not KINDS:
            self.kinds = check_items("kinds", [kinds] if isinstance(kinds, str) else kinds)
            if not self.kinds or any(kind not in KINDS for kind in self.kinds):
                raise ValueError(f"kinds must be one or both of {KINDS}, not {self.kinds}")
        if delivery is not None:
            self.delivery = check_delivery(delivery)
        if accept is not None:
            self._accept = _as_predicate(accept)

    @cached_property
    def name(self) -> str:
        """The class and a hash of the destination, which is the same from run to run."""
        name, destination = type(self).__name__, self._destination()
        if not destination:
            return name
        return f"{name}-{sha256(destination.encode(errors='replace')).hexdigest()[:8]}"

    def _destination(self) -> str:
        """Where events go, without credentials: rotating those must not orphan a backlog."""
        return ""

    async def open(self) -> None:
        """Get ready to export. Runs again after `close`, and for each new event loop.

        Raise `RetryableError`, `ConnectionError` or `TimeoutError` for an outage: the application
        starts, and `open` is tried again. Anything else is a set-up mistake, and fails the start.
        """

    async def export(self, events: Sequence[TrackingEvent | ExposureEvent]) -> None:
        """Store a batch. Return once it is stored, or raise to fail it."""
        raise NotImplementedError(f"{type(self).__name__} must define export()")

    async def close(self) -> None:
        """Release what `open` made."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"
