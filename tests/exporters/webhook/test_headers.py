"""`headers=` as a function."""

import logging
import threading
from itertools import count

import pytest

from aioopenfeature.exporters import WebhookExporter
from tests.exporters.webhook.sending import send

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("form", ["def", "async def", "object"])
async def test_it_is_asked_for_each_request_so_a_retry_has_the_new_token(stub, form):
    tokens, threads = count(), set()

    def plain():
        threads.add(threading.current_thread())
        return {"Authorization": f"Bearer {next(tokens)}\n", "User-Agent": "mine"}

    async def awaited():
        return plain()

    class Renewer:
        async def __call__(self):
            return plain()

    stub.respond = lambda request: 401 if request.headers["Authorization"] == "Bearer 0" else 200
    function = {"def": plain, "async def": awaited, "object": Renewer()}[form]
    stats = await send(WebhookExporter(stub.url, "secret", function), "one")
    assert (stats.delivered, stats.failed) == (1, 0)
    assert [r.headers["Authorization"] for r in stub.requests] == ["Bearer 0", "Bearer 1"]
    assert stub.requests[1].headers.get_all("User-Agent") == ["mine"]
    assert stub.requests[1].headers["X-Hub-Signature-256"]
    assert (threading.current_thread() in threads) == (form != "def")


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (KeyError("HUSH"), "the headers function raised KeyError"),
        (None, "not be a NoneType"),
        ({"X-Key": "HUSH\r\nX-Other: 1"}, "X-Key must be printable ASCII"),
        ({"x-hub-signature-256": "HUSH"}, "comes from the secret"),
        ({"authorization": "HUSH"}, "not both"),
    ],
)
async def test_its_failure_is_an_outage_and_shows_no_secret(stub, caplog, first, message):
    caplog.set_level(logging.DEBUG)
    results = [{}, first]

    def headers():
        if isinstance(result := results.pop(), Exception):
            raise result
        return result

    url = stub.url.replace("//", "//me:password@")
    stats = await send(WebhookExporter(url, "secret", headers), "one")
    assert (stats.delivered, len(stub.requests)) == (1, 1)
    assert message in stats.last_error
    assert "HUSH" not in f"{caplog.text} {stats}"
