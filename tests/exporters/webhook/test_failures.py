"""What becomes of a batch for each answer that a server can give."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from aioopenfeature import TrackingEvent
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters import WebhookExporter
from tests.exporters.webhook.sending import accepted, send
from tests.support.http import HANG_UP, HttpStub, Response

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("status", [200, 201, 202, 204])
async def test_any_2xx_is_delivery(stub, status):
    stub.respond = lambda _: status
    stats = await send(WebhookExporter(stub.url), "one")
    assert (stats.delivered, len(stub.requests)) == (1, 1)


@pytest.mark.parametrize(
    "answer",
    [
        Response(200, b"cut short", {"Content-Length": 100}),
        Response(200, b"not chunks\r\n", {"Transfer-Encoding": "chunked"}),
        Response(200, b"x" * 2**22),
    ],
    ids=["endless", "garbled", "vast"],
)
async def test_a_bad_body_after_a_200_doubles_nothing(stub, answer):
    stub.respond = lambda _: answer
    stats = await send(WebhookExporter(stub.url), "a", "b", batch_size=1, max_concurrency=1)
    assert (stats.delivered, stats.retried, len(stub.requests)) == (2, 0, 2)


@pytest.mark.parametrize(
    "answer", [401, 403, 404, 405, 407, 408, 410, 415, 429, 500, 502, 503, 504, HANG_UP], ids=str
)
async def test_a_passing_failure_is_retried_with_the_same_body(stub, answer):
    stub.respond = lambda _: answer if len(stub.requests) == 1 else 200
    stats = await send(WebhookExporter(stub.url, "secret"), "a", "b")
    first, second = stub.requests
    assert first.body == second.body
    assert (stats.delivered, stats.failed, stats.retried) == (2, 0, 2)


@pytest.mark.parametrize("status", [301, 401, 404])
async def test_a_spooled_backlog_outlasts_what_an_operator_can_mend(stub, status, tmp_path):
    stub.respond = lambda _: status if len(stub.requests) <= 2 else 200
    stats = await send(WebhookExporter(stub.url), "a", "b", spool=tmp_path, retry_for=0)
    assert (stats.delivered, stats.failed) == (2, 0)
    assert f"HTTP {status}" in stats.last_error


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_a_failure_and_is_not_followed(stub, status):
    with HttpStub() as elsewhere:
        stub.respond = lambda _: Response(status, headers={"Location": elsewhere.url})
        stats = await send(WebhookExporter(stub.url, "secret", {"X-Key": "k"}), "one", retry_for=0)
    assert (stats.delivered, stats.failed, elsewhere.requests) == (0, 1, [])
    assert "redirect" in stats.last_error


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (lambda _: "120", 120),
        (lambda _: "0", 0),
        (lambda due: format_datetime(due, usegmt=True), 120),
        (lambda due: due.isoformat(), 120),
        (lambda due: due.strftime("%Y-%m-%dT%H:%M:%SZ"), 120),
        (lambda _: "Wed, 21 Oct 2015 07:28:00 GMT", 0),
        (lambda _: "9" * 400, 300),
        (lambda _: "9999-12-31T23:59:59-23:00", 300),
        *[(lambda _, bad=bad: bad, None) for bad in ["soon", "-1", "nan", "inf", "", "²"]],
    ],
)
async def test_retry_after_is_passed_to_the_lane(stub, header, seconds):
    def respond(_):
        due = datetime.now(UTC) + timedelta(seconds=120)
        return Response(429, headers={"Retry-After": header(due)})

    stub.respond = respond
    exporter = WebhookExporter(stub.url)
    await exporter.open()
    with pytest.raises(RetryableError) as caught:
        await exporter.export([TrackingEvent("one")])
    await exporter.close()
    assert caught.value.retry_after == (seconds and pytest.approx(seconds, rel=0.2))


@pytest.mark.parametrize(
    ("answer", "outage"),
    [(500, False), (Response(500, headers={"Retry-After": 1}), True), (502, True)],
    ids=["500", "500 with Retry-After", "502"],
)
async def test_a_bare_500_is_left_for_the_lane_to_judge(stub, answer, outage):
    stub.respond = lambda _: answer
    exporter = WebhookExporter(stub.url)
    await exporter.open()
    with pytest.raises(Exception, match="HTTP 50") as caught:
        await exporter.export([TrackingEvent("one")])
    await exporter.close()
    assert isinstance(caught.value, RetryableError | ConnectionError) == outage


@pytest.mark.parametrize("status", [400, 409, 422])
async def test_one_event_that_the_server_refuses_costs_only_itself(stub, status):
    stub.respond = lambda request: status if b"marked" in request.body else 200
    good = [f"good {number}" for number in range(999)]
    stats = await send(WebhookExporter(stub.url), *good[:617], "marked", *good[617:])
    assert sorted(event["key"] for event in accepted(stub)) == sorted(good)
    assert (stats.delivered, stats.failed) == (999, 1)
    assert len(stub.requests) <= 21


async def test_a_server_that_refuses_everything_is_not_asked_for_ever(stub):
    stub.respond = lambda _: 400
    stats = await send(WebhookExporter(stub.url), *["event"] * 1_000)
    assert stats.failed == 1_000
    assert len(stub.requests) <= 65


@pytest.mark.parametrize("max_event_bytes", [2**18, 2**21], ids=["we refuse", "server refuses"])
async def test_a_cap_on_bodies_costs_only_the_oversized_event(stub, max_event_bytes):
    stub.respond = lambda request: 413 if len(request.body) > 65_536 else 200
    small = [f"small {number}" for number in range(500)]
    events = [*small[:250], ("huge", {"blob": "x" * 2**20}), *small[250:]]
    stats = await send(WebhookExporter(stub.url), *events, max_event_bytes=max_event_bytes)
    assert sorted(event["key"] for event in accepted(stub)) == sorted(small)
    assert (stats.delivered, stats.failed) == (500, 1)
    assert any(request.status == 413 for request in stub.requests)


async def test_a_connection_that_the_server_closes_when_reused_is_no_failure(stub):
    def respond(request):
        earlier = [r.connection for r in stub.requests[:-1]]
        return HANG_UP if request.connection in earlier else 200

    stub.respond = respond
    stats = await send(WebhookExporter(stub.url), *"abcd", batch_size=1, max_concurrency=1)
    assert [request.status for request in stub.requests] == [200, 0, 200] * 2
    assert [event["key"] for event in accepted(stub)] == [*"abcd"]
    assert (stats.delivered, stats.retried, stats.last_error) == (4, 0, None)


@pytest.mark.parametrize(
    ("warm", "answer", "requests"),
    [(False, HANG_UP, 1), (True, HANG_UP, 2), (True, Response(200, b"", {"\0": ""}), 1)],
    ids=["new connection", "reused connection", "garbled answer"],
)
async def test_only_silence_on_a_reused_connection_is_resent_at_once(stub, warm, answer, requests):
    exporter = WebhookExporter(stub.url)
    await exporter.open()
    if warm:
        await exporter.export([TrackingEvent("first")])
    stub.respond = lambda _: answer
    with pytest.raises(RetryableError, match="no answer"):
        await exporter.export([TrackingEvent("second")])
    await exporter.close()
    assert len(stub.requests) == warm + requests


FORK = """
import asyncio, gc, os, sys
from aioopenfeature import OpenFeature
from aioopenfeature.exporters import WebhookExporter

api = OpenFeature(exporters=[WebhookExporter(sys.argv[1])])

async def track(name):
    await api.get_client().track(name)
    assert await api.flush(30)
    gc.collect()

loop = asyncio.new_event_loop()
loop.run_until_complete(track("before"))
if not os.fork():
    asyncio.run(track("child"))
    os._exit(0)
os.wait()
loop.run_until_complete(track("after"))
loop.run_until_complete(api.stop())
"""


def test_a_forked_child_leaves_its_parents_connection_alone(stub):
    subprocess.run([sys.executable, "-c", FORK, stub.url], check=True, timeout=60)
    assert [event["key"] for event in accepted(stub)] == ["before", "child", "after"]
    before, child, _ = stub.requests
    assert child.connection != before.connection
