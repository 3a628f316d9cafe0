import pytest

from aioopenfeature.exporters import WebhookExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.webhook.sending import accepted
from tests.support.servers import Proxy


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, stub):
        stub.respond = lambda request: 413 if len(request.body) > 100_000 else 200
        with Proxy(stub.port) as proxy:
            exporter = WebhookExporter(f"http://{proxy.address}/", "secret")
            yield Harness(exporter, lambda: accepted(stub), outage=proxy.outage, stall=proxy.stall)
