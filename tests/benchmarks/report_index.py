"""A report and an overview on a PostgreSQL table of many flags, with and without the index.

    python -m tests.benchmarks.report_index [ROWS]

Half of the rows are exposures to 20 flags, and half are events of 20 names. This starts a server.
"""

import os
import sys
import time
from pathlib import Path

import psycopg

from aioopenfeature.experiments import overview
from aioopenfeature.exporters import PostgresExporter
from tests.experiments.events import ask, export
from tests.support.postgres import dsn_for, new_cluster

INDEX = "CREATE INDEX CONCURRENTLY ON openfeature_events (key)"
FILL = """
INSERT INTO openfeature_events
    (event_id, kind, context_kind, user_key, created_at, key, variation, value, assignment)
SELECT i, CASE WHEN is_exposure THEN 'feature' ELSE 'tracking' END, 'user', 'user-' || u,
    timestamptz '2026-03-01Z' + i * interval '1 second', name,
    CASE WHEN is_exposure THEN (ARRAY['off', 'on'])[1 + abs(hashtext(name || u) %% 2)] END,
    CASE WHEN is_exposure THEN jsonb 'true' END,
    CASE WHEN is_exposure THEN jsonb '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}}' END
FROM generate_series(1, %s) AS i, LATERAL (
    SELECT i %% 40 < 20 AS is_exposure, 'name-' || i %% 40 AS name,
        abs(hashtext(i::text) %% 100000) AS u
) AS parts
"""
WORK = {
    "report": lambda dsn: ask(dsn, "name-20", flag="name-0"),
    "overview": lambda dsn: overview(dsn, metrics="name-20"),
}


def server_time(cluster):
    """The CPU seconds of the server's sessions that have ended. Only Linux tells."""
    time.sleep(0.5)  # A session's process ends a moment after its connection.
    pid = (cluster.folder / "postmaster.pid").read_text().split()[0]
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[15:17]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def seconds(cluster, work):
    before = server_time(cluster)
    work(dsn_for(cluster.port))
    return server_time(cluster) - before


def measure(cluster, rows):
    dsn = dsn_for(cluster.port)
    export(PostgresExporter(dsn), [])
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(FILL, [rows])
        connection.execute("VACUUM ANALYZE openfeature_events")
        for name, work in [*WORK.items()] * 2:
            without = seconds(cluster, work)
            connection.execute(INDEX)
            indexed = seconds(cluster, work)
            print(f"{name}: server CPU {without:.1f} s without the index, {indexed:.1f} s with it")
            connection.execute("DROP INDEX openfeature_events_key_idx")


if __name__ == "__main__":
    with new_cluster() as cluster, cluster.serving():
        measure(cluster, int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
