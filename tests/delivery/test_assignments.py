"""How a user was assigned, which exposures are repeats, and exposures on demand."""

import copy
import pickle
from math import inf, nan

import pytest

from aioopenfeature import (
    FlagEvaluationDetails,
    FlagEvaluationOptions,
    FlagResolutionDetails,
    OpenFeature,
    Split,
)
from aioopenfeature.errors import PermanentError
from tests.model.support import record
from tests.spec.support import Spy, Stub
from tests.support.sinks import USER, Store

pytestmark = pytest.mark.anyio

EVEN = Split({"on": 50, "off": 50})
LATER = FlagEvaluationOptions(record_exposure=False)


def answer(reason="SPLIT", split=EVEN, **metadata):
    return FlagResolutionDetails(True, None, None, reason, "on", metadata, split=split)


def test_a_split_is_a_frozen_value():
    weights = {"on": 1, "off": 0.5}
    split = Split(weights, "unit")
    weights["on"] = 9
    assert split == Split({"off": 0.5, "on": 1}, "unit") != Split(split.weights)
    for twin in (copy.deepcopy(split), pickle.loads(pickle.dumps(split))):
        assert (twin, hash(twin)) == (split, hash(split))
    with pytest.raises(TypeError):
        split.weights["on"] = 2
    with pytest.raises(AttributeError):
        split.unit = None


@pytest.mark.parametrize(
    "weights", [[1], {}, {"a": 0}, {"a": -1, "b": 2}, {"a": inf}, {"a": nan}, {"a": "1"}]
)
def test_weights_that_share_nothing_out_are_refused(weights):
    with pytest.raises((TypeError, ValueError), match="weights must"):
        Split(weights)


def test_the_split_takes_no_part_in_equality():
    for one, other in [
        (FlagResolutionDetails(1, split=EVEN), FlagResolutionDetails(1)),
        (FlagEvaluationDetails("f", 1, split=EVEN), FlagEvaluationDetails("f", 1)),
    ]:
        assert (one == other, one != other, hash(one)) == (True, False, hash(other))
    assert FlagResolutionDetails(1) != FlagResolutionDetails(2)
    assert answer().to_flag_evaluation_details("f").split == EVEN


@pytest.mark.parametrize(
    ("given", "assignment"),
    [
        (answer(None, None), {}),
        (answer(), {"reason": "SPLIT", "weights": {"on": 50, "off": 50}}),
        (answer("X", Split({"on": 1}, "9f")), {"reason": "X", "weights": {"on": 1}, "unit": "9f"}),
        (FlagResolutionDetails("wrong type", split=EVEN), {"reason": "ERROR"}),
        (answer(split={"on": 1}), {"reason": "ERROR"}),
    ],
)
async def test_the_assignment_is_the_last_field(tmp_path, given, assignment):
    async def act(client):
        splits.append((await client.get_boolean_details("flag", False, USER)).split)

    splits = []
    [event] = await record(tmp_path, act, Stub(given))
    assert list(event.to_dict().items())[-1] == ("assignment", assignment)
    assert splits == [event.split] == [given.split if "weights" in assignment else None]


@pytest.mark.parametrize(
    ("second", "recorded"),
    [
        (answer(split=Split({"off": 50, "on": 50}), other="metadata"), 1),
        (answer("CACHED"), 1),
        (answer("CACHED", version=2), 2),
        (answer("TARGETING_MATCH"), 2),
        (answer(version=2), 2),
        (answer(split=None), 2),
        (answer(split=Split({"on": 90, "off": 10})), 2),
        (answer(split=Split(EVEN.weights, "org")), 2),
    ],
)
async def test_a_repeat_has_the_same_split_version_and_reason(second, recorded):
    provider, store = Stub(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        for provider.answer in [answer()] * 3 + [second] * 3:
            await api.get_client().get_boolean_value("flag", False, USER)
    assert len(store.events) == recorded


async def test_a_lost_exposure_with_a_split_is_recorded_again():
    provider, store = Stub(), Store(PermanentError())
    async with OpenFeature(provider, exporters=[store]) as api:
        for provider.answer in (answer(version=3), *[answer("CACHED", version=3)] * 2):
            await api.get_client().get_boolean_value("flag", False, USER)
            await api.flush()
    assert [event.reason for event in store.events] == ["CACHED"]


async def test_an_exposure_can_be_put_off_until_the_user_sees_the_feature():
    store, spy = Store(), Spy()
    async with OpenFeature(Stub(answer(version=3)), exporters=[store], hooks=[spy]) as api:
        client = api.get_client("shop")
        details = await client.get_boolean_details("flag", False, USER, LATER)
        assert (api.stats()["store"].submitted, len(spy.log)) == (0, 3)
        with api.transaction_context(USER):
            client.record_exposure(details)
        assert (api.stats()["store"].submitted, len(spy.log)) == (1, 3)
        client.record_exposure(details, USER)
        await client.get_boolean_value("flag", False, USER)
    [event] = store.events
    assert (event.context, event.domain, event.provider_name) == (USER, "shop", "stub")
    assert (event.variant, event.split, event.to_dict()["version"]) == ("on", EVEN, "3")


@pytest.mark.parametrize(
    "wrong", [True, None, FlagEvaluationDetails(7, 1), FlagEvaluationDetails("f", 1, split={})]
)
async def test_recording_what_is_no_answer_fails_and_does_not_raise(wrong, caplog):
    async with OpenFeature(exporters=[Store()]) as api:
        api.get_client().record_exposure(wrong, USER)
    assert api.stats()["store"].failed == 1
    assert "invalid exposure" in caplog.text


async def test_a_flag_that_asks_not_to_be_tracked_records_nothing():
    store = Store()
    async with OpenFeature(Stub(answer(gofeatureflag_trackEvents=False)), exporters=[store]) as api:
        client = api.get_client()
        client.record_exposure(await client.get_boolean_details("flag", False, USER), USER)
    assert store.events == []
