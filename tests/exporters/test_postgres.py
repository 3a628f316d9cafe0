import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import anyio
import pytest

import aioopenfeature
from aioopenfeature import Delivery, EvaluationContext, TrackingEvent, TrackingEventDetails
from aioopenfeature.errors import PartialError, PermanentError
from aioopenfeature.exporters import PostgresExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import opened
from tests.support.postgres import PASSWORD_ROLE, dsn_for
from tests.support.servers import Proxy

psycopg = pytest.importorskip("psycopg")


def query(dsn, statement):
    with psycopg.connect(dsn, autocommit=True, row_factory=psycopg.rows.dict_row) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def wire_form(row):
    since_epoch = row["created_at"] - datetime(1970, 1, 1, tzinfo=UTC)
    milliseconds, rest = divmod(since_epoch, timedelta(milliseconds=1))
    assert not rest
    wire = {
        "kind": row["kind"],
        "contextKind": row["context_kind"],
        "userKey": row["user_key"],
        "creationDate": milliseconds // 1000,
        "key": row["key"],
        "eventId": row["event_id"],
        "creationDateMs": milliseconds,
    }
    if row["kind"] == "feature":
        same = {name: row[name] for name in ("variation", "value", "version", "source")}
        assignment = {} if row.get("assignment") is None else {"assignment": row["assignment"]}
        return wire | same | {"default": row["is_default"]} | assignment
    assert row["tracking_value"] == row["tracking_details"].get("value")
    return wire | {
        "evaluationContext": row["evaluation_context"],
        "trackingEventDetails": row["tracking_details"],
    }


def keys(dsn, table="openfeature_events"):
    return [row["key"] for row in query(dsn, f"SELECT key FROM {table} ORDER BY key")]


async def deliver(exporter, *names):
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        for name in names:
            await api.get_client().track(name, {"targetingKey": "u"})
    return api.stats()[exporter.name]


@pytest.fixture
def proxy(postgres_port):
    with Proxy(postgres_port) as proxy:
        yield proxy


@pytest.fixture
def proxied_dsn(postgres_dsn, proxy):
    return postgres_dsn.replace(f":{proxy.target_port}/", f":{proxy.port}/")


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, postgres_dsn, proxied_dsn, proxy):
        return Harness(
            PostgresExporter(proxied_dsn),
            lambda: map(wire_form, query(postgres_dsn, "SELECT * FROM openfeature_events")),
            outage=proxy.outage,
            stall=proxy.stall,
            holds_nul=False,
            idempotent=True,
            many=6_000,
        )


@pytest.mark.asyncio
async def test_an_event_that_is_sent_again_is_stored_once(postgres_dsn):
    a, b, c = (TrackingEvent(name) for name in "abc")
    exporter = PostgresExporter(postgres_dsn)
    await exporter.open()
    await exporter.export([a, b, a])
    await exporter.export([b, c])
    await exporter.close()
    assert keys(postgres_dsn) == ["a", "b", "c"]


@pytest.mark.asyncio
async def test_events_with_one_id_are_one_row_beside_events_that_fail(postgres_dsn):
    await deliver(PostgresExporter(postgres_dsn))
    query(postgres_dsn, "ALTER TABLE openfeature_events ADD CHECK (key <> 'refused')")
    exporter = PostgresExporter(postgres_dsn, delivery=Delivery(flush_interval=60))
    events = [("first", 1), ("refused", 2), ("second", 1), ("first", 3), ("second", 3)]
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        for name, order in events:
            await api.get_client().track(name, {"targetingKey": "u"}, event_id=order)
    stats = api.stats()[exporter.name]
    assert (keys(postgres_dsn), stats.delivered, stats.failed) == (["first", "first"], 4, 1)


@pytest.mark.asyncio
async def test_an_oversized_event_does_not_fail_another_with_its_id(postgres_dsn):
    large = "x" * 300_000
    events = [TrackingEvent(name, id=id) for name, id in [(large, "1"), ("a", "1"), (large, "2")]]
    async with opened(PostgresExporter(postgres_dsn)) as exporter:
        with pytest.raises(PartialError, match="too large") as caught:
            await exporter.export(events)
    assert (keys(postgres_dsn), caught.value.rejected, caught.value.retry) == (["a"], {"2"}, set())


@pytest.mark.asyncio
async def test_only_a_number_that_fits_is_a_tracking_value(postgres_dsn):
    values = [0, 99.77, 5e-324, 1.7976931348623157e308, 10**400, "12", [1], True, None]
    events = [
        TrackingEvent(str(index), TrackingEventDetails(None, {"value": value}))
        for index, value in enumerate(values)
    ]
    exporter = PostgresExporter(postgres_dsn)
    await exporter.open()
    await exporter.export(events)
    await exporter.close()
    rows = query(postgres_dsn, "SELECT * FROM openfeature_events ORDER BY key")
    assert [row["tracking_value"] for row in rows] == [*values[:4], *[None] * 5]
    assert [row["tracking_details"]["value"] for row in rows[4:]] == values[4:]


@pytest.mark.asyncio
async def test_a_table_name_stays_a_name(postgres_dsn):
    query(postgres_dsn, 'CREATE SCHEMA "My Data"')
    await deliver(PostgresExporter(postgres_dsn, table='My Data.a"; --%s{}'), "x")
    assert keys(postgres_dsn, '"My Data"."a""; --%s{}"') == ["x"]


