"""Starts bqemulator, in its own venv, with two changes.

It does not download DuckDB's extensions. And a column that is added to a table's schema is also
added to the storage behind it, which the emulator leaves out.
"""

from bqemulator.api.routes import tables
from bqemulator.cli import main
from bqemulator.storage.engine import DuckDBEngine

_connections = []
_read_table = tables._rest_to_table_meta


def _download_nothing(engine):
    engine._connection.execute("SET autoinstall_known_extensions=false")
    _connections.append(engine._connection)


def _read_and_extend_table(project, dataset, body, clock, existing=None):
    table = _read_table(project, dataset, body, clock, existing)
    if existing is not None:
        name = tables.quoted_table_ref(project, dataset, table.table_id)
        for column, type_ in tables.bq_schema_to_duckdb_columns(body["schema"]["fields"]):
            _connections[-1].execute(
                f'ALTER TABLE {name} ADD COLUMN IF NOT EXISTS "{column}" {type_}'
            )
    return table


if __name__ == "__main__":
    DuckDBEngine._load_spatial = DuckDBEngine._load_format_extensions = _download_nothing
    tables._rest_to_table_meta = _read_and_extend_table
    main()
