"""The real providers. `test_environments.py` runs this file in the environments that have them."""

import json
import re
import socket
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal

import anyio
import pytest
from openfeature.version import __version__ as sdk_version

from aioopenfeature import (
    ErrorCode,
    EvaluationContext,
    OpenFeature,
    ProviderEvent,
    ProviderStatus,
    TrackingEventDetails,
)
from aioopenfeature.errors import ProviderFatalError
from tests.bridge.events import Inbox
from tests.bridge.recipes import Recipes, flagd_flags, launchdarkly_flags
from tests.support.http import HttpStub, Response
from tests.support.pages import ROOT

pytestmark = [
    pytest.mark.anyio,
    # Split calls its client's async `register` as if it were sync, then registers again properly.
    pytest.mark.filterwarnings("ignore:coroutine 'EventsManagerAsync.register':RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:setDaemon:DeprecationWarning:splitio"),
]

OLD_SDK = sdk_version.startswith("0.9.")
USER = EvaluationContext(
    "u1", {"joined": datetime(2024, 1, 2, tzinfo=UTC), "plan": "pro", "credit": Decimal("1.5")}
)


def _stay_on_loopback(event, arguments):
    """Refuse, before it is made, any connection that a vendor's default would send elsewhere."""
    if event == "socket.connect" and arguments[0].family != socket.AF_UNIX:
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host != "127.0.0.1":
        raise PermissionError(f"the tests stay on loopback, and {host} is not")


sys.addaudithook(_stay_on_loopback)


def results_table():
    """The rows of the table in the docs, which is what these tests hold the providers to."""
    text = (ROOT / "docs/bridge.md").read_text(encoding="utf-8")
    table = text[text.index("| Provider |") :].split("\n\n")[0].splitlines()
    heads, _, *rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table]
    return [dict(zip(heads, row, strict=True)) for row in rows]


ROWS = [row for row in results_table() if OLD_SDK or "0.11" in row["SDK"]]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row["Provider"])


def on_old_sdk(test):
    """Flagsmith and GO Feature Flag cannot be installed beside a newer SDK."""
    return test if OLD_SDK else None


@pytest.fixture
def recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with HttpStub() as stub, ExitStack() as stack:
        yield Recipes(stub, tmp_path, monkeypatch, stack.callback)


@each_row
async def test_a_provider_does_what_the_table_says(row, recipes, anyio_backend):
    provider = getattr(recipes, re.sub(r"\W+", "_", row["Provider"].lower()))()
    api = OpenFeature(provider, startup_timeout=60)
    if anyio_backend == "trio" and row["trio"] == "no":
        with pytest.raises(ProviderFatalError, match="runs only on asyncio"):
            await api.start()
        return
    ready = Inbox(api, ProviderEvent.PROVIDER_READY)
    async with api:
        client = api.get_client()
        await ready.next()
        found = await client.get_string_details("checkout", "A", USER)
        missing = await client.get_string_details("missing", "A", USER)
        await client.track("purchase", USER, TrackingEventDetails(Decimal("9.5")))
        assert client.get_provider_status() is ProviderStatus.READY
    assert (found.value, found.error_code, found.variant or "none") == ("B", None, row["Variant"])
    assert (missing.value, missing.error_code or "no error") == ("A", row["Unknown flag"])
    delivered = [stats.delivered for stats in api.stats().values()]
    assert delivered == {"yes": [1], "no": []}[row["Tracks"]]
    assert len(ready.all) == 1


async def test_launchdarkly_delivers_every_event_to_the_collector(recipes):
    cart = {"coupon": "first", "at": datetime(2024, 1, 2, tzinfo=UTC)}
    async with OpenFeature(recipes.launchdarkly()) as api:
        for cents in range(10):
            details = TrackingEventDetails(Decimal(cents) / 100, cart)
            await api.get_client().track("purchase", USER, details)
        cart["coupon"] = "changed"
    events = [e for batch in recipes.posted("/bulk") for e in batch if e["kind"] == "custom"]
    assert sorted(event["metricValue"] for event in events) == [n / 100 for n in range(10)]
    for event in events:
        assert (event["key"], event["context"]["key"]) == ("purchase", "u1")
        assert event["data"] == {"coupon": "first", "at": "2024-01-02T00:00:00Z"}


async def test_launchdarkly_reports_a_changed_flag(recipes):
    async with OpenFeature(recipes.launchdarkly()) as api:
        changes = Inbox(api, ProviderEvent.PROVIDER_CONFIGURATION_CHANGED)
        recipes.write("flags.json", launchdarkly_flags(0))
        assert (await changes.next()).flags_changed == ["checkout"]
        assert await api.get_client().get_string_value("checkout", "default", USER) == "A"


def test_launchdarkly_stays_open_from_one_loop_to_the_next(recipes, caplog):
    api = OpenFeature(recipes.launchdarkly())
    for backend in ("asyncio", "trio", "asyncio"):
        anyio.run(api.get_client().track, "purchase", USER, backend=backend)
    anyio.run(api.stop)
    sent = [
        event for r in recipes.stub.requests if r.path == "/bulk" for event in json.loads(r.body)
    ]
    assert [event["key"] for event in sent if event["kind"] == "custom"] == ["purchase"] * 3
    assert "cannot reconnect" not in caplog.text


