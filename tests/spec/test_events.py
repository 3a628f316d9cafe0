"""Section 5: provider events and their handlers."""

import threading

import anyio
import pytest

from aioopenfeature import (
    ErrorCode,
    EventDetails,
    OpenFeature,
    ProviderEvent,
    ProviderEventDetails,
)
from tests.spec.support import Heard, Living, Stub, settle, until

pytestmark = pytest.mark.anyio

READY, ERROR = ProviderEvent.PROVIDER_READY, ProviderEvent.PROVIDER_ERROR
STALE, CHANGED = ProviderEvent.PROVIDER_STALE, ProviderEvent.PROVIDER_CONFIGURATION_CHANGED
NAMES = ["READY", "ERROR", "CONFIGURATION_CHANGED", "STALE", "RECONCILING", "CONTEXT_CHANGED"]


@pytest.mark.spec("5.1.1", "5.1.2", "5.2.1", "5.2.2", "5.2.3", "5.2.4", "5.3.1", "5.3.2")
async def test_each_event_reaches_its_own_handlers_with_its_details(api, client):
    await api.set_provider(provider := Living())
    heard = {ProviderEvent(f"PROVIDER_{name}"): Heard() for name in NAMES}
    for event, handler in heard.items():
        api.add_handler(event, handler)
        client.add_handler(event, handler)
    heard[READY].clear()
    for event in reversed(heard):
        provider.emit(event, ProviderEventDetails(["flag"], event, ErrorCode.GENERAL, {"k": 1}))
    await settle()
    for event, handler in heard.items():
        assert list(handler) == [EventDetails(["flag"], event, "GENERAL", {"k": 1}, "stub")] * 2


async def test_the_official_emit_methods_work(api):
    await api.set_provider(provider := Living())
    order = []
    for event in (STALE, ERROR, CHANGED, READY):
        api.add_handler(event, lambda details, event=event: order.append((event, details.message)))
    order.clear()
    for event in (STALE, ERROR, CHANGED, READY):
        getattr(provider, f"emit_{event.lower()}")(ProviderEventDetails(message="said"))
    await settle()
    assert order == [(event, "said") for event in (STALE, ERROR, CHANGED, READY)]


@pytest.mark.spec("5.1.2", "5.1.3")
async def test_a_client_hears_only_its_own_provider(api):
    await api.set_provider(default := Stub(name="default"))
    await api.set_provider(shop := Stub(name="shop"), "shop")
    await api.set_provider(shop, "also-shop")
    heard = {domain: Heard() for domain in (None, "shop", "also-shop", "unbound")}
    for domain, handler in heard.items():
        api.get_client(domain).add_handler(CHANGED, handler)
    api.add_handler(CHANGED, everything := Heard())
    default.emit(CHANGED)
    shop.emit(CHANGED)
    await settle()
    assert [one.names for one in heard.values()] == [["default"], ["shop"], ["shop"], ["default"]]
    assert everything.names == ["default", "shop"]


@pytest.mark.spec("5.2.6", "5.1.3")
async def test_handlers_outlive_a_provider_and_no_longer_hear_it(api):
    heard = Heard()
    api.add_handler(STALE, heard)
    api.get_client("shop").add_handler(STALE, heard)
    await api.set_provider(old := Living(name="old"), "shop")
    await api.set_provider(new := Living(name="new"), "shop")
    old.emit(STALE)
    new.emit(STALE)
    await settle()
    assert heard.names == ["new", "new"]


async def test_a_client_hears_ready_when_its_domain_gets_a_provider_that_already_is(api):
    await api.set_provider(shared := Living(), "a")
    api.get_client("b").add_handler(READY, heard := Heard())
    await api.set_provider(shared, "b")
    await settle()
    assert heard.names == ["stub"]


@pytest.mark.spec("5.2.7")
async def test_a_handler_can_be_removed_from_one_place(api, client):
    await api.set_provider(provider := Stub())
    heard, counts = Heard(), []
    for owner in (api, client):
        owner.add_handler(CHANGED, heard.append)
    for owner in (api, api, client):
        owner.remove_handler(CHANGED, heard.append)
        provider.emit(CHANGED)
        await settle()
        counts.append(len(heard))
    assert counts == [1, 2, 2]


