import sysconfig
import tracemalloc

import anyio
import pytest

from aioopenfeature import (
    Delivery,
    EvaluationContext,
    Exporter,
    FlagResolutionDetails,
    Hook,
    OpenFeature,
    ProviderEvent,
)
from aioopenfeature.errors import PermanentError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider, MultiProvider
from tests.spec.support import Stub
from tests.support.sinks import USER, Flags, Store, counts, track

pytestmark = pytest.mark.anyio


async def evaluate(api, flag="flag", user=USER, domain=None):
    return await api.get_client(domain).get_boolean_value(flag, False, user)


def wire(store, *fields):
    return [tuple(event.to_dict().get(field) for field in fields) for event in store.events]


async def test_repeats_collapse_fallbacks_are_no_arm_and_equal_purchases_survive():
    flags = {
        "live": InMemoryFlag("on", {"on": True}, {"version": 3}),
        "paused": InMemoryFlag("on", {"on": True}, state="DISABLED"),
    }
    store = Store()
    async with OpenFeature(InMemoryProvider(flags), exporters=[store]) as api:
        for flag in ["live", "missing", "paused"] * 100:
            await evaluate(api, flag)
        await evaluate(api, "live", None)
        await track(api, "purchase", "purchase")
    assert wire(store, "key", "userKey", "variation", "default", "version") == [
        ("live", "user-1", "on", False, "3"),
        ("missing", "user-1", "SdkDefault", True, ""),
        ("paused", "user-1", "SdkDefault", False, ""),
        ("live", "", "on", False, "3"),
        *[("purchase", "user-1", None, None, None)] * 2,
    ]
    assert (store.events[0].provider_name, store.events[0].reason) == (
        "In-Memory Provider",
        "STATIC",
    )


