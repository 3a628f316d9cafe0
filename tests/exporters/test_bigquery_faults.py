"""Which of BigQuery's refusals are about the table. A stub checks the schema, as BigQuery does."""

import pytest

from aioopenfeature import ExposureEvent, TrackingEvent
from aioopenfeature.errors import PartialError, PermanentError, RetryableError
from aioopenfeature.exporters import BigQueryExporter, _bigquery
from tests.exporters.services import opened
from tests.exporters.test_released_tables import TABLES, warnings

pytestmark = pytest.mark.asyncio

ASSIGNMENT = {"name": "assignment", "type": "JSON"}
TENANT = {"name": "tenant", "type": "STRING", "mode": "REQUIRED"}


def refusal(status, reason, message):
    return status, {"error": {"message": message, "errors": [{"reason": reason}]}}


class Table:
    """The released table for exposures, answering with BigQuery's reasons and messages."""

    def __init__(self):
        self.fields = list(TABLES["feature_flag_evaluations"]["schema"])
        #: The fields as the streaming service knows them, if that lags behind.
        self.streaming_fields = None
        self.type, self.may_update, self.enabled = "TABLE", True, True
        self.judge = lambda row: None
        self.rows = []

    def answer(self, operation, body):
        if not self.enabled:
            return refusal(400, "invalid", "The project shop has not enabled BigQuery.")
        if operation.startswith("POST"):
            return self._insert(body["rows"])
        if operation.startswith("PATCH"):
            if not self.may_update:
                return refusal(403, "accessDenied", "Permission bigquery.tables.update denied")
            self.fields = body["schema"]["fields"]
        reference = {"projectId": "shop", "datasetId": "data", "tableId": "t"}
        schema = {"schema": {"fields": self.fields}} if self.fields else {}
        return 200, {"tableReference": reference, "type": self.type, **schema}

    def _insert(self, rows):
        fields = self.fields if self.streaming_fields is None else self.streaming_fields
        if self.type != "TABLE":
            return refusal(400, "invalid", f"Cannot add rows to a table of type {self.type}.")
        if not fields:
            return refusal(400, "invalid", "The destination table has no schema.")
        failures = []
        for index, row in enumerate(rows):
            if error := self._check(row["json"], fields) or self.judge(row["json"]):
                found = {"reason": "invalid", "location": error[0], "message": error[1]}
                failures.append({"index": index, "errors": [found]})
            else:
                self.rows.append(row)
        return 200, {"insertErrors": failures}

    def _check(self, row, fields):
        for name in row.keys() - {field["name"] for field in fields}:
            return name, f"no such field: {name}."
        for field in fields:
            name = field["name"]
            if field == TENANT:
                return "", f"Missing required field: Msg_0_CLOUD_QUERY_TABLE.{name}."
            if field["type"] == "INTEGER" and isinstance(row.get(name), str):
                return name, f"Cannot convert value to integer (bad value): {row[name]}"


@pytest.fixture
def table(json_stub, monkeypatch):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", json_stub.url)
    json_stub.answer = (table := Table()).answer
    return table


def exporter_for(**options):
    return BigQueryExporter("shop.data", **{"feature_table": "t", "kinds": ["feature"], **options})


def exposures(*keys):
    return [ExposureEvent(key, True, "on", "STATIC") for key in keys]


def retyped(fields, name, type_):
    return [{**field, "type": type_} if field["name"] == name else field for field in fields]


@pytest.mark.parametrize(
    ("attribute", "change", "cause"),
    [
        ("fields", lambda fields: [], "lacks kind"),
        ("fields", lambda fields: [*fields, TENANT], "requires tenant"),
        ("fields", lambda fields: retyped(fields, "key", "INTEGER"), "key must be STRING"),
        ("enabled", lambda fields: False, "has not enabled"),
        ("type", lambda fields: "VIEW", "is a VIEW"),
        ("streaming_fields", lambda fields: [], "has no schema"),
        ("streaming_fields", lambda fields: [*fields, TENANT], "did not take some rows"),
    ],
)
async def test_a_changed_table_is_an_outage(table, attribute, change, cause):
    table.fields.append(ASSIGNMENT)
    events, before = exposures("private-text", "b"), getattr(table, attribute)
    async with opened(exporter_for()) as exporter:
        setattr(table, attribute, change(table.fields))
        with pytest.raises(RetryableError, match=cause) as caught:
            await exporter.export(events)
        setattr(table, attribute, before)
        await exporter.export(events)
    assert len(table.rows) == 2
    assert "private-text" not in str(caught.value)


async def test_a_required_column_fails_the_start_unless_it_has_a_default(table):
    table.fields.append(TENANT)
    with pytest.raises(PermanentError, match="requires tenant"):
        await exporter_for().open()
    table.fields[-1] = {**TENANT, "defaultValueExpression": "'a'"}
    async with opened(exporter_for()) as exporter:
        await exporter.export(exposures("a"))
    assert len(table.rows) == 1


async def test_a_shared_table_must_not_require_one_kinds_column(table):
    table.fields = [{**field, "mode": "REQUIRED"} for field in table.fields[:6]]
    shared = exporter_for(tracking_table="t", kinds=["feature", "tracking"], create_tables=True)
    with pytest.raises(PermanentError, match="requires variation,"):
        await shared.open()
    assert table.fields[-1]["name"] == "assignment"


async def test_a_time_outside_the_partitions_costs_only_its_row(table):
    table.fields = retyped(table.fields, "creation_date", "TIMESTAMP")
    table.judge = lambda row: ("creation_date", "Value 1 is outside the allowed bounds.")
    async with opened(exporter_for()) as exporter:
        with pytest.raises(PartialError) as caught:
            await exporter.export(events := exposures("a"))
    assert caught.value.rejected == {events[0].id}


@pytest.mark.parametrize("obstacle", ["role", "lag"])
async def test_rows_go_without_the_assignment_until_it_is_taken(
    table, obstacle, monkeypatch, caplog
):
    monkeypatch.setattr(_bigquery, "_ASSIGNMENT_INTERVAL", 0.0)
    table.may_update, table.streaming_fields = obstacle != "role", table.fields
    async with opened(exporter_for(create_tables=True)) as exporter:
        await exporter.export(exposures("a", "b"))
        await exporter.export(exposures("c"))
        table.streaming_fields = [*table.streaming_fields, ASSIGNMENT]
        await exporter.export(exposures("d"))
    found = [row["json"].get("assignment") for row in table.rows]
    assert found == [None, None, None, '{"reason":"STATIC"}']
    assert len(warnings(caplog)) == 1


async def test_any_id_gives_a_stable_insert_id_that_bigquery_takes(table):
    table.fields = TABLES["tracking_events"]["schema"]
    ids = ["order-1", "é" * 200, "x" * 199 + "a", "x" * 199 + "b"]
    for _ in range(2):
        async with opened(exporter_for(kinds=["tracking"])) as exporter:
            await exporter.export([TrackingEvent("e", id=id) for id in ids])
    insert_ids = [row["insertId"] for row in table.rows]
    assert [row["json"]["event_id"] for row in table.rows] == ids * 2
    assert insert_ids[:4] == insert_ids[4:]
    assert len(set(insert_ids)) == 4
    assert all(len(id.encode()) <= 128 for id in insert_ids)
