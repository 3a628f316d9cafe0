"""Flags that are declared once, with a type."""

from dataclasses import dataclass, field
from datetime import date
from enum import Enum, IntEnum, StrEnum

import attrs
import msgspec
import pytest

from aioopenfeature import Flag, FlagEvaluationOptions, OpenFeature
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from aioopenfeature.testing import FlagOverrides, Recorder
from tests.spec.support import Collector, Spy, Stub

pytestmark = pytest.mark.anyio

Colour = Enum("Colour", {"RED": "red", "BLUE": "blue"})
Tier = StrEnum("Tier", ["FREE", "PRO"])
Level = IntEnum("Level", ["LOW", "HIGH"])
Rate = Enum("Rate", {"WHOLE": 1, "HALF": 0.5})


@dataclass
class Limits:
    seats: int
    until: date | None = None
    colours: list[Colour] = field(default_factory=list)


@attrs.frozen
class Checked:
    seats: int = attrs.field(validator=attrs.validators.gt(0))


class Renamed(msgspec.Struct, rename="camel"):
    max_seats: int


LIMITS = Flag("limits", Limits(1))
FITS = [
    (False, True, True),
    ("a", "b", "b"),
    (1, 2, 2),
    (0.5, 2, 2.0),
    ({}, {"a": [1]}, {"a": [1]}),
    ([], (1, 2), [1, 2]),
    (Colour.RED, "blue", Colour.BLUE),
    (Colour.RED, Colour.BLUE, Colour.BLUE),
    (Tier.FREE, "pro", Tier.PRO),
    (Level.LOW, 2, Level.HIGH),
    (Rate.WHOLE, 0.5, Rate.HALF),
    (
        Limits(1),
        {"seats": 5, "until": "2030-01-02", "colours": ["red"], "new": 1},
        Limits(5, date(2030, 1, 2), [Colour.RED]),
    ),
    (Limits(1), Limits(2), Limits(2)),
    (Checked(1), {"seats": 5}, Checked(5)),
    (Renamed(1), {"maxSeats": 5}, Renamed(5)),
]


@pytest.mark.parametrize(("default", "served", "expected"), FITS)
async def test_the_result_has_the_type_of_the_default(default, served, expected):
    flag = Flag("flag", default)
    async with OpenFeature(Stub(served)) as api:
        assert repr(await api.get_client().get(flag)) == repr(expected)
    async with OpenFeature() as api:
        with FlagOverrides({flag: expected}, api) as flags, Recorder(api) as recorder:
            assert repr(await api.get_client().get(flag)) == repr(expected)
            assert flags[flag] == flags["flag"] == expected
            del flags[flag]
            assert await api.get_client().get(flag) == default
    assert recorder.exposures(flag, value=expected) == recorder.events[:1]


@pytest.mark.parametrize(
    ("default", "served"),
    [
        (False, 1),
        (1, True),
        ({}, [1]),
        (Colour.RED, "green"),
        (Level.LOW, True),
        (Limits(1), {}),
        (Limits(1), {"seats": "5"}),
        (Limits(1), [5]),
        (Limits(1), "5"),
        (Checked(1), {"seats": 0}),
    ],
)
async def test_a_value_that_does_not_fit_is_a_failure_for_all_who_look(default, served):
    sink, spy = Collector(), Spy()
    async with OpenFeature(Stub(served), exporters=[sink], hooks=[spy]) as api:
        details = await api.get_client().get_details(Flag("flag", default))
    assert details.value is default
    assert (details.error_code, details.reason, details.variant) == ("TYPE_MISMATCH", "ERROR", None)
    assert spy.log == ["spy.before", "spy.error", "spy.finally_after"]
    assert sink.events[0].to_dict()["variation"] == "SdkDefault"


async def test_hooks_see_plain_data_and_a_later_exposure_is_the_same_as_one_at_once():
    sink, spy = Collector(), Spy()
    async with OpenFeature(exporters=[sink], hooks=[spy], exposure_window=0) as api:
        with FlagOverrides({"limits": {"seats": 5}}, api):
            client, later = api.get_client(), FlagEvaluationOptions(record_exposure=False)
            await client.get(LIMITS)
            client.record_exposure(await client.get_details(LIMITS, None, later))
    about, details, _ = spy.seen["after"]
    assert (about.flag_type, about.default_value["seats"], details.value) == (
        "OBJECT",
        1,
        {"seats": 5},
    )
    first, second = (event.to_dict()["variation"] for event in sink.events)
    assert first == second == '{"colours":[],"seats":5,"until":null}'


async def test_a_disabled_flag_gives_the_default_itself():
    flag = InMemoryFlag("big", {"big": {"seats": 9}}, state="DISABLED")
    async with OpenFeature(InMemoryProvider({"limits": flag})) as api:
        details = await api.get_client().get_details(LIMITS)
    assert (details.value is LIMITS.default, details.reason) == (True, "DISABLED")


async def test_a_key_in_place_of_a_flag_warns_and_does_not_raise(caplog):
    async with OpenFeature(Stub()) as api:
        assert await api.get_client().get("limits") is None
    assert "get takes a Flag(key, default)" in caplog.text


def test_a_flag_is_a_value_and_its_mistakes_raise_where_it_is_declared():
    @dataclass
    class Unresolved:
        part: "Missing"  # noqa: F821

    assert {Flag(Colour.RED, Limits(1)): 1}[Flag("red", Limits(1))] == 1
    for key, default in [("", 1), (7, 1), ("f", None), ("f", Limits), ("f", Unresolved(1))]:
        with pytest.raises(TypeError, match="flag"):
            Flag(key, default)
