"""Whatever the value: nothing raises, and the file holds strict JSON equal to `to_dict()`."""

import json
import pickle
from dataclasses import dataclass
from datetime import timedelta, timezone
from enum import Enum
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import anyio
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from aioopenfeature import (
    EvaluationContext,
    FlagResolutionDetails,
    TrackingEvent,
    TrackingEventDetails,
)
from tests.model.support import record
from tests.spec.support import Stub, strict_json

pytestmark = pytest.mark.slow

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
Odd = Enum("Odd", {"TEXT": "text", "PAIR": (1, b"2"), "UNKNOWN": object()})


@dataclass
class Box:
    item: object


def in_a_cycle(items):
    items.append(items)
    return items


text = st.text(st.characters() | st.sampled_from('\ud800\udc00\udfff\x85\u2028\n"\\'), max_size=6)
zones = st.timedeltas(timedelta(hours=-23), timedelta(hours=23)).map(timezone)
whole_zones = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    text,
    st.binary(max_size=4),
    st.uuids(),
    st.dates(),
    st.times(),
    st.datetimes(timezones=st.none() | zones | whole_zones),
    st.fractions(),
    st.complex_numbers(),
    st.timedeltas(),
    st.sampled_from(Odd),
    st.builds(object),
    text.map(PurePosixPath),
)
anything = st.recursive(
    hashable | st.decimals() | st.sets(hashable, max_size=3),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=2).map(in_a_cycle),
        st.tuples(inner, inner),
        st.dictionaries(text | hashable, inner, max_size=3),
        st.builds(Box, inner),
    ),
    max_leaves=8,
)
fields = st.dictionaries(text | hashable, anything, max_size=4)
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


def run_and_record(act, backend, provider=None):
    with TemporaryDirectory() as folder:
        return anyio.run(
            lambda: record(Path(folder), act, provider, exposure_window=0), backend=backend
        )


@pytest.mark.parametrize("kind", [EvaluationContext, TrackingEventDetails])
@settings(seeded, max_examples=200)
@given(head=anything, attributes=fields | anything)
def test_building_never_raises_and_gives_strict_json(kind, head, attributes):
    made = kind(head, attributes)
    written = made.to_dict()
    assert strict_json(json.dumps(written, ensure_ascii=False).encode()) == written
    assert pickle.loads(pickle.dumps(made)).to_dict() == written
    assert kind().merge(made).to_dict() == made.merge(made).to_dict() == written
    assert kind(None, {"again": made.attributes}).to_dict().keys() == {"again"}


@settings(seeded, max_examples=100)
@given(value=plain)
def test_json_data_comes_back_unchanged(value):
    assert repr(EvaluationContext(None, {"x": value}).to_dict()) == repr({"x": value})


@settings(seeded, max_examples=60)
@given(name=text, context=fields, details=fields, wild=st.tuples(anything, anything, anything))
def test_tracking_never_raises_and_no_field_costs_an_event(
    anyio_backend, name, context, details, wild
):
    made = EvaluationContext("u", context), TrackingEventDetails(1, details)

    async def act(client):
        await client.track(f"e{name}", *made)
        await client.track(*wild)
        client.track_nowait("wild", *wild[1:])
        await client.track("last", context)

    events = run_and_record(act, anyio_backend)
    assert (events[0].name, events[-1].name) == (f"e{name}", "last")
    assert (events[0].context.to_dict(), events[0].details.to_dict()) == tuple(
        one.to_dict() for one in made
    )
    assert all(isinstance(event, TrackingEvent) for event in events)


@settings(seeded, max_examples=40)
@given(value=anything, default=anything, variant=st.none() | hashable, version=anything)
@example(value=10**5000, default=0, variant=None, version=None)
def test_any_answer_is_recorded_and_none_raises(anyio_backend, value, default, variant, version):
    answer = FlagResolutionDetails(value, variant=variant, flag_metadata={"version": version})
    kinds = ["boolean", "string", "integer", "float", "object"]

    async def act(client):
        for kind in kinds:
            await getattr(client, f"get_{kind}_value")(kind, default, {"targetingKey": "u"})

    events = run_and_record(act, anyio_backend, Stub(answer))
    assert [event.flag_key for event in events] == kinds
    assert all(isinstance(event.to_dict()["variation"], str) for event in events)
