"""The same numbers from ClickHouse, and from the tables that BigQueryExporter writes."""

import sqlite3
import uuid
from contextlib import closing

import pytest

from aioopenfeature.experiments import Metric
from aioopenfeature.exporters import BigQueryExporter
from tests.experiments.events import (
    ask,
    assert_same,
    assigned,
    did,
    export,
    messy,
    rolled_out,
    saw,
    write,
)
from tests.experiments.test_engines import AWKWARD, QUESTIONS, folder  # noqa: F401
from tests.exporters.services import bigquery_port  # noqa: F401
from tests.support.servers import HOST

SETUP = ".ci/setup/report.sh installs it"
#: The emulator turns the name of a JSON member into a path, so a quote in one breaks it.
PLAIN = "a size"
EVENTS = [*messy(200, ("off", "on", AWKWARD)), *assigned(PLAIN), *rolled_out()]
BY_ORG = {
    "flag": "by-org",
    "metrics": [
        Metric("order", "sum", field=PLAIN),
        "order:p90",
    ],
    "segments": [PLAIN],
    "cap": 95,
}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clickhouse():
    """Gives the Parquet files in a folder's `feature` and `tracking` as tables in ClickHouse."""
    pytest.importorskip("chdb", reason=f"chdb is missing: {SETUP}")
    import clickhouse_connect
    import ibis

    def load(root):
        tables = []
        for kind in ("feature", "tracking"):
            name, files = f"t{uuid.uuid4().hex}", f"file('{root}/{kind}/*', Parquet)"
            client.command(f"CREATE TABLE {name} ENGINE = Memory AS SELECT * FROM {files}")
            tables.append(backend.table(name))
        return tables

    with closing(clickhouse_connect.get_client(interface="chdb")) as client:
        backend = ibis.clickhouse.from_connection(client)
        yield load


@pytest.mark.parametrize("question", QUESTIONS)
def test_clickhouse_gives_what_duckdb_gives(clickhouse, folder, question):  # noqa: F811
    result, expected = ask(clickhouse(folder), **question), ask(folder, **question)
    assert_same(result, expected)
    assert result.warnings == expected.warnings


@pytest.fixture(scope="module")
def bigquery(bigquery_port):  # noqa: F811
    """The two tables into which BigQueryExporter has written `EVENTS`, on the emulator."""
    pytest.importorskip("pandas_gbq", reason=f"Ibis's BigQuery backend is missing: {SETUP}")
    import grpc
    import ibis
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.bigquery import Client
    from google.cloud.bigquery.table import RowIterator
    from google.cloud.bigquery_storage_v1 import BigQueryReadClient
    from google.cloud.bigquery_storage_v1.services.big_query_read.transports import (
        BigQueryReadGrpcTransport,
    )

    endpoint = {"api_endpoint": f"http://{HOST}:{bigquery_port}"}
    with (
        closing(Client("shop", AnonymousCredentials(), client_options=endpoint)) as client,
        grpc.insecure_channel(f"{HOST}:{bigquery_port}") as channel,
        pytest.MonkeyPatch.context() as patch,
    ):
        dataset = client.create_dataset(f"d{uuid.uuid4().hex}").dataset_id
        export(BigQueryExporter(f"shop.{dataset}", create_tables=True, client=client), EVENTS)
        # Results come by REST. Given no client of the Storage API, Ibis would make one for Google.
        patch.setattr(RowIterator, "_should_use_bqstorage", lambda *arguments: False)
        storage = BigQueryReadClient(transport=BigQueryReadGrpcTransport(channel=channel))
        backend = ibis.bigquery.from_connection(client, storage_client=storage, dataset_id=dataset)
        yield [backend.table(name) for name in ("feature_flag_evaluations", "tracking_events")]


@pytest.mark.parametrize("question", [BY_ORG, {"flag": "ramp", "metrics": "call:count"}])
def test_bigquery_gives_what_duckdb_gives(bigquery, tmp_path, question):
    result, expected = ask(bigquery, **question), ask(write(tmp_path, EVENTS), **question)
    assert_same(result, expected)
    assert result.warnings == expected.warnings


def test_clickhouse_caps_at_the_exact_percentile_of_many_large_totals(clickhouse, tmp_path):
    """Its usual quantile takes a sample of 8,192, and its usual variance loses such values."""
    events = [saw(f"u{n}", ["off", "on"][n % 2]) for n in range(12_000)]
    events += [did(f"u{n}", 1e9 + n * n % 1013 / 7) for n in range(12_000)]
    write(tmp_path, events, "parquet", filename="{kind}/{id}.{format}")
    question = {"metrics": "buy:sum", "cap": 70}
    (ours,), (theirs,) = (ask(s, **question).results for s in (clickhouse(tmp_path), tmp_path))
    assert ours.mean == pytest.approx(theirs.mean, abs=1e-3)
    assert ours.p_value == pytest.approx(theirs.p_value, rel=1e-3)


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")  # Ibis on pandas 3
def test_an_engine_that_lacks_an_operation_is_named():
    import ibis

    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("""
            CREATE TABLE events (user_key text, key text, variation text, creation_date integer);
            INSERT INTO events VALUES ('a', 'f', 'off', 1), ('a', 'buy', NULL, 2);
        """)
        with pytest.raises(ValueError, match=r"engine 'sqlite' lacks an operation .*Hash.* DuckDB"):
            ask(ibis.sqlite.from_connection(database).table("events"))
