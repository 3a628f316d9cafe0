import json
import sys
import threading
from contextlib import contextmanager
from datetime import datetime

import pytest

import aioopenfeature
from aioopenfeature import TrackingEventDetails
from aioopenfeature.exporters import OpenTelemetryExporter
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver
from tests.support.pages import ROOT, run

sdk = pytest.importorskip("opentelemetry.sdk.logs")
export = pytest.importorskip("opentelemetry.sdk.logs.export")


class Pipeline(export.BatchLogRecordProcessor):
    """The SDK's batch processor in front of a list."""

    def __init__(self, **options):
        self._memory = export.InMemoryLogRecordExporter()
        super().__init__(self._memory, **options)
        self.provider = sdk.LoggerProvider(shutdown_on_exit=False)
        self.provider.add_log_record_processor(self)
        self.free = threading.Lock()
        self._up = True

    def force_flush(self, timeout_millis=None):
        with self.free:
            return self._up and super().force_flush(timeout_millis)

    @contextmanager
    def outage(self):
        self._up = False
        yield
        self._up = True

    def records(self):
        return [one.log_record for one in self._memory.get_finished_logs()]


@pytest.fixture
def pipeline():
    pipeline = Pipeline()
    yield pipeline
    pipeline.provider.shutdown()


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, pipeline):
        return Harness(
            OpenTelemetryExporter(pipeline.provider),
            lambda: [json.loads(record.body) for record in pipeline.records()],
            outage=pipeline.outage,
            stall=lambda: pipeline.free,
            many=5_000,
        )


@pytest.mark.anyio
async def test_exposures_follow_the_semantic_conventions(pipeline):
    from opentelemetry.semconv._incubating.attributes import feature_flag_attributes as names

    metadata = {"version": 7, "flagSetId": "shop"}
    provider = InMemoryProvider(
        {
            "banner": InMemoryFlag("on", {"on": True}, metadata),
            "layout": InMemoryFlag("wide", {"wide": {"columns": [3]}}, {"contextId": "team-1"}),
        }
    )
    exporter, user = OpenTelemetryExporter(pipeline.provider), {"targetingKey": "ann"}
    async with aioopenfeature.OpenFeature(provider, exporters=[exporter]) as api:
        await api.get_client().get_boolean_value("banner", False, user)
        await api.get_client().get_object_value("layout", {}, user)
        await api.get_client().get_integer_value("missing", 0)
    banner, layout, missing = pipeline.records()
    wire = json.loads(banner.body)
    assert banner.event_name == "feature_flag.evaluation"
    assert banner.timestamp // 1_000_000 == wire["creationDateMs"]
    assert dict(banner.attributes) == {
        names.FEATURE_FLAG_KEY: "banner",
        names.FEATURE_FLAG_RESULT_VARIANT: "on",
        names.FEATURE_FLAG_RESULT_VALUE: True,
        names.FEATURE_FLAG_RESULT_REASON: "static",
        names.FEATURE_FLAG_PROVIDER_NAME: provider.name,
        names.FEATURE_FLAG_CONTEXT_ID: "ann",
        names.FEATURE_FLAG_SET_ID: "shop",
        names.FEATURE_FLAG_VERSION: "7",
        "log.record.uid": wire["eventId"],
    }
    assert layout.attributes[names.FEATURE_FLAG_RESULT_VALUE] == '{"columns":[3]}'
    assert layout.attributes[names.FEATURE_FLAG_CONTEXT_ID] == "team-1"
    assert missing.attributes["error.type"] == "flag_not_found"
    assert missing.attributes[names.FEATURE_FLAG_RESULT_REASON] == "error"
    assert missing.attributes[names.FEATURE_FLAG_RESULT_VALUE] == 0
    assert names.FEATURE_FLAG_CONTEXT_ID not in missing.attributes


@pytest.mark.asyncio
async def test_tracking_events_have_a_name_a_user_and_a_number(pipeline):
    values = [99.5, 0, None, float("nan"), 2**70]
    events = [("purchase", "ann", TrackingEventDetails(value)) for value in values]
    await deliver(OpenTelemetryExporter(pipeline.provider), events)
    records = pipeline.records()
    assert {record.event_name for record in records} == {"openfeature.tracking"}
    assert records[0].attributes["openfeature.tracking.name"] == "purchase"
    assert records[0].attributes["feature_flag.context.id"] == "ann"
    found = [record.attributes.get("openfeature.tracking.value") for record in records]
    assert found == [99.5, 0, None, None, None]


@pytest.mark.asyncio
async def test_a_time_that_otlp_cannot_hold_is_only_in_the_body(pipeline):
    exporter = OpenTelemetryExporter(pipeline.provider)
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        for year in (1969, 2001, 2600):
            await api.get_client().track("e", event_id=year, timestamp=datetime(year, 1, 1))
    times = {record.attributes["log.record.uid"]: record.timestamp for record in pipeline.records()}
    assert times == {"1969": None, "2001": 978_307_200 * 10**9, "2600": None}


@pytest.mark.asyncio
async def test_a_burst_does_not_overflow_the_sdks_queue():
    pipeline = Pipeline(max_queue_size=512)
    await deliver(OpenTelemetryExporter(pipeline.provider), ["e"] * 3_000)
    count = len(pipeline.records())
    pipeline.provider.shutdown()
    assert count == 3_000


def test_events_wait_for_the_global_provider(tmp_path):
    # In a process of its own, because the global provider can be set only once.
    script = """
import asyncio
from opentelemetry.logs import set_logger_provider
from aioopenfeature import OpenFeature
from tests.exporters.test_opentelemetry import OpenTelemetryExporter, Pipeline

async def main():
    async with OpenFeature(exporters=[OpenTelemetryExporter()]) as api:
        await api.get_client().track("early", {"targetingKey": "u"})
        assert not await api.flush(0.1)
        set_logger_provider((pipeline := Pipeline()).provider)
        assert await api.flush(60)
    print(pipeline.records()[0].body)

asyncio.run(main())
"""
    output = run([sys.executable, "-c", script], tmp_path, {"PYTHONPATH": str(ROOT)})
    assert "no logger provider yet" in output
    assert '"key":"early"' in output


def test_another_kind_of_provider_is_refused():
    with pytest.raises(TypeError, match="must be a LoggerProvider"):
        OpenTelemetryExporter(InMemoryProvider({}))
