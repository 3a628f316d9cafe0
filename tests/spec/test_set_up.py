"""Wrong arguments raise at set-up and name their cause; `configure` sets up the shared instance."""

from math import nan

import anyio
import pytest

from aioopenfeature import Delivery, Exporter, OpenFeature, Provider, ProviderEvent, api
from aioopenfeature.exporters import FileExporter
from tests.spec.support import Collector, Heard, Living, Spy, Stub, settle

pytestmark = pytest.mark.anyio


class Blocking(Provider):
    def resolve(self, *_):
        raise AssertionError("it would block the loop")


WRONG = [
    ("provider", Stub, TypeError, "not the class Stub"),
    ("provider", "flags.json", TypeError, "provider.*not a str"),
    ("provider", Provider(), TypeError, "must define resolve"),
    ("provider", Blocking(), TypeError, "Blocking.resolve must be an async def"),
    ("provider", Collector(), TypeError, "provider.*not a Collector"),
    ("exporters", Collector(), TypeError, "exporters must be a list"),
    ("exporters", [Collector], TypeError, "not the class Collector"),
    ("exporters", ["events"], TypeError, "exporter.*str"),
    ("exporters", [Exporter()], TypeError, "export"),
    ("exporters", [Collector()] * 2, ValueError, "Collector"),
    ("exporters", [Collector(name="provider")], ValueError, "cannot be named 'provider'"),
    ("hooks", [Spy], TypeError, "not the class Spy"),
    ("hooks", [print], TypeError, "hook"),
    ("hooks", "logging", TypeError, "hook.*str"),
    ("context", "user-1", TypeError, "context.*not a str"),
    ("delivery", Delivery, TypeError, "the class Delivery"),
    ("delivery", {"queue_size": 1}, TypeError, "delivery.*dict"),
    ("private_attributes", "email", TypeError, "private_attributes must be a list"),
    ("private_attributes", [7], TypeError, "private attribute.*int"),
    ("private_attributes", ["targetingKey"], ValueError, "targeting key"),
    ("exposure_window", -1, ValueError, "exposure_window"),
    ("exposure_window", None, TypeError, "exposure_window"),
    ("evaluation_timeout", 0, ValueError, "evaluation_timeout"),
    ("evaluation_timeout", "1", TypeError, "evaluation_timeout"),
    ("startup_timeout", nan, ValueError, "startup_timeout"),
    ("shutdown_timeout", True, TypeError, "shutdown_timeout"),
    ("exporter", [], TypeError, "'exporter'"),
]
each_wrong = pytest.mark.parametrize(
    ("name", "value", "error", "message"), WRONG, ids=[row[0] for row in WRONG]
)


@pytest.fixture
def shared():
    yield api
    anyio.run(api.shutdown)


@each_wrong
def test_the_constructor_names_a_wrong_argument(name, value, error, message):
    with pytest.raises(error, match=message):
        OpenFeature(**{name: value})


