"""The metrics show a sink that refuses all that it is sent."""

import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.errors import PermanentError
from aioopenfeature.hooks import publish_metrics
from tests.delivery.test_refusing_sinks import send_batches
from tests.support.sinks import Store

pytestmark = pytest.mark.anyio


async def test_it_is_down_until_it_delivers():
    sdk = pytest.importorskip("opentelemetry.sdk.metrics")
    export = pytest.importorskip("opentelemetry.sdk.metrics.export")

    def published_state():
        [resource] = reader.get_metrics_data().resource_metrics
        metrics = {metric.name: metric for metric in resource.scope_metrics[0].metrics}
        points = metrics["openfeature.delivery.state"].data.data_points
        return [point.attributes["openfeature.sink.state"] for point in points if point.value]

    reader, store = export.InMemoryMetricReader(), Store(*[PermanentError()] * 5)
    async with OpenFeature(exporters=[store]) as api:
        publish_metrics(api, sdk.MeterProvider([reader], shutdown_on_exit=False))
        await send_batches(api, 5, "a")
        assert published_state() == ["down"]
        await send_batches(api, 1, "a")
        assert published_state() == ["up"]
