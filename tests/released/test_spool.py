"""A spool that release 0.2.0 left, with one sink's backlog and the events that another refused."""

import json
import shutil

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature._cli import main
from aioopenfeature.exporters import FileExporter
from tests.exporters.files.support import rows
from tests.released.samples import EVENTS, SAMPLES, assert_report_is_right, assert_same
from tests.released.write_0_2 import SINCE, Flags, Stalls, act
from tests.support.sinks import Store

SET_UP = """
delivery.spool = "spool"
exporters = [{ plugin = "file", directory = "events", name = "refused" },
             { plugin = "file", directory = "others", name = "waiting" }]
"""


@pytest.fixture
def spool(tmp_path):
    return shutil.copytree(SAMPLES / "spool", tmp_path / "spool")


async def drain(spool, exporter):
    async with OpenFeature(exporters=[exporter], delivery=Delivery(spool=spool)) as api:
        assert await api.flush(60)


async def add_to_the_backlog(spool):
    api = OpenFeature(Flags(), exporters=[Stalls(name="waiting")], delivery=Delivery(spool=spool))
    await api.start()
    await act(api.get_client("shop"), "+")
    assert await api.persist(60)
    await api.stop(0)


def test_the_backlog_is_delivered_whole(spool):
    anyio.run(drain, spool, store := Store(name="waiting"))
    assert_same(json.loads(json.dumps([event.to_dict() for event in store.events])), EVENTS)
    # The spool also keeps what the wire form leaves out.
    assert {event.domain for event in store.events} == {"shop"}
    assert {event.context.attributes["since"] for event in store.events} == {SINCE}


def test_todays_events_join_the_backlog(spool, tmp_path):
    anyio.run(add_to_the_backlog, spool)
    anyio.run(drain, spool, FileExporter(tmp_path / "events", name="waiting"))
    found = rows(tmp_path / "events")
    assert_same([event for event in found if not event["userKey"].endswith("+")], EVENTS)
    assert len(found) == 2 * len(EVENTS)


def test_the_refused_events_can_be_retried(spool, tmp_path):
    (tmp_path / "flags.toml").write_text(SET_UP)
    assert main(["spool", "--retry-refused", "--config", str(tmp_path / "flags.toml")]) == 0
    assert_same(rows(tmp_path / "events"), EVENTS)


@pytest.mark.slow
def test_the_report_reads_what_it_delivers(spool, tmp_path):
    pytest.importorskip("duckdb")
    anyio.run(add_to_the_backlog, spool)
    anyio.run(drain, spool, FileExporter(tmp_path / "events", name="waiting"))
    assert_report_is_right(tmp_path / "events", runs=2)
