"""The tests that every exporter must pass, on asyncio and on trio.

Subclass `ExporterContract` (or `RemoteExporterContract`, which adds a store that hangs) with a
`harness` fixture. Its fields are the arguments of `check_exporter`, whose docstring explains them:

    class TestContract(RemoteExporterContract):
        @pytest.fixture
        def harness(self, proxy):
            exporter = WebhookExporter(f"http://{proxy.address}/")
            return Harness(exporter, read_all, outage=proxy.outage, stall=proxy.stall)
"""

import pytest

from aioopenfeature.testing._exporter_contract import check_exporter


class Harness:
    def __init__(self, exporter, read, *, limits_size=True, **options):
        self.exporter = exporter
        self.read = read
        self.options = {"limits_size": limits_size, **options}

    async def check(self, name):
        await check_exporter(self.exporter, self.read, only=[name], **self.options)


@pytest.mark.anyio
class ExporterContract:
    async def test_both_kinds_read_back_equal(self, harness):
        await harness.check("round_trip")

    async def test_awkward_text_reads_back_equal(self, harness):
        await harness.check("awkward_text")

    async def test_the_assignment_reads_back_equal(self, harness):
        await harness.check("assignment")

    async def test_takes_any_id_twice_and_any_time(self, harness):
        await harness.check("callers_ids")

    @pytest.mark.slow
    async def test_more_events_than_a_request_holds(self, harness):
        await harness.check("many_events")

    async def test_an_oversized_event_costs_only_itself(self, harness):
        await harness.check("oversized_event")

    async def test_reopens_after_close(self, harness):
        await harness.check("reopening")

    async def test_makes_no_blocking_call_on_the_loop(self, harness):
        await harness.check("no_blocking")

    async def test_an_outage_loses_nothing(self, harness):
        await harness.check("outage")

    @pytest.mark.slow
    async def test_an_outage_at_the_start_loses_nothing(self, harness):
        await harness.check("outage_at_start")


class RemoteExporterContract(ExporterContract):
    async def test_the_loop_runs_while_the_store_hangs(self, harness):
        await harness.check("stall")
