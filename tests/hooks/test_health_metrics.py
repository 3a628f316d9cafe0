import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import anyio
import pytest

pytest.importorskip("opentelemetry.sdk")

from opentelemetry.sdk.metrics import MeterProvider

from aioopenfeature import FlagEvaluationOptions, FlagResolutionDetails, OpenFeature, Provider
from aioopenfeature.errors import RetryableError
from aioopenfeature.hooks import publish_metrics
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.hooks.support import USER, Flags
from tests.hooks.test_metrics import Accepts, metering
from tests.support.pages import blocks
from tests.support.servers import HOST, free_port, program, server
from tests.support.sinks import Store, run_script

pytestmark = pytest.mark.anyio


def series(reader, name):
    """Give a metric's values, each under its attributes' values in the order of their names."""
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {
        tuple(value for _, value in sorted(point.attributes.items())): point.value
        for metric in scope.metrics
        if metric.name == f"openfeature.{name}"
        for point in metric.data.data_points
    }


def current(reader, name):
    return {labels for labels, value in series(reader, name).items() if value}


def published(*arguments, **settings):
    provider, reader = metering()
    publish_metrics(api := OpenFeature(*arguments, **settings), provider)
    return api, reader


def failing(name):
    return Store(*[RetryableError("busy")] * 10_000, name=name)


async def test_states_ages_and_filtered_events_follow_an_outage():
    flags, store = Flags(), failing("store")
    api, reader = published(flags, exporters=[store, Accepts(name="picky", accept=["other"])])
    assert current(reader, "delivery.state") == {("store", "starting"), ("picky", "starting")}
    async with api:
        assert current(reader, "provider.status") == {("provider", "ready")}
        await api.get_client().track("purchase", USER)
        while api.health()["ok"]:
            await api.flush(0.05)
        flags.emit_provider_stale()
        assert current(reader, "delivery.state") == {("store", "down"), ("picky", "up")}
        assert current(reader, "provider.status") == {("provider", "stale")}
        assert current(reader, "delivery.oldest_event_age") == {("store",)}
        store.script.clear()
        assert await api.flush()
        states = series(reader, "delivery.state")
        assert (states["store", "up"], states["store", "down"], len(states)) == (1, 0, 8)
        assert series(reader, "delivery.oldest_event_age") == {("store",): 0, ("picky",): 0}
    assert current(reader, "delivery.state") == {("store", "stopped"), ("picky", "stopped")}
    assert series(reader, "delivery.filtered") == {("store",): 0, ("picky",): 1}


def test_instances_give_their_greatest_age_and_anything_with_stats_can_be_published():
    provider, reader = metering()

    class Wrapper:
        stats = OpenFeature(exporters=[Accepts(name="wrapped")]).stats

    for age in (2.0, 5.0):
        sink = {"state": "up", "pending": 1, "oldest_event_age": age}
        api = OpenFeature()
        api.health = SimpleNamespace(sinks={"a": sink}, providers={}).__dict__.copy
        publish_metrics(api, provider)
    publish_metrics(Wrapper(), provider)
    assert series(reader, "delivery.oldest_event_age") == {("a",): 5}
    assert series(reader, "delivery.state")["a", "up"] == 2
    assert series(reader, "delivery.submitted") == {("wrapped",): 0}


async def test_evaluations_are_counted_by_flag_and_outcome_without_a_hook():
    api, reader = published(Flags())
    publish_metrics(api, metering()[0])
    assert api.get_hooks() == []
    api.clear_hooks()
    async with api:
        client = api.get_client()
        for key in ("on", "on", "own-id", "object", "nope", "bad\ud800"):
            await client.get_boolean_value(key, False, USER)
        await client.get_boolean_value(
            "on", False, USER, FlagEvaluationOptions(record_exposure=False)
        )
    assert series(reader, "evaluations") == {
        ("on", "targeting_match"): 3,
        ("own-id", "unknown"): 1,
        ("type_mismatch", "object", "error"): 1,
        ("flag_not_found", "nope", "error"): 1,
        ("flag_not_found", "bad?", "error"): 1,
    }