@each_wrong
def test_a_configure_that_raises_changes_nothing(shared, name, value, error, message):
    provider, hook = Stub(), Spy()
    shared.configure(provider, hooks=[hook], exporters=[Collector(name="kept")])
    with pytest.raises(error, match=message):
        shared.configure(**{"provider": Stub(), "hooks": [], "exporters": [], name: value})
    assert (shared.get_provider(), shared.get_hooks()) == (provider, [hook])
    assert list(shared.stats()) == ["kept"]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("queue_size", -1, ValueError),
        ("queue_size", 1.5, TypeError),
        ("max_concurrency", 0, ValueError),
        ("batch_size", True, TypeError),
        ("overflow", "block", ValueError),
        ("flush_interval", -1, ValueError),
        ("timeout", 0, ValueError),
        ("retry_for", nan, ValueError),
        ("max_event_bytes", "1kB", TypeError),
        ("spool", 7, TypeError),
        ("spool", "", ValueError),
        ("spool_max_bytes", 0, ValueError),
    ],
)
def test_delivery_names_a_wrong_setting(name, value, error):
    with pytest.raises(error, match=name):
        Delivery(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("name", ""), ("kinds", ["exposure"]), ("kinds", []), ("delivery", 5)]
)
def test_an_exporter_names_a_wrong_argument(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        Collector(**{name: value})


async def test_a_directory_that_cannot_be_made_fails_the_set_up(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        await OpenFeature(exporters=[FileExporter(tmp_path / "file" / "events")]).start()


async def test_setters_name_a_wrong_argument_and_change_nothing(api, client):
    await api.set_provider(provider := Stub())
    for owner in (api, client):
        with pytest.raises(TypeError, match="not the class Spy"):
            owner.add_hooks([hook := Spy(), Spy])
        with pytest.raises(TypeError, match=r"context.*not a list"):
            owner.set_evaluation_context(["user"])
        with pytest.raises(TypeError, match=r"handler.*not a str"):
            owner.add_handler(ProviderEvent.PROVIDER_READY, "on_ready")
        with pytest.raises(ValueError, match=r"'ready'.*ProviderEvent"):
            owner.add_handler("ready", print)
    with pytest.raises(TypeError, match="get_transaction_context"):
        api.set_transaction_context_propagator(object())
    for arguments, message in [
        ((Stub,), "not the class Stub"),
        ((None,), "provider.*NoneType"),
        (("shop", Stub()), "domain"),
        ((Stub(), ""), "domain"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            await api.set_provider(*arguments)
    with pytest.raises(TypeError, match="not the class Collector"):
        await api.add_exporter(Collector)
    with pytest.raises(ValueError, match="Collector"):
        await api.remove_exporter(Collector())
    for method in (api.flush, api.stop, api.shutdown):
        with pytest.raises(TypeError, match="timeout"):
            await method("soon")
    assert await client.get_boolean_value("flag", False) is True
    assert (api.get_provider(), hook.log) == (provider, [])


def test_configure_works_before_any_loop_and_keeps_what_is_not_passed(shared, anyio_backend):
    client = shared.get_client()
    provider, hook, exporter = Living(), Spy(), Collector()
    shared.configure(provider, hooks=[hook], context={"targetingKey": "u", "email": "a@b.example"})
    shared.configure(exporters=[exporter], private_attributes=["email"])
    shared.configure(delivery=Delivery(batch_size=5))
    client.track_nowait("imported")

    async def main():
        assert await client.get_boolean_value("flag", False) is True
        await shared.stop()

    anyio.run(main, backend=anyio_backend)
    assert provider.life == ["initialize", "shutdown"]
    assert "email" in hook.seen["after"][0].evaluation_context.attributes
    assert [(event.kind, event.context.to_dict()) for event in exporter.events] == [
        ("tracking", {"targetingKey": "u"}),
        ("feature", {"targetingKey": "u"}),
    ]


def test_configure_replaces_what_is_passed_while_running(shared, anyio_backend):
    old, new = Living("old"), Living("new")
    first, second, kept = Collector(name="first"), Collector(name="second"), Collector(name="kept")

    async def main():
        client = shared.get_client()
        shared.configure(old, exporters=[first, kept], hooks=[Spy()], context={"targetingKey": "u"})
        await shared.start()
        await client.track("before")
        shared.configure(new, exporters=[second, kept], hooks=[])
        await client.track("after")
        assert await client.get_string_value("flag", "default") == "new"
        assert shared.get_hooks() == []
        await shared.stop()

    anyio.run(main, backend=anyio_backend)
    assert old.life == new.life == ["initialize", "shutdown"]
    keys = [sorted(e.to_dict()["key"] for e in one.events) for one in (first, second, kept)]
    assert keys == [["before"], ["after", "flag"], ["after", "before", "flag"]]


def test_configure_with_the_same_plugins_neither_restarts_nor_repeats(shared, anyio_backend):
    provider, exporter, heard = Living(), Collector(), Heard()

    async def main():
        shared.add_handler(ProviderEvent.PROVIDER_READY, heard)
        for _ in range(2):
            shared.configure(provider, exporters=[exporter])
            await shared.start()
            await shared.get_client().get_boolean_value("flag", False, {"targetingKey": "u"})
            await settle()
        await shared.stop()

    anyio.run(main, backend=anyio_backend)
    assert (provider.life, heard.names) == (["initialize", "shutdown"], ["stub"])
    assert len(exporter.events) == 1
