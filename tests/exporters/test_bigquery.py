import uuid
from contextlib import closing

import pytest

import aioopenfeature
from aioopenfeature.errors import PermanentError
from aioopenfeature.exporters import BigQueryExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver
from tests.support.servers import HOST, Proxy

bigquery = pytest.importorskip("google.cloud.bigquery")

FIRST = "kind:STRING context_kind:STRING user_key:STRING creation_date:INTEGER key:STRING"
FEATURE = "variation:STRING value:JSON default:BOOLEAN version:STRING source:STRING metadata:JSON"
TRACKING = "tracking_details:JSON evaluation_context:JSON"
LAST = "event_id:STRING creation_date_ms:INTEGER"
TABLES = ("feature_flag_evaluations", "tracking_events")


def schema(*parts):
    return [bigquery.SchemaField(*column.split(":")) for column in " ".join(parts).split()]


def wire_form(row):
    def field(column):
        first, *rest = column.replace("tracking_", "tracking_event_").split("_")
        return first + "".join(word.title() for word in rest)

    return {field(column): value for column, value in row.items() if value is not None}


@pytest.fixture
def client(bigquery_port, monkeypatch):
    from google.auth.credentials import AnonymousCredentials

    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://{HOST}:{bigquery_port}")
    with closing(bigquery.Client("shop", AnonymousCredentials())) as client:
        yield client


@pytest.fixture
def dataset(client):
    return f"shop.{client.create_dataset(f'd{uuid.uuid4().hex}').dataset_id}"


def columns(client, table):
    return " ".join(f"{field.name}:{field.field_type}" for field in client.get_table(table).schema)


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, client, dataset, bigquery_port, monkeypatch):
        with Proxy(bigquery_port) as proxy:
            monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://{proxy.address}")
            yield Harness(
                BigQueryExporter(dataset, create_tables=True),
                lambda: [wire_form(r) for t in TABLES for r in client.list_rows(f"{dataset}.{t}")],
                outage=proxy.outage,
                stall=proxy.stall,
                many=600,
            )


@pytest.mark.asyncio
async def test_the_tables_have_go_feature_flags_columns_and_then_ours(client, dataset):
    await deliver(BigQueryExporter(dataset, create_tables=True), [])
    assert columns(client, f"{dataset}.{TABLES[0]}") == f"{FIRST} {FEATURE} {LAST} assignment:JSON"
    assert columns(client, f"{dataset}.{TABLES[1]}") == f"{FIRST} {TRACKING} {LAST}"


@pytest.mark.asyncio
async def test_both_kinds_can_share_a_table_through_a_given_client(client, dataset, monkeypatch):
    closed = []
    monkeypatch.setattr(client, "close", lambda: closed.append(True))
    tables = {"feature_table": "both", "tracking_table": "both", "create_tables": True}
    exporter = BigQueryExporter(dataset.removeprefix("shop."), client=client, **tables)
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        await api.get_client().get_boolean_value("flag", False, {"targetingKey": "u"})
        await api.get_client().track("purchase", {"targetingKey": "u"})
    assert sorted(row["key"] for row in client.list_rows(f"{dataset}.both")) == ["flag", "purchase"]
    assert not closed
    monkeypatch.undo()


@pytest.mark.asyncio
async def test_a_missing_table_or_column_fails_the_start_unless_it_may_be_made(client, dataset):
    table, only = f"{dataset}.tracking_events", {"kinds": ["tracking"]}
    with pytest.raises(PermanentError, match=r"no table .*tracking_events.*create_tables=True"):
        await deliver(BigQueryExporter(dataset, **only), [])
    client.create_table(bigquery.Table(table, schema(FIRST, TRACKING)))
    with pytest.raises(PermanentError, match="lacks event_id, creation_date_ms"):
        await deliver(BigQueryExporter(dataset, **only), [])
    await deliver(BigQueryExporter(dataset, create_tables=True, **only), [])
    assert columns(client, table) == f"{FIRST} {TRACKING} {LAST}"


@pytest.fixture
def stubbed(json_stub, monkeypatch):
    """Takes `judge(request number, names)`, which gives an HTTP error or the errors of rows."""
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", json_stub.url)
    json_stub.calls = []

    def make(judge):
        def answer(operation, body):
            if operation.startswith("GET"):
                table = bigquery.Table("shop.data.tracking_events", schema(FIRST, TRACKING, LAST))
                return 200, table.to_api_repr()
            assert body["skipInvalidRows"]
            assert all(row["insertId"] == row["json"]["event_id"] for row in body["rows"])
            names = [row["json"]["key"] for row in body["rows"]]
            json_stub.calls.append(names)
            verdict = judge(len(json_stub.calls), names) or {}
            if isinstance(verdict, tuple):
                return verdict[0], {"error": {"errors": [{"reason": verdict[1]}]}}
            errors = [{"index": names.index(n), "errors": [e]} for n, e in verdict.items()]
            return 200, {"insertErrors": errors}

        json_stub.answer = answer
        return BigQueryExporter("data", "shop", kinds=["tracking"])

    return make


@pytest.mark.anyio
async def test_invalid_rows_fail_and_other_row_errors_are_retried(stubbed, json_stub, caplog):
    errors = {
        "b": {"reason": "invalid", "location": "key", "message": "private-text is bad"},
        "c": {"reason": "stopped"},
        "d": {"reason": "backendError"},
        "e": {"reason": "invalid", "location": "event_id", "message": "no such field: event_id."},
    }
    stats = await deliver(stubbed(lambda call, _: call == 1 and errors), "abcdef")
    assert json_stub.calls == [list("abcdef"), list("cde")]
    assert (stats.delivered, stats.failed) == (5, 1)
    assert "invalid in key" in stats.last_error
    assert "private-text" not in stats.last_error + caplog.text


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "error", [(503, "backendError"), (403, "rateLimitExceeded"), (404, "notFound")]
)
async def test_a_failed_request_is_retried_by_the_lane_alone(stubbed, json_stub, error):
    stats = await deliver(stubbed(lambda call, _: call == 2 and error), ["e"] * 510)
    assert [len(call) for call in json_stub.calls] == [500, 10, 10]
    assert (stats.delivered, stats.retried) == (510, 10)


@pytest.mark.asyncio
@pytest.mark.parametrize("status", [400, 413])
async def test_a_row_that_fails_its_request_costs_only_itself(stubbed, status):
    stats = await deliver(stubbed(lambda _, names: "c" in names and (status, "invalid")), "abcde")
    assert (stats.delivered, stats.failed) == (4, 1)


@pytest.mark.asyncio
async def test_the_byte_limit_allows_for_the_clients_escapes(stubbed, json_stub):
    stats = await deliver(stubbed(lambda *_: None), [("e", "u", {"x": "é" * 100_000})] * 20)
    assert stats.delivered == 20
    assert 9_000_000 < json_stub.largest <= 10_000_000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dataset": "a/b"}, "dataset must be"),
        ({"dataset": "one.data", "project": "another"}, "dataset must be"),
        ({"tracking_table": "data.events"}, "tracking_table must be a table's own name"),
        ({"feature_table": "../x"}, "feature_table must be"),
        ({"create_tables": "no"}, "True or False"),
        ({"client": object()}, "client must be"),
    ],
)
def test_bad_settings_name_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        BigQueryExporter(**{"dataset": "data", **options})