async def test_launchdarkly_after_a_restart_loses_no_event_in_silence(recipes, caplog):
    provider, counts = recipes.launchdarkly(), []
    for _ in range(2):
        async with OpenFeature(provider) as api:
            await api.get_client().track("purchase", USER)
        counts.append((api.stats()["provider"].delivered, api.stats()["provider"].failed))
    assert counts == [(1, 0), (0, 1)]
    assert "cannot reconnect after a shutdown" in caplog.text


@on_old_sdk
async def test_flagsmith_delivers_an_event_whose_context_has_a_datetime(recipes):
    provider, arrived = recipes.flagsmith(), threading.Event()
    recipes.stub.respond = lambda request: arrived.set() if "/v1/events" in request.path else None
    async with OpenFeature(provider) as api:
        await api.get_client().track("purchase", USER, TrackingEventDetails(Decimal("9.5")))
    assert await anyio.to_thread.run_sync(arrived.wait, 30)
    [[event]] = [batch["events"] for batch in recipes.posted("/v1/events")]
    assert (event["event"], event["identifier"], float(event["value"])) == ("purchase", "u1", 9.5)


@on_old_sdk
async def test_go_feature_flag_records_exposures_through_its_hooks(recipes):
    async with OpenFeature(recipes.go_feature_flag(), startup_timeout=60) as api:
        await api.get_client().get_string_value("checkout", "A", USER)
        await api.get_client().get_boolean_value("checkout", False, USER)
    events = [e for batch in recipes.posted("/v1/data/collector") for e in batch["events"]]
    assert [(e["userKey"], e["variation"], e["default"]) for e in events] == [
        ("u1", "b", False),
        ("u1", "SdkDefault", True),
    ]


async def test_flagd_serves_its_last_flags_while_its_file_is_broken(recipes):
    async with OpenFeature(recipes.flagd()) as api:
        client = api.get_client()
        errors = Inbox(api, ProviderEvent.PROVIDER_ERROR)
        recipes.write("flags.json", "{")
        assert (await errors.next()).error_code is ErrorCode.PARSE_ERROR
        assert await client.get_string_value("checkout", "A", USER) == "B"
        ready = Inbox(api, ProviderEvent.PROVIDER_READY)
        recipes.write("flags.json", flagd_flags("C"))
        await ready.next()
        assert await client.get_string_value("checkout", "A", USER) == "C"


async def test_flagd_recovers_when_its_file_appears_after_the_start(recipes):
    api = OpenFeature(recipes.flagd(), startup_timeout=0.01)
    (recipes.folder / "flags.json").unlink()
    errors = Inbox(api, ProviderEvent.PROVIDER_ERROR)
    ready = Inbox(api, ProviderEvent.PROVIDER_READY)
    async with api:
        await errors.next()
        recipes.write("flags.json", flagd_flags("C"))
        await ready.next()
        assert await api.get_client().get_string_value("checkout", "A", USER) == "C"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_growthbook_is_not_ready_until_it_has_its_flags(recipes, anyio_backend):
    provider = recipes.growthbook()
    flags, recipes.routes = recipes.routes, {"/": Response(503)}
    api = OpenFeature(provider, startup_timeout=0.01)
    errors = Inbox(api, ProviderEvent.PROVIDER_ERROR)
    ready = Inbox(api, ProviderEvent.PROVIDER_READY)
    async with api:
        await errors.next()
        recipes.routes = flags
        await ready.next()
        assert await api.get_client().get_string_value("checkout", "A", USER) == "B"
    assert provider.client is None


async def test_unleash_reports_changes_and_is_warned_about(recipes, caplog):
    api = OpenFeature(recipes.unleash(), startup_timeout=60)
    changes = Inbox(api, ProviderEvent.PROVIDER_CONFIGURATION_CHANGED)
    async with api:
        assert (await changes.next()).flags_changed == ["checkout"]
    assert caplog.text.count("Unleash Provider gets no tracking events") == 1


async def test_configcat_date_rules_match_a_datetime(recipes):
    async with OpenFeature(recipes.configcat()) as api:
        for year, expected in [(2019, "B"), (2024, "C")]:
            user = EvaluationContext("u1", {"since": datetime(year, 1, 1)})
            assert await api.get_client().get_string_value("checkout", "A", user) == expected


async def test_the_faults_that_the_docs_warn_of_are_still_there(recipes, monkeypatch):
    monkeypatch.setenv("enabled", "false")
    async with OpenFeature(recipes.env_var()) as api:
        assert await api.get_client().get_boolean_value("enabled", False) is True
        await api.set_provider(recipes.ofrep())
        assert (await api.get_client().get_string_details("bare", "A")).error_code == "GENERAL"


async def test_the_tracing_hook_adds_its_event_to_the_callers_span(recipes):
    from openfeature.contrib.hook.opentelemetry import TracingHook
    from opentelemetry.sdk.trace import TracerProvider

    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
    async with OpenFeature(recipes.env_var(), hooks=[TracingHook()]) as api:
        with tracer.start_as_current_span("request") as span:
            await api.get_client().get_string_value("checkout", "A", USER)
    [event] = span.events
    assert event.attributes["feature_flag.result.value"] == '"B"'
    assert event.attributes["feature_flag.context.id"] == "u1"
