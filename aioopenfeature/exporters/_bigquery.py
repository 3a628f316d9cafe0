"""Events as rows of BigQuery tables, by streaming inserts."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from aioopenfeature._contracts.checks import check_switch, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS
from aioopenfeature._model.events import Event
from aioopenfeature._support.encoding import encode, encode_each
from aioopenfeature._support.extras import needs_extra
from aioopenfeature.errors import PartialError
from aioopenfeature.exporters._client import SetupError, check_client
from aioopenfeature.exporters._google import translate
from aioopenfeature.exporters._requests import Message, RequestExporter

# Each column's type, and its field in the wire form.
_FIRST = {
    "kind": ("STRING", "kind"),
    "context_kind": ("STRING", "contextKind"),
    "user_key": ("STRING", "userKey"),
    "creation_date": ("INTEGER", "creationDate"),
    "key": ("STRING", "key"),
}
_LAST = {"event_id": ("STRING", "eventId"), "creation_date_ms": ("INTEGER", "creationDateMs")}
_COLUMNS = {
    "feature": {
        **_FIRST,
        "variation": ("STRING", "variation"),
        "value": ("JSON", "value"),
        "default": ("BOOLEAN", "default"),
        "version": ("STRING", "version"),
        "source": ("STRING", "source"),
        "metadata": ("JSON", "metadata"),
        **_LAST,
    },
    "tracking": {
        **_FIRST,
        "tracking_details": ("JSON", "trackingEventDetails"),
        "evaluation_context": ("JSON", "evaluationContext"),
        **_LAST,
    },
}
_DATASET = re.compile(r"(?:(?P<project>[\w.:-]+)[.:])?(?P<dataset>\w+)", re.ASCII)
_TABLE = re.compile(r"[\w -]+")
#: More than the insert id and the punctuation around a row.
_FRAMING = 192


class BigQueryExporter(RequestExporter[Any]):
    """Streams events into a table for each kind. Needs the extra `bigquery`.

    Args:
        dataset: `PROJECT.DATASET`, or the dataset's id alone. It must exist.
        project: By default the one in `dataset`, then the one of the credentials.
        feature_table: The table for exposures.
        tracking_table: The table for tracking events. It may be the same one.
        create_tables: Whether to create missing tables, and add missing columns, at the start.
        client: A `google.cloud.bigquery.Client`. It is not closed.
    """

    default_delivery = Delivery(batch_size=500, max_concurrency=4, timeout=30.0)
    max_concurrency = 8  # The client keeps ten connections.

    _max_count = 500
    _max_request_bytes = _max_message_bytes = 10_000_000 - 1_000

    def __init__(
        self,
        dataset: str,
        project: str | None = None,
        *,
        feature_table: str = "feature_flag_evaluations",
        tracking_table: str = "tracking_events",
        create_tables: bool = False,
        client: Any = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
    ) -> None:
        super().__init__(client, name=name, kinds=kinds, delivery=delivery)
        with needs_extra("bigquery", "BigQueryExporter"):
            import google.cloud.bigquery  # noqa: F401
        check_client(client, "insert_rows_json", "a google.cloud.bigquery.Client")
        check_text("dataset", dataset)
        if project is not None:
            prefix = f"{check_text('project', project)}."
            dataset = prefix + dataset.removeprefix(prefix)
        match = _DATASET.fullmatch(dataset)
        if match is None or (project and "." in match["project"].rpartition(":")[2]):
            raise ValueError(f"dataset must be DATASET or PROJECT.DATASET; it came to {dataset!r}")
        self._project: str | None = match["project"]
        self._dataset: str = match["dataset"]
        self._tables = {"feature": feature_table, "tracking": tracking_table}
        for kind, table in self._tables.items():
            if not _TABLE.fullmatch(check_text(f"{kind}_table", table)):
                raise ValueError(f"{kind}_table must be a table's own name, not {table!r}")
        self._create_tables = check_switch("create_tables", create_tables)

    def _destination(self) -> str:
        return ".".join([self._project or "", self._dataset, *self._tables.values()])

    def _connect(self) -> Any:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.bigquery import Client

        if os.environ.get("BIGQUERY_EMULATOR_HOST"):  # The client reads the address itself.
            return Client(self._project, AnonymousCredentials())  # type: ignore[no-untyped-call]
        try:
            return Client(self._project)
        except OSError as error:
            raise SetupError("BigQuery: the credentials name no project, so pass one") from error

    def _disconnect(self, client: Any) -> None:
        client.close()

    def _reference(self, client: Any, table: str) -> Any:
        from google.cloud.bigquery import DatasetReference

        return DatasetReference(self._project or client.project, self._dataset).table(table)

    def _check(self, client: Any) -> None:
        tables: dict[str, dict[str, str]] = {}
        for kind in self.kinds:
            columns = tables.setdefault(self._tables[kind], {})
            columns |= {column: type_ for column, (type_, _) in _COLUMNS[kind].items()}
        for table, columns in tables.items():
            self._check_table(client, self._reference(client, table), columns)

    def _check_table(self, client: Any, reference: Any, columns: dict[str, str]) -> None:
        from google.api_core.exceptions import NotFound
        from google.cloud.bigquery import SchemaField, Table

        once = {"retry": None, "timeout": self._timeout}
        schema = [SchemaField(column, type_) for column, type_ in columns.items()]
        try:
            table = client.get_table(reference, **once)
        except NotFound:
            if not self._create_tables:
                raise SetupError(
                    f"BigQuery has no table {reference}: create it, or pass create_tables=True"
                ) from None
            table = client.create_table(Table(reference, schema), exists_ok=True, **once)
        present = {field.name.lower() for field in table.schema}
        missing = [field for field in schema if field.name not in present]
        if missing and not self._create_tables:
            raise SetupError(
                f"the BigQuery table {reference} lacks {', '.join(f.name for f in missing)}: "
                "add the columns, or pass create_tables=True"
            )
        if missing:
            table.schema = [*table.schema, *missing]
            client.update_table(table, ["schema"], **once)

    def _messages(self, events: Sequence[Event]) -> list[Message]:
        messages = []
        for body in encode_each(events, self.effective_delivery.max_event_bytes):
            wire = json.loads(body)
            row = {
                column: encode(wire[field]).decode() if type_ == "JSON" else wire[field]
                for column, (type_, field) in _COLUMNS[wire["kind"]].items()
                if field in wire
            }
            # The client writes the request with `json.dumps`, whose escapes make text longer.
            messages.append(Message(wire["eventId"], len(json.dumps(row)) + _FRAMING, row))
        return messages

    def _groups(self, messages: list[Message]) -> list[list[Message]]:
        return [[m for m in messages if m.content["kind"] == kind] for kind in KINDS]

    def _send(self, client: Any, messages: Sequence[Message]) -> None:
        failures = client.insert_rows_json(
            self._reference(client, self._tables[messages[0].content["kind"]]),
            [message.content for message in messages],
            row_ids=[message.id for message in messages],
            skip_invalid_rows=True,
            retry=None,
            timeout=self._timeout,
        )
        retry: set[str] = set()
        rejected: set[str] = set()
        causes = set()
        for failure in failures:
            errors = failure["errors"]
            # A column that was just added takes minutes to be known wherever rows arrive.
            invalid = any(
                error.get("reason") == "invalid" and "no such field" not in error.get("message", "")
                for error in errors
            )
            (rejected if invalid else retry).add(messages[failure["index"]].id)
            # The message quotes the value, and a location within a JSON column might.
            for error in errors:
                column = error.get("location")
                where = f" in {column}" if column in messages[0].content else ""
                causes.add(f"{error.get('reason')}{where}")
        if failures:
            why = f"BigQuery did not take some rows: {', '.join(sorted(causes))}"
            raise PartialError(why, retry=retry, rejected=rejected)

    def _translate(self, error: Exception) -> Exception | None:
        return translate("BigQuery", error)
