"""The PostgreSQL table that release 0.2.0 made, restored from its dump."""

import pytest

from aioopenfeature.exporters import PostgresExporter
from tests.exporters.test_postgres import query, wire_form
from tests.released.samples import EVENTS, SAMPLES, add_todays, assert_report_is_right, assert_same


@pytest.fixture
def dsn(postgres_dsn):
    query(postgres_dsn, (SAMPLES / "postgres.sql").read_text(encoding="utf-8"))
    return postgres_dsn


@pytest.mark.parametrize("create_table", [True, False])
def test_todays_rows_are_added_and_all_read_whole(dsn, create_table, caplog):
    todays = add_todays(PostgresExporter(dsn, create_table=create_table))
    assert_same(map(wire_form, query(dsn, "SELECT * FROM openfeature_events")), EVENTS + todays)
    assert [message for message in caplog.messages if "'missing'" not in message] == []


@pytest.mark.slow
def test_the_report_reads_it_alone_and_with_todays(dsn):
    pytest.importorskip("ibis")
    assert_report_is_right(dsn, runs=1)
    add_todays(PostgresExporter(dsn))
    assert_report_is_right(dsn, runs=2)