@pytest.mark.spec("5.3.3")
@pytest.mark.parametrize(
    ("event", "code"), [(READY, None), (STALE, None), (ERROR, "GENERAL"), (ERROR, "PROVIDER_FATAL")]
)
async def test_a_handler_for_the_present_state_runs_at_once(api, client, event, code):
    await api.set_provider(provider := Living())
    provider.emit(event, error_code=code)
    for owner in (api, client):
        heard = {one: Heard() for one in ProviderEvent}
        for one, handler in heard.items():
            owner.add_handler(one, handler)
        assert {one: len(calls) for one, calls in heard.items() if calls} == {event: 1}
        assert heard[event][0].error_code == code


@pytest.mark.spec("5.3.5")
async def test_a_handler_sees_the_new_status(api, client):
    seen = []
    for event in (READY, STALE, ERROR):
        client.add_handler(event, lambda _: seen.append(client.get_provider_status()))
    await api.set_provider(provider := Living())
    for event in (STALE, ERROR, READY):
        provider.emit(event)
        await settle()
    assert seen == ["READY", "STALE", "ERROR", "READY"]


@pytest.mark.spec("5.2.5")
async def test_handlers_run_on_the_loop_and_none_holds_up_another(api, caplog):
    threads, wake = {}, anyio.Event()

    def raising(_):
        threads["raising"] = threading.current_thread()
        raise RuntimeError("a plain handler broke")

    async def raising_later(_):
        threads["raising later"] = threading.current_thread()
        raise RuntimeError("an async handler broke")

    async def sleeping(_):
        await wake.wait()
        threads["sleeping"] = threading.current_thread()

    def normal(_):
        threads["normal"] = threading.current_thread()

    await api.set_provider(provider := Stub())
    for handler in (raising, raising_later, sleeping, normal):
        api.add_handler(CHANGED, handler)
    # The loop is blocked while the thread emits, so `emit` can wait for no handler.
    emitter = threading.Thread(target=provider.emit, args=[CHANGED])
    emitter.start()
    emitter.join(10)
    assert (emitter.is_alive(), threads) == (False, {})
    await until(lambda: len(threads) == 3)
    wake.set()
    await until(lambda: len(threads) == 4)
    assert set(threads.values()) == {threading.current_thread()}
    assert "a plain handler broke" in caplog.text
    assert "an async handler broke" in caplog.text


async def test_a_handler_may_use_the_api(api, client):
    values = []

    async def on_ready(_):
        values.append(await client.get_string_value("flag", "default"))
        if len(values) == 1:
            await api.set_provider(Living("second"))

    client.add_handler(READY, on_ready)
    await api.set_provider(Living("first"))
    await until(lambda: len(values) == 2)
    assert values == ["first", "second"]


async def test_events_are_heard_in_order_although_a_handler_adds_another(api):
    await api.set_provider(provider := Stub())
    order = []

    def first(details):
        api.add_handler(READY, lambda _: None)
        order.append(details.message)

    api.add_handler(CHANGED, first)
    for number in range(5):
        provider.emit(CHANGED, message=str(number))
    await settle()
    assert order == list("01234")


@pytest.mark.spec("5.3.3")
async def test_a_ready_handler_runs_once_whenever_it_is_added():
    class Stepping(Stub):
        async def initialize(self, evaluation_context, domain=None):
            await anyio.lowlevel.checkpoint()

    async def add_after(steps):
        for _ in range(steps):
            await anyio.lowlevel.checkpoint()
        statuses.add(api.get_client().get_provider_status())
        api.add_handler(READY, handlers[steps + 2])

    statuses = set()
    for _ in range(50):
        api, handlers = OpenFeature(Stepping()), [Heard() for _ in range(20)]
        api.add_handler(READY, handlers[0])
        async with anyio.create_task_group() as group:
            for steps in range(17):
                group.start_soon(add_after, steps)
            group.start_soon(anyio.to_thread.run_sync, api.add_handler, READY, handlers[1])
            await api.start()
        api.get_client().add_handler(READY, handlers[-1])
        await api.stop()
        assert [len(one) for one in handlers] == [1] * 20
    assert statuses == {"NOT_READY", "READY"}


@pytest.mark.parametrize("kind", [Stub, Living])
def test_an_async_handler_added_before_any_loop_runs_once(kind, anyio_backend):
    heard = []

    async def on_ready(details):
        heard.append(details.provider_name)

    async def main():
        async with api:
            await settle()

    api = OpenFeature(kind())
    api.add_handler(READY, on_ready)
    anyio.run(main, backend=anyio_backend)
    assert heard == ["stub"]
