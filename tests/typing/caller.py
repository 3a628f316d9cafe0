"""What a caller writes. Both checkers report a needless ignore, so each ignore is a test."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any, assert_type
from uuid import uuid4

import openfeature.api

import aioopenfeature.api
from aioopenfeature import (
    AsyncClient,
    EvaluationContext,
    Exporter,
    ExposureEvent,
    Flag,
    FlagEvaluationDetails,
    FlagEvaluationOptions,
    FlagResolutionDetails,
    OpenFeature,
    Split,
    SyncClient,
    TrackingEvent,
)
from aioopenfeature.bridge import as_official_provider
from aioopenfeature.testing import FlagOverrides, Recorder


class Key(Enum):
    DARK = "dark"


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Limits:
    seats: int


DARK = Flag(Key.DARK, False)
TITLE = Flag("title", "Shop")
SIZE = Flag("size", 20)
RATE = Flag("rate", 0.5)
COLOUR = Flag("colour", Colour.RED)
LIMITS = Flag("limits", Limits(1))


async def evaluate(client: AsyncClient, user: EvaluationContext) -> None:
    assert_type(await client.get(DARK), bool)
    assert_type(await client.get(TITLE, user), str)
    assert_type(await client.get(SIZE, {"targetingKey": "u"}), int)
    assert_type(await client.get(RATE), float)
    assert_type(await client.get(COLOUR), Colour)
    assert_type(await client.get(LIMITS), Limits)
    later = await client.get_details(LIMITS, user, FlagEvaluationOptions(record_exposure=False))
    assert_type(later, FlagEvaluationDetails[Limits])
    assert_type(later.split, Split | None)
    client.record_exposure(later, user)
    assert_type((await client.get_all_details())["dark"], FlagEvaluationDetails[Any])
    assert_type(await client.get_boolean_value(Key.DARK, False), bool)
    assert_type(FlagResolutionDetails(1.5, split=Split({"a": 1})).value, float)

    await client.get("dark")  # type: ignore[arg-type]
    await client.get_boolean_value(7, False)  # type: ignore[arg-type]
    print((await client.get(LIMITS)).sets)  # type: ignore[attr-defined]


async def track(client: AsyncClient) -> None:
    client.context = {"plan": "pro"}
    assert_type(client.context, EvaluationContext)
    await client.track(Key.DARK, event_id=uuid4(), timestamp=datetime.now())
    client.track_nowait(Key.DARK, event_id=7)
    await client.alias("cookie")

    await client.track("buy", timestamp=1714564800)  # type: ignore[arg-type]


def without_a_loop(user: EvaluationContext) -> None:
    with OpenFeature() as api:
        client = assert_type(api.get_sync_client(Key.DARK), SyncClient)
        assert_type(client.get(LIMITS, user), Limits)
        assert_type(client.get_details(COLOUR), FlagEvaluationDetails[Colour])
        assert_type(client.get_boolean_value(Key.DARK, False), bool)
        assert_type(client.get_float_details("rate", 0.5), FlagEvaluationDetails[float])
        assert_type(client.get_all_details()["dark"], FlagEvaluationDetails[Any])
        assert_type(client.flush(1.5), bool)
        client.track(Key.DARK, user, event_id=7)
        openfeature.api.set_provider(as_official_provider(api, Key.DARK))
        openfeature.api.set_provider(as_official_provider(aioopenfeature.api))

        client.get_string_value("title", 7)  # type: ignore[arg-type]
        as_official_provider("shop")  # type: ignore[arg-type]


def scrub(event: TrackingEvent | ExposureEvent) -> TrackingEvent | ExposureEvent | None:
    if event.kind == "tracking":
        return assert_type(event.replace(name="other"), TrackingEvent)
    return None


def set_up() -> None:
    exporters = [Exporter(accept=["buy*"]), Exporter(accept=lambda event: event.domain is None)]
    api = OpenFeature(exporters=exporters, before_send=scrub)
    with FlagOverrides({LIMITS: Limits(2), "dark": True}, api) as flags, Recorder(api) as recorder:
        flags[COLOUR] = Colour.BLUE
        recorder.assert_exposed(LIMITS)
        recorder.assert_tracked(Key.DARK)
