import gc
import sys

import anyio
import pytest

pytest.importorskip("opentelemetry.sdk")

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from aioopenfeature import Delivery, Exporter, OpenFeature
from aioopenfeature.errors import PartialError, RetryableError
from aioopenfeature.hooks import publish_metrics
from tests.hooks.support import USER
from tests.support.pages import ROOT, run

pytestmark = pytest.mark.anyio

#: test_health_metrics.py has the other series.
COUNTS = ["submitted", "delivered", "dropped", "failed", "retried", "pending"]


class Accepts(Exporter):
    async def export(self, events):
        pass


class Troubled(Exporter):
    """Fails once, and then rejects one event."""

    calls = 0

    async def export(self, events):
        self.calls += 1
        if self.calls == 1:
            raise RetryableError
        raise PartialError(rejected=[events[0].id])


def metering():
    reader = InMemoryMetricReader()
    return MeterProvider([reader], shutdown_on_exit=False), reader


def collect(reader):
    (resource,) = reader.get_metrics_data().resource_metrics
    (scope,) = resource.scope_metrics
    found = {m.name.removeprefix("openfeature.delivery."): m for m in scope.metrics}
    return {name: found[name] for name in COUNTS}


def counts(reader, sink):
    return {
        name: point.value
        for name, metric in collect(reader).items()
        for point in metric.data.data_points
        if point.attributes == {"openfeature.sink": sink}
    }


def submitted(reader):
    points = collect(reader)["submitted"].data.data_points
    return {tuple(point.attributes.values()): point.value for point in points}


async def instance_with(events):
    async with OpenFeature(exporters=[Accepts(name="sink")]) as api:
        for _ in range(events):
            await api.get_client().track("purchase", USER)
    return api


async def test_each_sinks_counters_and_queue_depth_are_published():
    provider, reader = metering()
    exporters = [Troubled(name="troubled", delivery=Delivery(queue_size=7)), Accepts(name="fine")]
    api = OpenFeature(exporters=exporters, delivery=Delivery(flush_interval=3600))
    publish_metrics(api, provider)
    none = dict.fromkeys(["submitted", "delivered", "dropped", "failed", "retried", "pending"], 0)
    assert counts(reader, "troubled") == none

    await anyio.to_thread.run_sync(
        lambda: [api.get_client().track_nowait("purchase", USER) for _ in range(10)]
    )
    assert counts(reader, "troubled") == none | {"submitted": 10, "dropped": 3, "pending": 7}
    async with api:
        await api.flush()
        # A periodic reader collects in a thread of its own.
        found = await anyio.to_thread.run_sync(counts, reader, "troubled")
    assert found == {
        **none,
        "submitted": 10,
        "delivered": 6,
        "dropped": 3,
        "failed": 1,
        "retried": 7,
    }
    assert counts(reader, "fine") == none | {"submitted": 10, "delivered": 10}
    kinds = {name: (m.data.is_monotonic, m.unit) for name, m in collect(reader).items()}
    assert kinds == {name: (name != "pending", "{event}") for name in none}


async def test_a_sink_that_is_added_later_appears():
    provider, reader = metering()
    async with OpenFeature() as api:
        publish_metrics(api, provider)
        await api.add_exporter(Accepts(name="late"))
        await api.get_client().track("purchase", USER)
    assert submitted(reader) == {("late",): 1}


async def test_publishing_twice_counts_once(caplog):
    provider, reader = metering()
    api = await instance_with(3)
    publish_metrics(api, provider)
    publish_metrics(api, provider)
    assert (submitted(reader), caplog.records) == ({("sink",): 3}, [])


async def test_instances_are_summed_or_told_apart_and_outlast_their_owners():
    provider, reader = metering()
    other_provider, other_reader = metering()
    publish_metrics(await instance_with(1), provider)
    publish_metrics(await instance_with(2), provider)
    publish_metrics(await instance_with(4), provider, attributes={"app": "admin"})
    publish_metrics(await instance_with(8), other_provider)
    gc.collect()
    assert submitted(reader) == {("sink",): 3, ("admin", "sink"): 4}
    assert submitted(other_reader) == {("sink",): 8}


def test_the_api_module_and_a_global_provider_that_is_set_later():
    script = """
import anyio
from opentelemetry.metrics import set_meter_provider
from aioopenfeature import api
from aioopenfeature.hooks import publish_metrics
from tests.hooks.test_metrics import *

api.configure(exporters=[Accepts(name="sink")])
publish_metrics(api)
provider, reader = metering()
set_meter_provider(provider)
publish_metrics(anyio.run(instance_with, 2), attributes={"app": "after"})
publish_metrics(anyio.run(instance_with, 3), provider, attributes={"app": "named"})
anyio.run(api.get_client().track, "purchase", USER)
print(sorted(submitted(reader).items()))
"""
    expected = [(("after", "sink"), 2), (("named", "sink"), 3), (("sink",), 1)]
    assert run([sys.executable, "-c", script], ROOT) == f"{expected}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"api": OpenFeature}, "api must be an instance"),
        ({"api": OpenFeature().get_client()}, "api must be an OpenFeature instance"),
        ({"meter_provider": metering()[0].get_meter("a")}, "must be a MeterProvider"),
        ({"attributes": ["app"]}, "attributes must be a mapping"),
        ({"attributes": {"app": ["a"]}}, "'app' must be text or a number"),
    ],
)
def test_set_up_mistakes_raise_at_set_up(arguments, message):
    with pytest.raises(TypeError, match=message):
        publish_metrics(**{"api": OpenFeature(), **arguments})


def test_without_opentelemetry_logging_works_and_the_rest_name_the_extra():
    script = """
import sys
sys.modules["opentelemetry"] = None
from aioopenfeature import api, hooks
hooks.LoggingHook()
for call in (hooks.OpenTelemetryHook, lambda: hooks.publish_metrics(api)):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    assert run([sys.executable, "-c", script], ROOT).count("aioopenfeature[opentelemetry]") == 2
