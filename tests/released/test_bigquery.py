"""The BigQuery tables that release 0.2.0 made, restored in an emulator."""

import json

import pytest

from aioopenfeature.exporters import BigQueryExporter
from tests.exporters.test_bigquery import bigquery, client, dataset, wire_form  # noqa: F401
from tests.released.samples import EVENTS, SAMPLES, add_todays, assert_report_is_right, assert_same

TABLES = json.loads((SAMPLES / "bigquery.json").read_bytes())


@pytest.mark.parametrize("create_tables", [True, False])
def test_todays_rows_are_added_and_all_read_whole(client, dataset, create_tables):  # noqa: F811
    for name, table in TABLES.items():
        fields = [bigquery.SchemaField.from_api_repr(field) for field in table["schema"]]
        made = client.create_table(bigquery.Table(f"{dataset}.{name}", fields))
        assert not client.insert_rows(made, table["rows"])
    todays = add_todays(BigQueryExporter(dataset, create_tables=create_tables))
    stored = [row for name in TABLES for row in client.list_rows(f"{dataset}.{name}")]
    assert_same(map(wire_form, stored), EVENTS + todays)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:fetch_arrow_table:DeprecationWarning")
def test_the_report_reads_their_rows_and_columns(tmp_path):
    """The report is not run against the emulator, so DuckDB holds the rows as one table."""
    ibis = pytest.importorskip("ibis")
    types = {"STRING": "text", "INTEGER": "bigint", "BOOLEAN": "boolean", "JSON": "json"}
    columns = {f["name"]: types[f["type"]] for table in TABLES.values() for f in table["schema"]}
    path = tmp_path / "rows.json"
    path.write_text(json.dumps([row for table in TABLES.values() for row in table["rows"]]))
    backend = ibis.duckdb.connect(autoinstall_known_extensions=False)
    backend.raw_sql(f"CREATE TABLE events AS FROM read_json('{path}', columns={columns})")
    assert_report_is_right(backend.table("events"), runs=1)
