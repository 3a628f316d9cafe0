"""The tables that release 0.1.0 wrote: they read whole, and today's exporters go on writing.

`released_tables/` holds seven events, a dump of the PostgreSQL table that 0.1.0 made of them, and
the BigQuery tables' schemas and rows. These samples never change.
"""

import json
import uuid
from operator import itemgetter
from pathlib import Path

import anyio
import pytest

import aioopenfeature
from aioopenfeature import ExposureEvent, Split, TrackingEvent
from aioopenfeature.exporters import BigQueryExporter, PostgresExporter
from tests.exporters import test_bigquery, test_postgres
from tests.exporters.services import opened
from tests.exporters.test_bigquery import bigquery, client, dataset  # noqa: F401
from tests.exporters.test_postgres import psycopg, query

pytestmark = pytest.mark.asyncio

SAMPLES = Path(__file__).with_name("released_tables")
OLD = [json.loads(line) for line in (SAMPLES / "events.jsonl").read_bytes().splitlines()]
TABLES = json.loads((SAMPLES / "bigquery.json").read_bytes())


def new_events():
    split = Split({"on": 50, "off": 50}, unit="9f2c01aa")
    return [ExposureEvent("checkout", True, "on", "SPLIT", split=split), TrackingEvent("purchase")]


def whole(events):
    return [event.to_dict() for event in events]


def without_assignment(events):
    return [{k: v for k, v in wire.items() if k != "assignment"} for wire in whole(events)]


def assert_same(found, expected):
    assert sorted(found, key=itemgetter("eventId")) == sorted(expected, key=itemgetter("eventId"))


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.fixture
def dsn(postgres_dsn):
    query(postgres_dsn, (SAMPLES / "postgres.sql").read_text(encoding="utf-8"))
    return postgres_dsn


def in_postgres(dsn):
    return [test_postgres.wire_form(row) for row in query(dsn, "SELECT * FROM openfeature_events")]


def as_role_with(dsn, rights):
    role = f"role_{uuid.uuid4().hex}"
    query(dsn, f"CREATE ROLE {role} LOGIN; GRANT {rights} ON openfeature_events TO {role}")
    return dsn.replace("postgres@", f"{role}@")


async def test_postgres_gains_the_column_and_keeps_its_rows(dsn, caplog):
    assert_same(in_postgres(dsn), OLD)
    new = new_events()
    async with opened(PostgresExporter(dsn)) as exporter:
        await exporter.export([*new, TrackingEvent("again", id=OLD[-1]["eventId"])])
    assert_same(in_postgres(dsn), OLD + whole(new))
    assert list(query(dsn, "SELECT * FROM openfeature_events")[0])[-1] == "assignment"
    assert not warnings(caplog)


@pytest.mark.parametrize("limit", ["role", "option", "event trigger"])
async def test_postgres_goes_without_the_column_until_someone_adds_it(dsn, limit, caplog):
    exporter = PostgresExporter(
        as_role_with(dsn, "INSERT, SELECT (event_id)") if limit == "role" else dsn,
        create_table=limit != "option",
    )
    if limit == "event trigger":
        query(
            dsn,
            "CREATE FUNCTION veto() RETURNS event_trigger LANGUAGE plpgsql"
            " AS $$BEGIN RAISE 'no'; END$$;"
            " CREATE EVENT TRIGGER veto ON ddl_command_start WHEN TAG IN ('ALTER TABLE')"
            " EXECUTE FUNCTION veto()",
        )
    first, second, third = new_events(), new_events(), new_events()
    async with opened(exporter):
        await exporter.export(first)
        await exporter.export(second)
        query(dsn, "DROP EVENT TRIGGER IF EXISTS veto")
        query(dsn, "ALTER TABLE openfeature_events ADD COLUMN assignment jsonb")
        await exporter.export(third)
    assert_same(in_postgres(dsn), OLD + without_assignment(first + second) + whole(third))
    [warning] = warnings(caplog)
    assert "ADD COLUMN assignment jsonb" in warning


@pytest.mark.parametrize("column_type", ["jsonb", "integer"])
async def test_postgres_leaves_alone_a_column_that_it_cannot_write(dsn, column_type, caplog):
    released = ", ".join(query(dsn, "SELECT * FROM openfeature_events")[0])
    query(dsn, f"ALTER TABLE openfeature_events ADD COLUMN assignment {column_type}")
    limited = as_role_with(dsn, f"INSERT ({released}), SELECT (event_id)")
    async with opened(PostgresExporter(limited if column_type == "jsonb" else dsn)) as exporter:
        await exporter.export(new := new_events())
    assert_same(in_postgres(dsn), OLD + without_assignment(new))
    assert len(warnings(caplog)) == 1


async def test_postgres_never_waits_for_a_busy_table(dsn, caplog):
    first, second = new_events(), new_events()
    # With these, the server tells us of any wait for a lock. Later users would queue behind it.
    options = "-c deadlock_timeout=1ms -c log_lock_waits=on -c client_min_messages=log"
    notices = []

    def connect():
        connection = psycopg.connect(dsn, options=options)
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        return connection

    with psycopg.connect(dsn) as reader, anyio.fail_after(20):
        reader.execute("SELECT * FROM openfeature_events")  # Holds its lock until the commit.
        async with opened(PostgresExporter(connect=connect)) as exporter:
            await exporter.export(first)
            reader.commit()
            await exporter.export(second)
    assert_same(in_postgres(dsn), OLD + without_assignment(first) + whole(second))
    assert not [notice for notice in notices if "waiting for" in notice]
    [warning] = warnings(caplog)
    assert "while others use the table" in warning


async def test_postgres_goes_on_when_the_column_is_dropped(dsn):
    async with aioopenfeature.OpenFeature(
        exporters=[PostgresExporter(dsn, create_table=False), PostgresExporter(dsn, name="owner")]
    ) as api:
        await api.get_client().track("before", {"targetingKey": "u"})
        assert await api.flush(60)
        query(dsn, "ALTER TABLE openfeature_events DROP COLUMN assignment")
        await api.get_client().track("after", {"targetingKey": "u"})
        assert await api.flush(60)
    assert [stats.delivered for name, stats in api.stats().items() if name != "provider"] == [2, 2]


@pytest.fixture
def old_dataset(client, dataset):  # noqa: F811
    for name, table in TABLES.items():
        fields = [bigquery.SchemaField.from_api_repr(field) for field in table["schema"]]
        made = client.create_table(bigquery.Table(f"{dataset}.{name}", fields))
        assert not client.insert_rows(made, table["rows"])
    return dataset


@pytest.mark.parametrize("create_tables", [True, False])
async def test_bigquery_keeps_its_rows(client, old_dataset, create_tables, caplog):  # noqa: F811
    def stored():
        rows = [row for name in TABLES for row in client.list_rows(f"{old_dataset}.{name}")]
        return map(test_bigquery.wire_form, rows)

    first, second = new_events(), new_events()
    async with opened(BigQueryExporter(old_dataset, create_tables=create_tables)) as exporter:
        await exporter.export(first)
        await exporter.export(second)
    assert_same(stored(), OLD + (whole if create_tables else without_assignment)(first + second))
    last = [client.get_table(f"{old_dataset}.{name}").schema[-1].name for name in TABLES]
    assert last == ["assignment" if create_tables else "creation_date_ms", "creation_date_ms"]
    assert len(warnings(caplog)) == (0 if create_tables else 1)
