"""A persisted backlog outlasts a receiver that turns everything away for a while."""

import pytest

from aioopenfeature.exporters import WebhookExporter
from tests.delivery.spools import leave_backlog, on_disk, spooled
from tests.exporters.webhook.sending import accepted
from tests.support.http import Response
from tests.support.sinks import counts, eventually, numbered, state, track

pytestmark = pytest.mark.anyio


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401, 404, 413, 500])
async def test_a_run_in_which_every_request_is_refused_costs_no_event(stub, status, tmp_path):
    await leave_backlog(tmp_path, range(40))
    stub.respond = lambda _: status
    exporter = WebhookExporter(stub.url, name="store")
    async with spooled(tmp_path, exporter, batch_size=8, retry_for=0, timeout=0.2) as api:
        await eventually(lambda: state(api) == "down")
    assert (counts(api), on_disk(tmp_path)) == ((0, 0, 0, 40), {None: 40})
    stub.respond = lambda _: 200
    async with spooled(tmp_path, exporter) as api:
        assert await api.flush(60)
    assert sorted((event["key"] for event in accepted(stub)), key=int) == numbered(40)


async def test_no_request_is_sent_in_the_pause_that_a_429_asks_for(stub):
    stub.respond = lambda _: Response(429, headers={"Retry-After": 3600})
    async with spooled(None, WebhookExporter(stub.url, name="store"), batch_size=10) as api:
        await track(api, *range(10))
        await eventually(lambda: state(api) == "down")
        await track(api, *range(200))
        assert not await api.flush(0.3)
        assert counts(api) == (0, 0, 0, 210)
    assert len(stub.requests) == 1