@pytest.mark.asyncio
async def test_a_row_that_breaks_a_constraint_costs_only_itself(postgres_dsn, caplog):
    await deliver(PostgresExporter(postgres_dsn))
    query(postgres_dsn, "ALTER TABLE openfeature_events ADD CHECK (key <> 'private-text')")
    stats = await deliver(PostgresExporter(postgres_dsn), "a", "b", "private-text", "c")
    assert (stats.delivered, stats.failed) == (3, 1)
    assert keys(postgres_dsn) == ["a", "b", "c"]
    assert "CheckViolation" in stats.last_error
    assert "private-text" not in stats.last_error + caplog.text


def test_workers_that_start_together_share_one_new_table(postgres_dsn):
    together = threading.Barrier(6)

    def work(name):
        def connect():
            connection = psycopg.connect(postgres_dsn)
            together.wait(30)
            return connection

        return anyio.run(deliver, PostgresExporter(connect=connect), name).last_error

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, "abcdef")) == [None] * 6
    assert keys(postgres_dsn) == list("abcdef")


@pytest.mark.asyncio
async def test_the_documented_rights_are_enough(postgres_dsn):
    await deliver(PostgresExporter(postgres_dsn))
    query(postgres_dsn, "CREATE ROLE writer LOGIN")
    query(postgres_dsn, "GRANT INSERT, SELECT (event_id) ON openfeature_events TO writer")
    await deliver(PostgresExporter(postgres_dsn.replace("postgres@", "writer@")), "a")
    assert keys(postgres_dsn) == ["a"]


@pytest.mark.asyncio
async def test_a_call_that_times_out_gives_up_its_connection(postgres_dsn, proxied_dsn, proxy):
    exporter = PostgresExporter(proxied_dsn)
    await exporter.open()
    others = (
        "SELECT 1 FROM pg_stat_activity"
        " WHERE datname = current_database() AND application_name = 'aioopenfeature'"
    )
    with proxy.stall(), anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(exporter.export, [TrackingEvent("a")])
            while not query(postgres_dsn, f"{others} AND state = 'idle in transaction'"):  # noqa: ASYNC110
                await anyio.sleep(0.01)
            tasks.cancel_scope.cancel()
        while query(postgres_dsn, others):  # noqa: ASYNC110
            await anyio.sleep(0.01)
    await exporter.export([TrackingEvent("b")])
    await exporter.close()
    assert keys(postgres_dsn) == ["b"]


@pytest.mark.asyncio
async def test_events_wait_for_a_table_that_is_away(postgres_dsn):
    exporter = PostgresExporter(postgres_dsn, delivery=Delivery(flush_interval=0))
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        query(postgres_dsn, "ALTER TABLE openfeature_events RENAME TO away")
        await api.get_client().track("a", EvaluationContext("u"))
        while not api.stats()[exporter.name].last_error:
            await api.flush(0.05)
        query(postgres_dsn, "ALTER TABLE away RENAME TO openfeature_events")
        assert await api.flush(60)
    assert keys(postgres_dsn) == ["a"]


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("statement", "options", "cause"),
    [
        ("SELECT", {"create_table": False}, '"openfeature_events" does not exist'),
        ("SELECT", {"table": "nowhere.events"}, '"nowhere" does not exist'),
        ("CREATE TABLE openfeature_events (event_id text)", {}, 'column "kind"'),
    ],
)
async def test_an_unfit_table_fails_the_start(postgres_dsn, statement, options, cause):
    query(postgres_dsn, statement)
    with pytest.raises(PermanentError, match=cause):
        await deliver(PostgresExporter(postgres_dsn, **options))


@pytest.mark.asyncio
async def test_a_refused_login_fails_the_start(postgres_port):
    with pytest.raises(PermanentError, match='database "nowhere" does not exist'):
        await deliver(PostgresExporter(dsn_for(postgres_port, "nowhere")))
    with pytest.raises(PermanentError, match="password authentication failed") as caught:
        await deliver(PostgresExporter(dsn_for(postgres_port, user=f"{PASSWORD_ROLE}:hunter2")))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dsn": "postgresql+asyncpg://u:hunter2@127.0.0.1/db"}, "dsn must be a URL"),
        ({"dsn": "postgresql://u:hunter2%zz@127.0.0.1/db"}, "percent-encoded"),
        ({"dsn": "postgresql://u:p@hunter2@127.0.0.1/db"}, "%40"),
        ({"dsn": "postgresql://u:hunter2/x@127.0.0.1/db"}, "%2F"),
        ({"dsn": "postgresql://u:12/hunter2@127.0.0.1/db"}, "%2F"),
        ({"dsn": ""}, "dsn must not be empty"),
        ({"table": "a.b.c"}, "table must be"),
        ({"table": "x" * 64}, "63 bytes"),
        ({"create_table": "false"}, "create_table must be True or False"),
        ({"connect": "text"}, "connect must be a function"),
        ({"dsn": "dbname=a", "connect": print}, "cannot be combined"),
    ],
)
def test_bad_settings_name_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause) as caught:
        PostgresExporter(**options)
    assert "hunter2" not in str(caught.value)


def test_the_name_follows_the_table_and_not_the_login():
    def name(login, table):
        return PostgresExporter(f"postgresql://{login}@127.0.0.1/db", table).name

    assert name("a:1", "t") == name("b:2", "t") != name("a:1", "u")
