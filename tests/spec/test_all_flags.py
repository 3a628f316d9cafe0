"""Every flag in one call."""

import threading

import anyio
import pytest

from aioopenfeature import FlagResolutionDetails, OpenFeature, Split
from aioopenfeature.errors import FlagNotFoundError, TargetingKeyMissingError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from aioopenfeature.testing import FlagOverrides
from tests.spec.support import Collector, Living, Spy, Stub

pytestmark = pytest.mark.anyio

EVEN = Split({"a": 1, "b": 1})


async def by_plan(flag, context):
    return context.attributes["plan"]


def needs_a_key(flag, context):
    raise TargetingKeyMissingError


FLAGS = {
    "on": InMemoryFlag("on", {"on": True}, {"version": 3}),
    "quota": InMemoryFlag("free", {"free": 1, "pro": 2.5}, context_evaluator=by_plan),
    "theme": InMemoryFlag("dark", {"dark": {"ink": "white"}}),
    "paused": InMemoryFlag("on", {"on": True}, state="DISABLED"),
    "keyed": InMemoryFlag("on", {"on": True}, context_evaluator=needs_a_key),
    "test": InMemoryFlag(
        "a", {"a": "A"}, context_evaluator=lambda *_: FlagResolutionDetails("A", split=EVEN)
    ),
}


class Listing(Living):
    def __init__(self, result):
        super().__init__()
        self.result = result

    async def resolve_all(self, evaluation_context):
        self.thread = threading.get_ident()
        return await self.result() if callable(self.result) else self.result


async def test_every_flag_is_given_with_no_hook_and_no_exposure(caplog):
    sink, spy = Collector(), Spy()
    async with OpenFeature(InMemoryProvider(FLAGS), exporters=[sink], hooks=[spy]) as api:
        client = api.get_client()
        with api.transaction_context({"targetingKey": "u", "plan": "pro"}):
            found = await client.get_all_details()
            await api.flush()
            assert (sink.events, spy.log, caplog.messages) == ([], [], [])
            assert found["on"] == await client.get_boolean_details("on", False)
            client.record_exposure(found["test"])
    assert {key: (one.value, one.reason, one.error_code) for key, one in found.items()} == {
        "on": (True, "STATIC", None),
        "quota": (2.5, "TARGETING_MATCH", None),
        "theme": ({"ink": "white"}, "STATIC", None),
        "paused": (None, "DISABLED", None),
        "keyed": (None, "ERROR", "TARGETING_KEY_MISSING"),
        "test": ("A", None, None),
    }
    assert [(e.flag_key, e.split) for e in sink.events] == [("on", None), ("test", EVEN)]


@pytest.mark.parametrize("provider", [InMemoryProvider(FLAGS), None])
async def test_overrides_replace_flags_and_add_to_them(provider):
    overrides = {"on": False, "new": "x", "quota": FLAGS["quota"], "theme": FlagNotFoundError}
    async with OpenFeature(provider) as api:
        with FlagOverrides(overrides, api):
            found = await api.get_client().get_all_details({"plan": "free"})
    assert [found[key].value for key in overrides] == [False, "x", 1, None]
    assert found["theme"].error_code == "FLAG_NOT_FOUND"


async def quoting():
    raise OSError("no route for ann@x.test")


@pytest.mark.parametrize(
    ("provider", "cause"),
    [
        (Stub(), "Stub cannot list its flags"),
        (Listing(quoting), "no route for ***"),
        (Listing([]), "a list, not a mapping"),
        (Listing(anyio.sleep_forever), "timed out"),
    ],
)
async def test_a_provider_that_gives_no_list_gives_nothing_and_one_warning(provider, cause, caplog):
    async with OpenFeature(provider, evaluation_timeout=0.05) as api:
        for _ in range(3):
            assert await api.get_client().get_all_details({"email": "ann@x.test"}) == {}
    [message] = caplog.messages
    assert cause in message


async def test_an_answer_that_is_no_answer_fails_alone():
    async with OpenFeature(Listing({"bare": True, "good": FlagResolutionDetails(1)})) as api:
        found = await api.get_client().get_all_details()
    assert (found["bare"].error_code, found["good"].value) == ("GENERAL", 1)


async def test_it_starts_an_instance_and_gives_nothing_once_that_is_stopped():
    api = OpenFeature(Listing({"flag": FlagResolutionDetails(1)}))
    assert list(await api.get_client().get_all_details()) == ["flag"]
    await api.stop()
    assert await api.get_client().get_all_details() == {}


async def test_from_another_loop_it_asks_on_the_providers_own():
    provider = Listing({"flag": FlagResolutionDetails(1)})
    async with OpenFeature(provider) as api:
        found = await anyio.to_thread.run_sync(anyio.run, api.get_client().get_all_details)
    assert (list(found), provider.thread) == (["flag"], threading.get_ident())
