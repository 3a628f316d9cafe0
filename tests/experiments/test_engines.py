"""The same join, run where the events are."""

import gc
import os
import shutil

import pytest

from aioopenfeature.experiments import Metric
from aioopenfeature.exporters import PostgresExporter
from tests.experiments.events import (
    METRICS,
    arm,
    ask,
    assert_same,
    assigned,
    did,
    export,
    messy,
    moment,
    placed,
    rolled_out,
    saw,
    write,
)
from tests.support.postgres import PASSWORD_ROLE, dsn_for

AWKWARD = 'it\'s 100% "on" \\ $1 {x} --'
EVENTS = [
    *messy(600, ("off", "on", AWKWARD)),
    did("user 3", 4, at=8e5, name=AWKWARD),
    *assigned(AWKWARD),
    *rolled_out(),
]
QUESTIONS = [
    {"metrics": [*METRICS, f"{AWKWARD}:sum"]},
    {
        "window": "3d",
        "complete_windows": True,
        "since": moment(100.5),
        "until": moment(8e5),
        "cap": 95,
        "sequential": True,
    },
    {
        "flag": "by-org",
        "metrics": [
            Metric("order", "mean", where={AWKWARD: [AWKWARD, 2]}, window=("1h", "5d")),
            Metric("order", "sum", per=Metric("order")),
        ],
        "segments": [AWKWARD],
        "where": {"a.b": True},
        "cuped": "2d",
    },
    {"flag": "ramp", "metrics": ["call:count", Metric("fail", guardrail=True)], "cap": 90},
    {
        "flag": "by-org",
        "metrics": ["order:p90", Metric("order", "p50"), Metric("order", "sum", field=AWKWARD)],
        "segments": [AWKWARD],
        "cap": 90,
    },
    {"metrics": ["buy", "buy:p75"], "detect": 0.05},
    {"flag": "creep", "metrics": ["call:count"], "window": "1d"},
]
pytestmark = [
    pytest.mark.filterwarnings("ignore:fetch_arrow_table:DeprecationWarning"),
    pytest.mark.slow,
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    reused = [did(user, 3, at=7e5 + n, id="1") for n, user in enumerate(["a", "b", None])]
    for events in (EVENTS, EVENTS[::9] + reused):
        write(folder, events, "parquet", filename="{kind}/{id}.{format}")
    return folder


@pytest.mark.parametrize("question", QUESTIONS)
def test_postgres_gives_what_duckdb_gives(postgres_dsn, tmp_path, question):
    export(PostgresExporter(postgres_dsn), EVENTS)
    result = ask(postgres_dsn, **question)
    assert_same(result, ask(write(tmp_path, EVENTS), **question))
    if "cuped" in question:
        assert set(result.segments[AWKWARD]) == {AWKWARD, "é", "7", "(not set)"}
        assert all(row.p_value for row in result.results)
    if question.get("flag") == "ramp":
        assert len(result.splits) == 5
    if question.get("flag") == "creep":
        assert "progressive rollout" in result.warnings[0]


def test_postgres_finds_shared_ids_and_concurrent_splits(postgres_dsn):
    import psycopg

    splits = [placed(f"u{n}", "off", n, {"on": 1, "off": 1 + n % 2}) for n in range(200)]
    export(PostgresExporter(postgres_dsn), [*splits, did("u1", at=300), did("u3", at=301)])
    with psycopg.connect(postgres_dsn) as connection:
        connection.execute("ALTER TABLE openfeature_events DROP CONSTRAINT openfeature_events_pkey")
        connection.execute("UPDATE openfeature_events SET event_id = '1' WHERE key = 'buy'")
    warnings = " ".join(ask(postgres_dsn).warnings)
    assert "share 1 id" in warnings
    assert "ran at the same time" in warnings


def test_postgres_rounds_times_down_to_the_millisecond(postgres_dsn):
    import psycopg

    events = []
    for n in range(1, 100):
        start = n * 1.001
        events += [saw(f"a{n}", "off", start), did(f"a{n}", at=start)]
        events += [saw(f"b{n}", "on", start), did(f"b{n}", at=start)]
    export(PostgresExporter(postgres_dsn), events)
    with psycopg.connect(postgres_dsn) as connection:
        for shift, rows in (("999", "variation = 'off'"), ("-1", "key = 'buy' AND user_key > 'b'")):
            connection.execute(
                "UPDATE openfeature_events "
                f"SET created_at = created_at + interval '{shift} microseconds' WHERE {rows}"
            )
    (result,) = ask(postgres_dsn, "buy").results
    assert (result.control_mean, result.mean) == (1, 0)


def test_rows_from_before_the_assignment_column_are_a_split_of_their_own(postgres_dsn):
    import psycopg

    export(PostgresExporter(postgres_dsn), arm("off", 3, 1) + arm("on", 2))
    with psycopg.connect(postgres_dsn) as connection:
        connection.execute("ALTER TABLE openfeature_events DROP COLUMN assignment")
    assert ask(postgres_dsn).users == {"off": 3, "on": 2}
    export(PostgresExporter(postgres_dsn), [saw(v, v, 5, reason="SPLIT") for v in ("off", "on")])
    assert [s.users for s in ask(postgres_dsn).splits] == [{"off": 3, "on": 2}, {"off": 1, "on": 1}]


def test_only_aggregates_leave_an_ibis_table(postgres_dsn, monkeypatch):
    import ibis

    export(PostgresExporter(postgres_dsn), arm("off", 3000, 300) + arm("on", 3000, 330))
    backend = ibis.connect(postgres_dsn)
    fetched = []
    fetch = type(backend).to_pyarrow

    def watch(*arguments, **options):
        fetched.append(fetch(*arguments, **options))
        return fetched[-1]

    monkeypatch.setattr(type(backend), "to_pyarrow", watch)
    try:
        table = backend.table("openfeature_events")
        result = ask(table.filter(table.user_key != "on-0"))
    finally:
        backend.disconnect()
    assert result.users == {"off": 3000, "on": 2999}
    assert [table.num_rows for table in fetched] == [3, 2]


def test_a_table_is_found_by_schema_and_name_and_an_unknown_one_lists_the_others(postgres_dsn):
    export(PostgresExporter(postgres_dsn, "public.My Events"), arm("off", 2, 1))
    assert ask(postgres_dsn, table="public.My Events").users == {"off": 2}
    with pytest.raises(ValueError, match="no table 'openfeature_events'; tables there: 'My Ev"):
        ask(postgres_dsn)


@pytest.mark.parametrize("password", ["s3cret", "s3cret%zz", "a@s3cret"])
def test_a_failed_connection_does_not_show_the_password(postgres_port, password):
    with pytest.raises((OSError, ValueError), match=r"authentication failed|not valid") as caught:
        ask(dsn_for(postgres_port, user=f"{PASSWORD_ROLE}:{password}"))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("password", ["s3cret/a", "{port}/s3cret"])
def test_a_password_with_a_slash_is_not_shown_as_a_port_or_database(postgres_port, password):
    # libpq takes the user for the host here, so the user has the name of our server.
    login = f"127.0.0.1:{password.format(port=postgres_port)}"
    with pytest.raises(ValueError, match="%2F") as caught:
        ask(dsn_for(postgres_port, user=login))
    assert "s3cret" not in str(caught.value)


def test_a_connection_string_may_start_with_any_setting(postgres_port):
    login = f"host=127.0.0.1 port={postgres_port} user={PASSWORD_ROLE} password=s3cret"
    with pytest.raises(OSError, match="authentication failed") as caught:
        ask(f"sslmode=disable {login}")
    assert "s3cret" not in str(caught.value)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    pytest.importorskip("pyspark", reason="PySpark is missing: .ci/setup/report.sh installs it")
    if not shutil.which("java"):
        pytest.skip("Java is missing: .ci/setup/report.sh installs it")
    import ibis
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("spark")),
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    java = SparkContext._gateway.proc
    try:
        yield ibis.pyspark.connect(session)
    finally:
        session.stop()
        SparkContext._gateway.shutdown()
        java.stdin.close()  # Spark's launcher ends when its input does.
        java.wait(60)


