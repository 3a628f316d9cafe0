"""The sync client in code that has no loop."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio
import pytest

from aioopenfeature import (
    AsyncClient,
    Delivery,
    EvaluationContext,
    Flag,
    FlagEvaluationOptions,
    FlagResolutionDetails,
    Hook,
    OpenFeature,
    ProviderEvent,
    SyncClient,
    TrackingEventDetails,
)
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider, MultiProvider
from tests.support.sinks import USER, Flags, Slow, Store, Tracker, counts, never, warnings

VALUES = {"boolean": True, "string": "b", "integer": 3, "float": 0.5, "object": {"seats": 5}}
DEFAULTS = {"boolean": False, "string": "", "integer": 0, "float": 0.0, "object": {}}


def in_memory():
    return InMemoryProvider({key: InMemoryFlag("v", {"v": one}) for key, one in VALUES.items()})


class Remote(Flags):
    """Has to wait for each answer, as a provider behind a network does."""

    async def initialize(self, evaluation_context):
        self.opened_in = threading.get_ident()

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        await (never() if flag_key == "hangs" else anyio.lowlevel.checkpoint())
        assert self.opened_in == threading.get_ident()
        return FlagResolutionDetails(evaluation_context.targeting_key, variant="v")


class Stages(Hook):
    def __init__(self):
        self.seen = []

    async def note(self, stage):
        await anyio.lowlevel.checkpoint()
        self.seen.append(stage)

    async def before(self, hook_context, hints):
        await self.note("before")
        return EvaluationContext("from-hook")

    async def after(self, hook_context, details, hints):
        await self.note("after")

    async def error(self, hook_context, exception, hints):
        await self.note("error")

    async def finally_after(self, hook_context, details, hints):
        await self.note("finally_after")


def public(kind):
    return {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}


def test_the_two_clients_have_the_same_methods_and_signatures():
    ours, awaited = public(SyncClient), public(AsyncClient)
    assert ours.keys() == awaited.keys() | {"flush", "persist"}
    for name, method in awaited.items():
        if isinstance(method, property):
            assert ours[name] is method
        else:
            assert not inspect.iscoroutinefunction(ours[name])
            assert str(inspect.signature(ours[name])) == str(inspect.signature(method)), name


@pytest.mark.parametrize("kind", VALUES)
def test_each_type_of_flag_gives_its_value_or_the_default(kind):
    with OpenFeature(in_memory()) as api:
        client = api.get_sync_client()
        assert getattr(client, f"get_{kind}_value")(kind, DEFAULTS[kind], USER) == VALUES[kind]
        details = getattr(client, f"get_{kind}_details")
        assert details(kind, DEFAULTS[kind], USER).variant == "v"
        missing = details("missing", DEFAULTS[kind], USER)
        assert (missing.value, missing.error_code) == (DEFAULTS[kind], "FLAG_NOT_FOUND")


@pytest.mark.parametrize("provider", [in_memory, Remote])
def test_each_of_many_threads_keeps_its_own_user(provider):
    api = OpenFeature(provider(), exporters=[store := Store()])
    client, together = api.get_sync_client(), threading.Barrier(8)

    def work(thread):
        together.wait()  # All make the first call, which starts the instance.
        for user in (f"{thread}-{number}" for number in range(25)):
            with api.transaction_context({"targetingKey": user}):
                assert client.get_string_value("string", "default") in ("b", user)
                client.track(user)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    with api:
        assert client.flush()
    assert (counts(api), store.log) == ((400, 0, 0, 0), ["open", "close"])
    tracked = [event for event in store.events if event.kind == "tracking"]
    assert all(event.name == event.context.targeting_key for event in tracked)


@pytest.mark.parametrize("strategy", [None, "first-match", "first-successful", "comparison"])
def test_a_provider_that_answers_from_memory_is_asked_in_the_callers_thread(strategy):
    def where(flag, context):
        return FlagResolutionDetails(threading.get_ident())

    def provider():
        return InMemoryProvider({"where": InMemoryFlag("v", {"v": 0}, context_evaluator=where)})

    children = {"a": provider(), "b": provider()}
    with OpenFeature(MultiProvider(children, strategy=strategy) if strategy else provider()) as api:
        client = api.get_sync_client()
        assert client.get_integer_value("where", 0, USER) == threading.get_ident()
        assert client.get_all_details(USER)["where"].value == threading.get_ident()


def test_the_first_call_waits_for_a_provider_that_is_starting():
    class Late(Flags):
        async def initialize(self, evaluation_context):
            await anyio.sleep(0.05)

    api = OpenFeature(Late())
    assert api.get_sync_client().get_boolean_value("flag", False, USER) is True
    with api:
        pass


def test_a_provider_that_never_starts_holds_up_only_the_first_call():
    with OpenFeature(Slow(), startup_timeout=0.05) as api:
        for _ in range(500):
            details = api.get_sync_client().get_boolean_details("flag", False, USER)
            assert details.error_code == "PROVIDER_NOT_READY"


def test_async_hooks_run_in_order_and_can_change_the_context():
    with OpenFeature(Remote(), hooks=[hook := Stages()]) as api:
        assert api.get_sync_client().get_string_value("flag", "", USER) == "from-hook"
    assert hook.seen == ["before", "after", "finally_after"]


def test_a_hook_can_reset_in_its_last_stage_the_variable_that_it_set_in_its_first(caplog):
    span, seen = ContextVar("span", default=None), []

    class Tracing(Hook):
        async def before(self, hook_context, hints):
            await anyio.lowlevel.checkpoint()
            hook_context.hook_data["token"] = span.set("span")

        async def finally_after(self, hook_context, details, hints):
            await anyio.lowlevel.checkpoint()
            seen.append(span.get())
            span.reset(hook_context.hook_data["token"])

    with OpenFeature(in_memory(), hooks=[Tracing()]) as api:
        api.get_sync_client().get_string_value("string", "", USER)
    assert (seen, span.get(), warnings(caplog)) == (["span"], None, [])


def test_a_provider_that_hangs_is_cancelled_at_the_timeout():
    cancelled = threading.Event()

    class Hangs(Flags):
        async def resolve(self, *question):
            try:
                await never()
            finally:
                cancelled.set()

        resolve_all = resolve

    with OpenFeature(Hangs(), evaluation_timeout=0.2) as api:
        details = api.get_sync_client().get_string_details("flag", "default", USER)
        assert (details.value, details.error_message) == ("default", "the evaluation timed out")
        assert cancelled.wait(30)
        assert api.get_sync_client().get_all_details(USER) == {}


def test_the_closing_stages_of_async_hooks_still_run_after_a_timeout():
    class Reporting(Stages):
        before = Hook.before

        async def note(self, stage):
            await anyio.sleep(0.01)
            self.seen.append(stage)

    with OpenFeature(Remote(), hooks=[hook := Reporting()], evaluation_timeout=0.05) as api:
        assert api.get_sync_client().get_string_value("hangs", "default", USER) == "default"
        assert hook.seen == ["error", "finally_after"]


@pytest.mark.parametrize("stage", ["before", "after", "finally_after"])
def test_a_hook_that_hangs_keeps_to_the_timeout(stage):
    hook = type("Hangs", (Hook,), {stage: never})()
    with OpenFeature(in_memory(), hooks=[hook], evaluation_timeout=0.05) as api:
        value = api.get_sync_client().get_string_value("string", "default", USER)
    assert value == ("b" if stage == "finally_after" else "default")


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_reaches_the_caller_after_the_hooks_have_closed(interrupt):
    class Interrupted(Stages):
        def before(self, hook_context, hints):
            raise interrupt

    with OpenFeature(in_memory(), hooks=[hook := Interrupted()]) as api, pytest.raises(interrupt):
        api.get_sync_client().get_string_value("string", "", USER)
    assert hook.seen == ["finally_after"]


@pytest.mark.parametrize("caller", ["hook", "async hook", "provider", "handler", "exporter"])
def test_a_plugin_that_uses_the_sync_client_does_not_deadlock(caller):
    done = threading.Event()

    def use(who):
        if who == caller and not used:
            used.append(who)
            client.get_string_value("inner", "", USER)
            client.track("inner", USER)
            client.flush(0.05)
            done.set()

    class Using(Hook):
        def before(self, hook_context, hints):
            use("hook")

        async def after(self, hook_context, details, hints):
            await anyio.lowlevel.checkpoint()
            use("async hook")

    class Provider(Remote):
        async def resolve(self, *question):
            use("provider")
            return await super().resolve(*question)

    class Threaded(Store):
        def export(self, events):
            use("exporter")

    api, used = OpenFeature(Provider(), hooks=[Using()], exporters=[Threaded()]), []
    client = api.get_sync_client()
    client.add_handler(ProviderEvent.PROVIDER_READY, lambda _: use("handler"))
    with api:
        assert client.get_string_value("outer", "", USER) == "user-1"
        assert client.flush()
        assert done.wait(30)


@pytest.mark.parametrize("overflow", ["drop_newest", "drop_oldest", "wait"])
def test_a_full_queue_blocks_neither_track_nor_an_evaluation(overflow):
    delivery = Delivery(queue_size=10, batch_size=5, max_concurrency=1, overflow=overflow)
    store = Store(stalled=True, delivery=delivery)
    with OpenFeature(in_memory(), exporters=[store], shutdown_timeout=0.1) as api:
        client = api.get_sync_client()
        for number in range(100):
            client.track("purchase", USER)
            client.get_string_value("string", "", EvaluationContext(str(number)))
        _, dropped, _, pending = counts(api)
        assert dropped + pending == 200
        assert pending <= 15
        assert client.flush(0.01) is False


def test_persist_waits_for_the_spool(tmp_path):
    store = Store(stalled=True, delivery=Delivery(spool=tmp_path))
    with OpenFeature(exporters=[store], shutdown_timeout=0.1) as api:
        api.get_sync_client().track("order-17", USER)
        assert api.get_sync_client().persist()
        assert any(b"order-17" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_with_delivers_even_after_an_exception_and_can_be_used_again():
    api = OpenFeature(provider := Tracker(), exporters=[store := Store()])
    for name in "ab":
        with pytest.raises(KeyError), api:  # noqa: PT012
            api.get_sync_client().track(name, USER)
            raise KeyError
    assert store.names == provider.names == ["a", "b"]
    assert store.log == ["open", "close"] * 2


def test_with_raises_a_mistake_in_the_set_up():
    api = OpenFeature(Slow(ProviderFatalError("wrong key"), ready=True))
    with pytest.raises(ProviderFatalError, match="wrong key"), api:
        pass


def test_a_stopped_instance_gives_defaults_and_says_so(caplog):
    with OpenFeature(in_memory(), exporters=[Store(kinds="tracking")]) as api:
        client = api.get_sync_client()
    assert client.get_string_value("string", "default", USER) == "default"
    client.track("late", USER)
    assert counts(api) == (0, 1, 0, 0)
    assert "stopped" in warnings(caplog)[0]


def test_ids_times_aliases_and_filters():
    def consent(event):
        return None if event.context.targeting_key == "refused" else event

    store, then = Store(accept=["order", "$alias"]), datetime(2024, 5, 1, tzinfo=UTC)
    options = {"before_send": consent, "private_attributes": ["shipping.phone"]}
    with OpenFeature(exporters=[store], **options) as api:
        client = api.get_sync_client()
        details = TrackingEventDetails(5, {"shipping": {"phone": "555", "city": "Bonn"}})
        client.track("order", USER, details, event_id=17, timestamp=then)
        client.alias("cookie", USER)
        client.track("order", EvaluationContext("refused"))
        client.track("click", USER)
        client.track("order", USER, event_id="")
    order, alias = store.events
    assert (order.id, order.timestamp) == ("17", then)
    assert order.details.attributes == {"shipping": {"city": "Bonn"}}
    assert (alias.name, alias.details.attributes) == ("$alias", {"previousKey": "cookie"})
    assert (api.stats()["store"].filtered, api.stats()["store"].failed) == (2, 1)


def test_typed_flags_and_exposures_on_demand():
    @dataclass
    class Limits:
        seats: int

    later = FlagEvaluationOptions(record_exposure=False)
    with OpenFeature(in_memory(), exporters=[store := Store()]) as api:
        client = api.get_sync_client()
        assert client.get(Flag("object", Limits(1)), USER, later) == Limits(5)
        assert client.get_details(Flag("string", 1), USER, later).error_code == "TYPE_MISMATCH"
        everything = client.get_all_details(USER)
        assert {key: details.value for key, details in everything.items()} == VALUES
        client.record_exposure(everything["string"], USER)
        assert api.health()["ok"]
    assert store.names == ["string"]
