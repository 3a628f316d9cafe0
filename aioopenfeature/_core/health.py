"""An instance's health, as plain data for a readiness check."""

from datetime import UTC, datetime
from typing import Any

from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.provider import NoProvider, ProviderRunner
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outcomes.sink_health import SinkState
from aioopenfeature._model.status import ProviderStatus
from aioopenfeature._wire.redact import redact

#: A sink with several lanes, as a MultiProvider has, is in the first state that any of them is in.
_STATES = {
    SinkState.FATAL: "down",
    SinkState.DOWN: "down",
    SinkState.STARTING: "starting",
    SinkState.UP: "up",
}


def health_of(runtime: Runtime) -> dict[str, Any]:
    with runtime.lock_for_reading():
        runners = {
            "provider" if domain is None else f"provider:{domain}": route.provider
            for domain, route in runtime.registry.routes.items()
            if not isinstance(route.given, NoProvider)
        }
        sinks = {}
        every = [*runtime.registry.past_lanes.values(), *runtime.registry.lanes()]
        for name, stats in runtime.registry.stats().items():
            lanes = [lane for lane in every if lane.stats_key == name]
            sinks[name] = {**_sink(lanes, runtime.is_stopped), **stats.to_dict()}
    providers = {name: _provider(runner, runtime.is_stopped) for name, runner in runners.items()}
    can_answer = ProviderStatus.READY, ProviderStatus.STALE
    ok = (
        not runtime.is_stopped
        and all(provider["status"] in can_answer for provider in providers.values())
        and all(sink["state"] != "down" for sink in sinks.values())
    )
    return {"ok": ok, "providers": providers, "sinks": sinks}


def _provider(runner: ProviderRunner, is_stopped: bool) -> dict[str, Any]:
    status = runner.status
    health = {
        "name": str(runner.metadata.name),
        "status": status.value,
        "error": None if status is ProviderStatus.READY else _why_not_ready(runner, is_stopped),
    }
    if held := runner.provider._held_flags():
        health |= {"digest": held.digest, "updated": held.updated.isoformat()}
    return health


def _why_not_ready(runner: ProviderRunner, is_stopped: bool) -> str:
    if is_stopped:
        return "the instance is stopped"
    causes = [
        f"{name}: {_why_not_ready(member, is_stopped)}"
        for name, member in runner.members.items()
        if member.status is not ProviderStatus.READY
    ]
    if causes:
        return "; ".join(causes)
    if runner.status is ProviderStatus.NOT_READY:
        return "it has not finished starting"
    # Health is often served to anybody, and a provider's message may quote a URL or a token.
    return redact(runner.status_details.message or "it gave no cause", ())


def _sink(lanes: list[Lane], is_stopped: bool) -> dict[str, Any]:
    states = {lane.reported_state for lane in lanes if not (lane.is_retired or is_stopped)}
    latest = max((lane.ledger.last_delivery or 0 for lane in lanes), default=0)
    ages = [age for lane in lanes if (age := lane.oldest_age()) is not None]
    return {
        "state": next((text for state, text in _STATES.items() if state in states), "stopped"),
        "last_delivery": datetime.fromtimestamp(latest, UTC).isoformat() if latest else None,
        "oldest_event_age": round(max(ages), 3) if ages else None,
    }