@pytest.mark.filterwarnings("ignore:The copy keyword is deprecated")  # PySpark on pandas 3
@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")  # Ibis on pandas 3
@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")  # PySpark, at each query
@pytest.mark.parametrize("question", QUESTIONS)
def test_spark_gives_what_duckdb_gives(spark, folder, question):
    tables = [spark.read_parquet(folder / kind) for kind in ("feature", "tracking")]
    result, expected = ask(tables, **question), ask(folder, **question)
    assert_same(result, expected)
    assert result.warnings == expected.warnings
    gc.collect()


@pytest.mark.parametrize("details", ["json", "string"])
def test_tables_with_the_columns_of_the_bigquery_exporter(details):
    import ibis

    backend = ibis.duckdb.connect(autoinstall_known_extensions=False)
    backend.raw_sql(f"""
        CREATE TABLE events (kind text, user_key text, creation_date bigint, key text,
            variation text, value json, "default" boolean, tracking_details {details});
        INSERT INTO events VALUES
            ('feature', 'a', 1772323200, 'f', 'off', '1', false, NULL),
            ('feature', 'b', 1772323200, 'f', 'on', '2', false, NULL),
            ('tracking', 'a', 1772323200, 'buy', NULL, NULL, NULL, '{{"value": 12.5}}'),
            ('tracking', 'b', 1772323201, 'buy', NULL, NULL, NULL, '{{"value": "many"}}')
    """)
    (row,) = ask(backend.table("events"), "buy:sum").results
    assert (row.control_mean, row.mean) == (12.5, 0)


def test_a_table_that_cannot_be_joined_says_why():
    import ibis

    with pytest.raises(ValueError, match="no column key, creationDate; it has userKey"):
        ask(ibis.table({"userKey": "string"}))
    with pytest.raises(TypeError, match="user keys must be text"):
        ask(ibis.table({"userKey": "int64", "key": "string", "creationDate": "int64"}))
    columns = {"userKey": "string", "key": "string", "creationDate": "int64", "eventId": "float64"}
    with pytest.raises(TypeError, match="event ids must be text"):
        ask(ibis.table(columns))
    with pytest.raises(TypeError, match="Ibis tables, not dict"):
        ask([saw("a", "on").to_dict()])


def test_json_that_an_engine_read_as_structs(tmp_path):
    import ibis

    write(tmp_path, assigned("size"))
    backend = ibis.duckdb.connect(autoinstall_known_extensions=False)
    tables = [backend.read_json(f"{tmp_path}/{kind}-*") for kind in ("feature", "tracking")]
    question = {"flag": "by-org", "metrics": "order:mean", "where": {"a.b": True}}
    assert_same(ask(tables, **question), ask(tmp_path, **question))
