"""A webhook's first request, made while the interpreter exits."""

import pytest

from tests.support.http import HttpStub
from tests.support.sinks import run_script

pytest.importorskip("httpx2")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_sync_script_that_just_ends_delivers(host):
    with HttpStub() as stub:
        _, log = run_script(
            """
            from aioopenfeature.exporters import WebhookExporter
            api = OpenFeature(exporters=[WebhookExporter(sys.argv[1])])
            api.get_sync_client().track("purchase", USER)
            """,
            f"http://{host}:{stub.port}",
        )
    assert ([request.body.count(b'"purchase"') for request in stub.requests], log) == ([1], [])