async def test_another_domain_flag_user_or_variant_is_no_repeat():
    provider, store = Flags(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        for variant in ("on", "off", "on"):
            provider.variant = variant
            await evaluate(api)
            await evaluate(api, user=EvaluationContext("user-1", {"page": variant}))
            await evaluate(api, domain="other")
            await evaluate(api, flag="other")
            await evaluate(api, user=EvaluationContext("other"))
    assert counts(api) == (4 * 3, 0, 0, 0)


def keep(event):
    return event


@pytest.mark.parametrize("before_send", [None, keep])
async def test_only_the_last_answer_is_repeated(before_send):
    provider, store = Flags(), Store()
    async with OpenFeature(provider, exporters=[store], before_send=before_send) as api:
        for provider.variant in ("on", "on", "off", "off", "on", "on"):
            await evaluate(api)
    assert [event.variant for event in store.events] == ["on", "off", "on"]


@pytest.mark.parametrize("others", range(4))
async def test_the_last_answer_is_known_while_the_memory_of_users_turns_over(others, monkeypatch):
    monkeypatch.setattr("aioopenfeature._delivery.counting.seen._GENERATION", 4)
    provider, store = Flags(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        for turn, provider.variant in enumerate(("on", "on", "off", "off", "on", "on") * 2):
            await evaluate(api)
            for other in range(others):
                await evaluate(api, user=EvaluationContext(f"{turn}-{other}"))
    own = [event.variant for event in store.events if event.context == USER]
    assert own == ["on", "off", "on", "off", "on"]


async def test_a_change_counts_however_many_flags_have_changed_before():
    provider, store = Flags(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        for changed in (["flag"], [f"other-{n}" for n in range(20_000)], ["flag"], ["flag"]):
            provider.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)
            await evaluate(api)
            await evaluate(api)
    assert store.names == ["flag"] * 3


async def test_people_with_no_key_do_not_replace_one_anothers_answers():
    provider, store = Flags(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        for provider.variant in ("on", "off") * 5:
            await evaluate(api, user=None)
    assert [event.variant for event in store.events] == ["on", "off"]


@pytest.mark.parametrize("before_send", [None, keep])
@pytest.mark.parametrize("is_a_child", [False, True])
@pytest.mark.parametrize(("changed", "again"), [(["a"], "a"), (None, "ab"), (["other"], "")])
async def test_a_change_to_a_flag_makes_the_next_exposure_count(
    changed, again, is_a_child, before_send
):
    provider, store = Flags(), Store()
    bound = MultiProvider([provider]) if is_a_child else provider
    async with OpenFeature(bound, exporters=[store], before_send=before_send) as api:
        for flag in "abab":
            await evaluate(api, flag)
        provider.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)
        for flag in "abab":
            await evaluate(api, flag)
    assert "".join(store.names) == "ab" + again


async def test_another_provider_makes_the_next_exposure_count():
    first, store = Flags(), Store()
    async with OpenFeature(exporters=[store]) as api:
        for provider in (first, first, Flags()):
            await api.set_provider(provider)
            await evaluate(api)
    assert store.names == ["flag", "flag"]


@pytest.mark.parametrize(
    ("getter", "old", "new"),
    [
        ("get_string_value", "prompt 1", "prompt 2"),
        ("get_integer_value", -1, -2),
        ("get_object_value", {"a": [1]}, {"a": [2]}),
        ("get_object_value", {(1,): 1}, {(1,): 2}),
    ],
)
async def test_an_edited_value_is_recorded_though_the_provider_signals_nothing(getter, old, new):
    provider, store = Stub(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        for value in (old, old, new, new, old):
            provider.answer = FlagResolutionDetails(value, variant="on")
            await getattr(api.get_client(), getter)("flag", value, USER)
    first, second, third = wire(store, "variation", "value")
    assert first == third != second


async def test_disabling_a_flag_is_recorded_once_whatever_the_callers_default():
    provider, store = Stub(), Store()
    live = FlagResolutionDetails(True, variant="on", reason="SPLIT")
    disabled = FlagResolutionDetails(None, reason="DISABLED")
    async with OpenFeature(provider, exporters=[store]) as api:
        for provider.answer in (live, disabled, live):
            for default in (True, False, True):
                await api.get_client().get_boolean_value("flag", default, USER)
    assert wire(store, "variation", "default", "assignment") == [
        ("on", False, {"reason": "SPLIT"}),
        ("SdkDefault", False, {"reason": "DISABLED"}),
        ("on", False, {"reason": "SPLIT"}),
    ]


async def test_with_no_provider_nobody_is_put_in_an_arm():
    store = Store()
    async with OpenFeature(exporters=[store]) as api:
        await evaluate(api)
    assert wire(store, "variation") == [("SdkDefault",)]


async def test_a_window_of_zero_records_all():
    async with OpenFeature(Flags(), exporters=[Store()], exposure_window=0) as api:
        for _ in range(5):
            await evaluate(api)
    assert counts(api) == (5, 0, 0, 0)


async def test_a_repeat_is_recorded_once_the_window_has_passed(monkeypatch):
    async with OpenFeature(Flags(), exporters=[Store()], exposure_window=60) as api:
        recorded = []
        for now in (1000, 1059, 1061, 1120):
            monkeypatch.setattr(
                "aioopenfeature._delivery.intake.dispatcher.monotonic", lambda n=now: n
            )
            await evaluate(api)
            recorded.append(api.stats()["store"].submitted)
    assert recorded == [1, 1, 2, 2]


async def test_a_failed_exposure_is_not_seen_and_each_exporter_has_its_own_memory():
    broken, healthy, late = Store(PermanentError()), Store(name="healthy"), Store(name="late")
    async with OpenFeature(Flags(), exporters=[broken, healthy]) as api:
        await evaluate(api)
        await api.flush()
        await api.add_exporter(late)
        await evaluate(api)
    assert broken.names == healthy.names == late.names == ["flag"]


@pytest.mark.parametrize("overflow", ["drop_newest", "drop_oldest"])
async def test_a_dropped_exposure_is_not_seen(overflow):
    store = Store(stalled=True)
    delivery = Delivery(queue_size=1, max_concurrency=1, overflow=overflow)
    async with OpenFeature(Flags(), exporters=[store], delivery=delivery) as api:
        await track(api, "first")
        await store.until(lambda: store.in_flight)
        for _ in range(2):
            for flag in "ab":
                await evaluate(api, flag)
                if not store.stalled:
                    await api.flush()
            store.release()
            await api.flush()
    assert sorted(store.names) == ["a", "b", "first"]


async def test_the_exposure_is_of_the_answer_that_the_caller_got():
    class Veto(Hook):
        def before(self, hook_context, hints):
            return EvaluationContext("from-hook")

        def after(self, hook_context, details, hints):
            raise OSError("disk")

    store = Store()
    async with OpenFeature(Flags(), exporters=[store], hooks=[Veto()]) as api:
        assert await evaluate(api) is False
    assert wire(store, "userKey", "value", "variation", "default") == [
        ("from-hook", False, "SdkDefault", True)
    ]


async def test_a_caller_cannot_change_an_exposure_by_changing_its_value():
    store = Store()
    provider = InMemoryProvider({"limits": InMemoryFlag("v", {"v": {"sizes": [1]}})})
    async with OpenFeature(provider, exporters=[store]) as api:
        (await api.get_client().get_object_value("limits", {}, USER))["sizes"].append(2)
    assert store.events[0].value == {"sizes": [1]}


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_memory_for_repeats_is_bounded_and_recent_users_stay_seen(anyio_backend):
    class Discard(Exporter):
        async def export(self, events):
            pass

    async def expose(users):
        for user in users:
            await client.get_boolean_value("flag", False, EvaluationContext(str(user)))
        await api.flush()
        await anyio.wait_all_tasks_blocked()

    async with OpenFeature(Flags(), exporters=[Discard()]) as api:
        client = api.get_client()
        tracemalloc.start()
        try:
            await expose(range(230_000))
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        await expose(range(195_000, 230_000))
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")  # Without it, objects are larger.
    assert held < (16e6 if has_gil else 22e6)
    assert counts(api, "Discard") == (230_000, 0, 0, 0)
