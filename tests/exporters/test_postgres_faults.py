"""Which of a real server's refusals are outages and which a row's fault, also through a pooler."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest

import aioopenfeature
from aioopenfeature import Delivery, ExposureEvent, TrackingEvent
from aioopenfeature.errors import BatchRejectedError, PermanentError, RetryableError
from aioopenfeature.exporters import PostgresExporter
from tests.exporters.services import deliver, opened
from tests.exporters.test_postgres import keys, psycopg, query
from tests.exporters.test_released_tables import SAMPLES
from tests.support.postgres import dsn_for, new_cluster, pgbouncer

ALTER = "ALTER TABLE openfeature_events"


@pytest.fixture(params=["direct", "session", "transaction"])
def route(request, postgres_dsn):
    """The URL by which the exporter reaches the database."""
    if request.param == "direct":
        yield postgres_dsn
    else:
        with pgbouncer(postgres_dsn, request.param) as dsn:
            yield dsn


@pytest.mark.slow
@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("change", "mend", "cause"),
    [
        (f"{ALTER} ADD tenant text NOT NULL", f"{ALTER} ALTER tenant SET DEFAULT 'a'", "tenant"),
        (
            f"{ALTER} ADD n smallserial; SELECT setval('openfeature_events_n_seq', 32767)",
            f"{ALTER} DROP n",
            "2200H",
        ),
        (f"{ALTER} RENAME key TO name", f"{ALTER} RENAME name TO key", "42703"),
        (
            f"{ALTER} RENAME TO old; CREATE TABLE openfeature_events (LIKE old INCLUDING ALL)"
            " PARTITION BY RANGE (event_id)",
            "CREATE TABLE rest PARTITION OF openfeature_events DEFAULT",
            "no partition",
        ),
    ],
    ids=["required column", "spent sequence", "renamed column", "missing partition"],
)
async def test_a_changed_table_is_an_outage(postgres_dsn, route, change, mend, cause):
    events = [TrackingEvent("private-text"), TrackingEvent("z")]
    async with opened(PostgresExporter(route)) as exporter:
        query(postgres_dsn, change)
        with pytest.raises(RetryableError, match=cause) as caught:
            await exporter.export(events)
        query(postgres_dsn, mend)
        await exporter.export(events)
    assert keys(postgres_dsn) == ["private-text", "z"]
    assert "private-text" not in str(caught.value)


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "change",
    [
        f"{ALTER} ALTER variation SET NOT NULL",
        f"{ALTER} ALTER key TYPE varchar(10)",
        "CREATE INDEX ON openfeature_events (key)",  # SQLSTATE 54000, as for the wraparound.
    ],
)
async def test_a_refusal_that_other_rows_pass_is_the_rows_fault(postgres_dsn, change):
    async with opened(PostgresExporter(postgres_dsn)) as exporter:
        query(postgres_dsn, change)
        with pytest.raises(BatchRejectedError):
            await exporter.export([TrackingEvent(random.Random(0).randbytes(4_000).hex())])
        await exporter.export([ExposureEvent("flag", True)])
    assert keys(postgres_dsn) == ["flag"]


@pytest.mark.asyncio
async def test_a_required_column_fails_the_start_unless_something_fills_it(postgres_dsn):
    await deliver(PostgresExporter(postgres_dsn), [])
    query(postgres_dsn, f"{ALTER} ADD tenant text NOT NULL, ADD n int GENERATED ALWAYS AS IDENTITY")
    with pytest.raises(PermanentError, match="needs a value in tenant, which"):
        await deliver(PostgresExporter(postgres_dsn), [])
    query(
        postgres_dsn,
        "CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql"
        " AS $$BEGIN NEW.tenant = 'a'; RETURN NEW; END$$;"
        " CREATE TRIGGER fill BEFORE INSERT ON openfeature_events"
        " FOR EACH ROW EXECUTE FUNCTION fill()",
    )
    await deliver(PostgresExporter(postgres_dsn), ["a"])
    assert keys(postgres_dsn) == ["a"]


@pytest.mark.slow
@pytest.mark.asyncio
async def test_the_stop_before_a_wraparound_is_an_outage():
    with new_cluster() as cluster:
        dsn, logical = dsn_for(cluster.port), ("-c", "wal_level=logical")
        with cluster.serving(*logical, stop=signal.SIGINT):
            await deliver(PostgresExporter(dsn), [])
            query(dsn, "ALTER DATABASE template0 ALLOW_CONNECTIONS true")
            # A forgotten replication slot keeps vacuum from freeing any transaction id.
            query(dsn, "SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')")
        # The server stops three million ids short of 2**31. This leaves it about a thousand.
        next_id = 2**31 - 3_000_000
        cluster.run("pg_resetwal", "-x", str(next_id))
        status = cluster.folder / "pg_xact" / f"{next_id // 2**20:04X}"
        status.write_bytes(bytes(2**18))
        status.chmod(0o666)
        with cluster.serving(*logical):
            async with opened(PostgresExporter(dsn)) as exporter:
                stopped = psycopg.errors.ProgramLimitExceeded
                with psycopg.connect(dsn, autocommit=True) as other, suppress(stopped):
                    for _ in range(5_000):
                        other.execute("SELECT pg_current_xact_id()")
                with pytest.raises(RetryableError, match=r"54000.*wraparound"):
                    await exporter.export([TrackingEvent("a")])
                query(dsn, "SELECT pg_drop_replication_slot('forgotten')")
                for database in ("postgres", "template0", "template1"):
                    query(dsn_for(cluster.port, database), "VACUUM")
                await exporter.export([TrackingEvent("a")])
            assert keys(dsn) == ["a"]


def test_workers_that_send_the_same_ids_in_other_orders_do_not_deadlock(postgres_dsn):
    events = [TrackingEvent("e", id=f"order-{number}") for number in range(20)]
    anyio.run(deliver, PostgresExporter(postgres_dsn), [])
    query(
        postgres_dsn,
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql"
        " AS $$BEGIN PERFORM pg_sleep(0.01); RETURN NEW; END$$;"
        " CREATE TRIGGER slow BEFORE INSERT ON openfeature_events"
        " FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    together = threading.Barrier(2)

    async def work(batch):
        async with opened(PostgresExporter(postgres_dsn)) as exporter:
            together.wait(30)
            await exporter.export(batch)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(anyio.run, [work] * 2, [events, events[::-1]]))
    assert len(keys(postgres_dsn)) == 20


@pytest.mark.asyncio
async def test_many_batches_and_an_upgrade_pass_through_a_pooler(postgres_dsn, route):
    query(postgres_dsn, (SAMPLES / "postgres.sql").read_text(encoding="utf-8"))
    exporter = PostgresExporter(route, delivery=Delivery(batch_size=20, max_concurrency=4))
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        for number in range(600):
            await api.get_client().get_boolean_value("f", False, {"targetingKey": str(number)})
        assert await api.flush(60)
    assert api.stats()[exporter.name].last_error is None
    [row] = query(postgres_dsn, "SELECT count(*) AS n, count(assignment) FROM openfeature_events")
    assert row == {"n": 607, "count": 600}


@pytest.mark.asyncio
async def test_pgbouncers_statement_mode_fails_the_start(postgres_dsn):
    with (
        pgbouncer(postgres_dsn, "statement") as dsn,
        pytest.raises(PermanentError, match="pool_mode to transaction or session"),
    ):
        await deliver(PostgresExporter(dsn), ["a"])


@pytest.mark.asyncio
async def test_a_change_to_statement_mode_is_an_outage(postgres_dsn):
    with pgbouncer(postgres_dsn, "transaction") as dsn:
        console = f"{dsn.rpartition('/')[0]}/pgbouncer"
        async with opened(PostgresExporter(dsn)) as exporter:
            query(console, "SET pool_mode = 'statement'")
            with pytest.raises(RetryableError, match="pool_mode to transaction or session"):
                await exporter.export([TrackingEvent("a")])
            query(console, "SET pool_mode = 'transaction'")
            await exporter.export([TrackingEvent("a")])
    assert keys(postgres_dsn) == ["a"]


@pytest.mark.asyncio
async def test_a_login_that_pgbouncer_refuses_fails_the_start(postgres_dsn):
    with pgbouncer(postgres_dsn, "transaction") as dsn:
        with pytest.raises(PermanentError, match="no such database"):
            await deliver(PostgresExporter(f"{dsn}x"), [])
        with pytest.raises(PermanentError, match=r"authentication failed|no such user"):
            await deliver(PostgresExporter(dsn.replace("postgres@", "nobody@")), [])


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("published", "is_altered"),
    [
        ("ALL TABLES", False),
        ("TABLE openfeature_events", False),
        ("TABLE openfeature_events WITH (publish_via_partition_root)", False),
        ("TABLE one_part", False),
        ("TABLE orders", True),
    ],
)
@pytest.mark.parametrize("is_partitioned", [False, True])
async def test_a_published_table_is_never_altered(
    postgres_dsn, caplog, published, is_altered, is_partitioned
):
    """A subscriber that lacks the new column would halt, for the application's tables too."""
    await deliver(PostgresExporter(postgres_dsn, "one_part"), [])
    query(
        postgres_dsn,
        "ALTER TABLE one_part DROP COLUMN assignment; CREATE TABLE orders (id int);"
        " CREATE TABLE openfeature_events (LIKE one_part INCLUDING ALL)"
        + (" PARTITION BY RANGE (event_id);" if is_partitioned else ";"),
    )
    if is_partitioned:
        query(postgres_dsn, "ALTER TABLE openfeature_events ATTACH PARTITION one_part DEFAULT")
    elif published == "TABLE one_part":
        query(postgres_dsn, "ALTER TABLE one_part INHERIT openfeature_events")
    query(postgres_dsn, f"CREATE PUBLICATION shop FOR {published}")
    await deliver(PostgresExporter(postgres_dsn), ["a"])
    [row] = query(postgres_dsn, "SELECT * FROM openfeature_events")
    assert (row["key"], "assignment" in row) == ("a", is_altered)
    assert ("on each subscriber first" in caplog.text) is not is_altered
