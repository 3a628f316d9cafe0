"""How the samples in `0.2.0/` were made. They stand for what users have stored: never edit them.

With commit 8dcb70c first on the path, this sends one run of a small experiment to every store:

    python write_0_2.py FOLDER POSTGRES_URL BIGQUERY_DATASET

The tests call `run_experiment` too, to put today's events beside those.
"""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import anyio

from aioopenfeature import (
    Delivery,
    EvaluationContext,
    Exporter,
    FlagResolutionDetails,
    OpenFeature,
    Provider,
    Split,
    TrackingEventDetails,
)
from aioopenfeature.errors import FlagNotFoundError, PermanentError
from aioopenfeature.exporters import BigQueryExporter, FileExporter, PostgresExporter

#: Each folder's options.
LAYOUTS = {
    "jsonl": {"format": "jsonl"},
    "jsonl-gzip": {"format": "jsonl", "compression": "gzip"},
    "csv": {"format": "csv"},
    "csv-gzip": {"format": "csv", "compression": "gzip"},
    "csv-no-header": {"format": "csv", "header": False},
    "csv-gzip-no-header": {"format": "csv", "compression": "gzip", "header": False},
    "parquet": {"format": "parquet"},
}
ARMS = {"off": ["007", "=1+1", 'a;b "c"\nd', "é😀"], "on": ["'quoted", "ann", "bob", "cy"]}
BUYERS = ["007", "'quoted", "ann", "bob"]
WEIGHTS = {"off": 50, "on": 50}
SINCE = datetime(2024, 1, 2, tzinfo=UTC)


class Flags(Provider):
    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        arm = evaluation_context.attributes["arm"]
        if flag_key == "checkout":
            value, split = arm == "on", Split(WEIGHTS)
        elif flag_key == "by-team":
            value, split = {"columns": [3, None]}, Split({"off": 1, "on": 3}, unit="9f2c01aa")
        else:
            raise FlagNotFoundError(flag_key)
        return FlagResolutionDetails(value, None, None, "SPLIT", arm, {"version": 3}, split=split)


class Stalls(Exporter):
    async def export(self, events):
        await anyio.sleep_forever()


class Refuses(Exporter):
    async def export(self, events):
        raise PermanentError("wrong account")


def file_exporter(folder):
    return FileExporter(folder, filename="{kind}.{format}", **LAYOUTS[folder.name])


async def run_experiment(exporters, suffix=""):
    """Show `off` to four users, of whom one buys, and `on` to four, of whom three do."""
    async with OpenFeature(
        Flags(), exporters=exporters, exposure_attributes=["plan"], shutdown_timeout=60
    ) as api:
        await act(api.get_client("shop"), suffix)


async def act(client, suffix=""):
    users = {
        name: EvaluationContext(name + suffix, {"arm": arm, "plan": "pro", "since": SINCE})
        for arm, names in ARMS.items()
        for name in names
    }
    for user in users.values():
        await client.get_boolean_value("checkout", False, user)
    await client.get_object_value("by-team", {}, users["ann"])
    await client.get_object_value("missing", {"a": 1}, users["ann"])
    await anyio.sleep(0.01)  # Times are stored in milliseconds, and a purchase must come later.
    details = TrackingEventDetails(2.5, {"n": [1, "x"]})
    for name in BUYERS:
        await client.track("purchase", users[name], details, event_id=f"order-{name}{suffix}")
    await client.alias(f"cookie-7{suffix}", users["cy"])


async def write_all(folder, url, dataset):
    spool = Delivery(spool=folder / "spool")
    exporters = [file_exporter(folder / "files" / layout) for layout in LAYOUTS]
    exporters += [PostgresExporter(url), BigQueryExporter(dataset, create_tables=True)]
    exporters += [Stalls(name="waiting", delivery=spool), Refuses(name="refused", delivery=spool)]
    async with OpenFeature(Flags(), exporters=exporters, exposure_attributes=["plan"]) as api:
        await act(api.get_client("shop"))


def dump_tables(folder, url, dataset):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], encoding="utf-8")
    not_data = ("--", "SET ", "SELECT ", "\\")
    lines = [line for line in dump.splitlines() if line and not line.startswith(not_data)]
    (folder / "postgres.sql").write_text("\n".join(lines) + "\n", encoding="utf-8")

    client = bigquery.Client(dataset.partition(".")[0], AnonymousCredentials())
    tables = {}
    for name in ("feature_flag_evaluations", "tracking_events"):
        table = client.get_table(f"{dataset}.{name}")
        schema = [field.to_api_repr() for field in table.schema]
        tables[name] = {"schema": schema, "rows": [dict(row) for row in client.list_rows(table)]}
    text = json.dumps(tables, ensure_ascii=False, indent=1)
    (folder / "bigquery.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    arguments = Path(sys.argv[1]), *sys.argv[2:]
    anyio.run(write_all, *arguments)
    dump_tables(*arguments)