async def test_made_up_keys_and_reasons_make_a_bounded_number_of_series():
    class Chatty(Provider):
        async def resolve(self, key, default, context, kind):
            code = "FLAG_NOT_FOUND" if key.startswith("typo") else None
            return FlagResolutionDetails(True, code, reason=f"rule of {key}")

    api, reader = published(Chatty())
    async with api:
        for key in [*(f"typo-{n}" for n in range(2500)), *(f"flag-{n}" for n in range(1510))]:
            await api.get_client().get_boolean_value(key, False)
        await api.get_client().get_boolean_value("flag-0", False)
    found = series(reader, "evaluations")
    assert (len(found), sum(found.values()), found["flag-0", "unknown"]) == (1702, 4011, 2)
    assert (found["flag_not_found", "(other)", "error"], found["(other)", "unknown"]) == (2300, 10)


def test_threads_lose_no_count():
    api, reader = published(InMemoryProvider({"a": InMemoryFlag("on", {"on": True})}))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with api, ThreadPoolExecutor(4) as pool:
            evaluate = api.get_sync_client().get_boolean_value
            list(pool.map(lambda _: [evaluate("a", False) for _ in range(1000)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert series(reader, "evaluations") == {("a", "static"): 4000}


def test_the_api_module_counts_and_a_forked_worker_starts_from_zero():
    lines, _ = run_script("""
        from aioopenfeature import api
        from tests.hooks.test_health_metrics import Flags, metering, publish_metrics, series

        provider, reader = metering()
        publish_metrics(api, provider)
        api.configure(Flags(), hooks=[])
        evaluate = api.get_sync_client().get_boolean_value
        evaluate("on", False), evaluate("on", False)
        if pid := os.fork():
            os.waitpid(pid, 0)
        evaluate("on", False)
        print(*series(reader, "evaluations").values())
    """)
    assert lines == ["1", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_prometheus_scrapes_the_series_and_the_manuals_alerts_fire(tmp_path):
    prometheus = program("prometheus", ".ci/setup/prometheus.sh")
    bridge = pytest.importorskip("opentelemetry.exporter.prometheus")
    from prometheus_client import start_http_server

    meters = MeterProvider([bridge.PrometheusMetricReader()], shutdown_on_exit=False)
    api = OpenFeature(Flags(), exporters=[failing("store"), Accepts(name="picky", accept=["x"])])
    publish_metrics(api, meters)
    target, _ = start_http_server(0, HOST)
    [rules] = [one for one in blocks("docs/observability.md") if one["language"] == "yaml"]
    (tmp_path / "alerts.yml").write_text(rules["body"])
    job = {"job_name": "app", "static_configs": [{"targets": [f"{HOST}:{target.server_port}"]}]}
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [job],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    port = free_port()
    command = [
        *(prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data"),
        f"--web.listen-address={HOST}:{port}",
    ]

    def query(expression, *labels):
        url = f"http://{HOST}:{port}/api/v1/query?{urlencode({'query': expression})}"
        try:
            with urlopen(url) as answer:
                found = json.load(answer)["data"]["result"]
        except HTTPError as starting:
            return starting.close() or {}
        return {" ".join(map(one["metric"].get, labels)): float(one["value"][1]) for one in found}

    try:
        async with api:
            with server(command, port, cwd=tmp_path), anyio.fail_after(120):
                await api.get_client().get_boolean_value("on", False, USER)
                while len(alerts := query("ALERTS", "alertname")) < 2:
                    await api.get_client().get_boolean_value("nope", False, USER)
                    await api.flush(0.2)
                assert alerts.keys() == {"SinkDown", "FlagFails"}
                sink = "openfeature_sink"
                assert query("openfeature_delivery_state > 0", sink, f"{sink}_state") == {
                    "store down": 1,
                    "picky up": 1,
                }
                status = query("openfeature_provider_status > 0", "openfeature_provider_status")
                assert status == {"ready": 1}
                labels = "feature_flag_key", "feature_flag_result_reason"
                evaluations = query("openfeature_evaluations_total", *labels)
                assert evaluations.keys() == {"on targeting_match", "nope error"}
                assert evaluations["on targeting_match"] == 1
                for name, sinks in {
                    "oldest_event_age_seconds": {"store"},
                    "filtered_total": {"picky"},
                    "submitted_total": {"store"},
                    "retried_total": {"store"},
                    "pending": {"store"},
                }.items():
                    assert query(f"openfeature_delivery_{name} > 0", sink).keys() == sinks
            await api.stop(0)
    finally:
        target.shutdown()
        target.server_close()
        meters.shutdown()
