"""The metrics that `publish_metrics` publishes, and how each is read from an instance."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias

import attrs

from aioopenfeature._concurrency.fork import after_fork
from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._model.flags import FlagEvaluationDetails, Reason
from aioopenfeature._model.status import ProviderStatus

Points: TypeAlias = Iterator[tuple[dict[str, str], float]]

_SINK = "openfeature.sink"
_SINK_STATES = ("up", "starting", "down", "stopped")
#: The most series with a flag's own key, for answers and for failures. They have separate limits
#: so that made-up keys, which fail, cannot crowd out the real flags. Together they stay under
#: the 2,000 at which OpenTelemetry's SDK merges series whatever their outcome.
_MOST_ANSWERS, _MOST_FAILURES = 1500, 200
_LONGEST_KEY = 200
_OTHER_FLAGS = "(other)"
_REASONS: dict[str | None, str] = {reason: reason.value for reason in Reason}


class Instance(Protocol):
    def stats(self) -> Mapping[str, DeliveryStats]: ...


class _Evaluations:
    """Counts one instance's evaluations by flag and outcome, from any thread."""

    def __init__(self) -> None:
        # Adding to a list's item needs no lock: no other thread runs between the read and write.
        self._answers: dict[tuple[str, str], list[int]] = {}
        self._failures: dict[tuple[str, str], list[int]] = {}

    def add(self, details: FlagEvaluationDetails[Any]) -> None:
        outcome: str
        if details.error_code:
            counts, most, outcome = self._failures, _MOST_FAILURES, details.error_code
        else:  # A provider's own reason may be any text.
            counts, most = self._answers, _MOST_ANSWERS
            outcome = _REASONS.get(details.reason, "UNKNOWN")
        key = details.flag_key[:_LONGEST_KEY]
        if (count := counts.get((key, outcome))) is None:
            if len(counts) >= most:
                key = _OTHER_FLAGS
            count = counts.setdefault((key, outcome), [0])
        count[0] += 1

    def points(self) -> Points:
        for counts in (self._answers, self._failures):
            for (key, outcome), [count] in counts.copy().items():
                labels = {
                    "feature_flag.key": key.encode(errors="replace").decode(),
                    "feature_flag.result.reason": outcome.lower(),
                }
                if counts is self._failures:
                    labels |= {"feature_flag.result.reason": "error", "error.type": outcome.lower()}
                yield labels, count

    def clear(self) -> None:
        self._answers.clear()
        self._failures.clear()


_evaluations: dict[object, _Evaluations] = {}


def _instance_of(api: object) -> Any:
    """The module `aioopenfeature.api` stands for an instance."""
    return getattr(api, "_instance", api)


def count_evaluations(api: object) -> None:
    instance = _instance_of(api)
    if instance not in _evaluations and hasattr(instance, "_watch_evaluations"):
        _evaluations[instance] = counts = _Evaluations()
        instance._watch_evaluations(counts.add)
        after_fork(counts.clear)


def _evaluated(api: Instance) -> Points:
    if counts := _evaluations.get(_instance_of(api)):
        yield from counts.points()


def _count(name: str, api: Instance) -> Points:
    for sink, stats in api.stats().items():
        yield {_SINK: sink}, getattr(stats, name)


def _health(api: Instance, part: str) -> dict[str, dict[str, Any]]:
    """Anything that has `stats` may be published, such as a wrapper of an instance."""
    return dict(api.health()[part]) if hasattr(api, "health") else {}


def _states(api: Instance) -> Points:
    for name, sink in _health(api, "sinks").items():
        for state in _SINK_STATES:
            yield {_SINK: name, "openfeature.sink.state": state}, int(sink["state"] == state)


def _ages(api: Instance) -> Points:
    for name, sink in _health(api, "sinks").items():
        if (age := sink["oldest_event_age"]) is not None or not sink["pending"]:
            yield {_SINK: name}, age or 0.0


def _statuses(api: Instance) -> Points:
    for name, provider in _health(api, "providers").items():
        for status in ProviderStatus:
            labels = {"openfeature.provider": name, "openfeature.provider.status": status.lower()}
            yield labels, int(provider["status"] == status)


@attrs.frozen
class Metric:
    name: str
    instrument: Literal["counter", "up_down_counter", "gauge"]
    unit: str
    description: str
    read: Callable[[Instance], Points]
    #: Makes one value of those of several instances.
    combine: Callable[[list[float]], float] = sum


def _events(
    name: str, description: str, instrument: Literal["counter", "up_down_counter"] = "counter"
) -> Metric:
    read = partial(_count, name)
    return Metric(f"openfeature.delivery.{name}", instrument, "{event}", description, read)


METRICS = (
    _events("submitted", "Events given to the sink's lane."),
    _events("delivered", "Events that the sink accepted."),
    _events("dropped", "Events that met a full queue or a stop."),
    _events("failed", "Events that were invalid, were rejected, or ran out of retries."),
    _events("retried", "Times that an event was sent again."),
    _events("pending", "Events that are queued, spooled or being sent.", "up_down_counter"),
    _events("filtered", "Events that before_send or accept turned away."),
    Metric(
        "openfeature.delivery.oldest_event_age",
        "gauge",
        "s",
        "How long the sink's oldest pending event has waited.",
        _ages,
        max,
    ),
    Metric(
        "openfeature.delivery.state",
        "up_down_counter",
        "{sink}",
        "1 for the state that the sink is in, and 0 for the others.",
        _states,
    ),
    Metric(
        "openfeature.provider.status",
        "up_down_counter",
        "{provider}",
        "1 for the status that the provider has, and 0 for the others.",
        _statuses,
    ),
    Metric(
        "openfeature.evaluations",
        "counter",
        "{evaluation}",
        "Evaluations, by flag and outcome.",
        _evaluated,
    ),
)
