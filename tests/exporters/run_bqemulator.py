"""Starts bqemulator, in its own venv, without the DuckDB extensions that it would download."""

from bqemulator.cli import main
from bqemulator.storage.engine import DuckDBEngine


def _download_nothing(engine):
    engine._connection.execute("SET autoinstall_known_extensions=false")


if __name__ == "__main__":
    DuckDBEngine._load_spatial = DuckDBEngine._load_format_extensions = _download_nothing
    main()
