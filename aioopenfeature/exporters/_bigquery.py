"""Events as rows of BigQuery tables, by streaming inserts."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from math import inf
from time import monotonic
from typing import Any

from aioopenfeature._contracts.checks import check_switch, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.events import Event
from aioopenfeature._wire.encoding import encode
from aioopenfeature.exporters._bigquery_schema import (
    ASSIGNMENT,
    COLUMNS,
    column_types,
    types_in,
    why_unfit,
)
from aioopenfeature.exporters._client import CredentialsError, SetupError, check_client
from aioopenfeature.exporters._google import translate
from aioopenfeature.exporters._requests import Message, RequestExporter, Unstored, fit_key

_DATASET = re.compile(r"(?:(?P<project>[\w.:-]+)[.:])?(?P<dataset>\w+)", re.ASCII)
_TABLE = re.compile(r"[\w -]+")
#: More than the insert id and the punctuation around a row.
_FRAMING = 192
_INSERT_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
#: BigQuery gives these the reason `invalid`, as it does for a bad row. They are about the table,
#: and may go on for some minutes after it has been mended.
_ABOUT_THE_TABLE = re.compile(r"no such field|Missing required field|has no schema")
#: Seconds until rows are tried again with the column `assignment`, which someone may have added.
_ASSIGNMENT_INTERVAL = 60.0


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
        accept: Accept = None,
    ) -> None:
        super().__init__(client, name=name, kinds=kinds, delivery=delivery, accept=accept)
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
        #: The time from which rows hold the column `assignment`.
        self._assignment_from = -inf

    def _destination(self) -> str:
        return ".".join([self._project or "", self._dataset, *self._tables.values()])

    def _connect(self) -> Any:
        import google.auth
        from google.auth import compute_engine
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.bigquery import Client

        if os.environ.get("BIGQUERY_EMULATOR_HOST"):  # The client reads the address itself.
            return Client(self._project, AnonymousCredentials())  # type: ignore[no-untyped-call]
        try:
            return Client(self._project)
        except OSError as error:
            if isinstance(google.auth.default()[0], compute_engine.Credentials):
                raise CredentialsError("BigQuery: the metadata service named no project") from None
            raise SetupError("BigQuery: the credentials name no project, so pass one") from error

    def _disconnect(self, client: Any) -> None:
        client.close()

    def _reference(self, client: Any, table: str) -> Any:
        from google.cloud.bigquery import DatasetReference

        return DatasetReference(self._project or client.project, self._dataset).table(table)

    def _check(self, client: Any) -> None:
        for name in dict.fromkeys(self._tables[kind] for kind in self.kinds):
            kinds = [kind for kind in self.kinds if self._tables[kind] == name]
            present = types_in(self._prepare_table(client, name, kinds))
            if "feature" not in kinds:
                continue
            if ASSIGNMENT not in present:
                self._assignment_from = monotonic() + _ASSIGNMENT_INTERVAL
            else:  # One of another type is the user's own.
                self._assignment_from = -inf if present[ASSIGNMENT] in ("JSON", "STRING") else inf

    def _prepare_table(self, client: Any, name: str, kinds: list[str]) -> Any:
        """Give the table, made or extended if the user allows it. Raise if it can take no rows."""
        from google.api_core.exceptions import Forbidden, NotFound
        from google.cloud.bigquery import SchemaField, Table

        reference = self._reference(client, name)
        once = {"retry": None, "timeout": self._timeout}
        schema = [SchemaField(column, type_) for column, type_ in column_types(kinds).items()]
        try:
            table = client.get_table(reference, **once)
        except NotFound:
            if not self._create_tables:
                raise SetupError(
                    f"BigQuery has no table {reference}: create it, or pass create_tables=True"
                ) from None
            table = client.create_table(Table(reference, schema), exists_ok=True, **once)
        found, present = table.schema, types_in(table)
        missing = [field for field in schema if field.name not in present]
        if missing and self._create_tables:
            table.schema = [*found, *missing]
            try:
                client.update_table(table, ["schema"], **once)
            except Forbidden as error:  # Also the answer to too many updates, which passes.
                denied = isinstance(self._translate(error), SetupError)
                if not denied or [field.name for field in missing] != [ASSIGNMENT]:
                    raise
                table.schema = found
        if why := why_unfit(table, kinds):
            raise SetupError(f"the BigQuery table {reference} {why}")
        return table

    def _message(self, event: Event, body: bytes) -> Message:
        wire = json.loads(body)
        row = {
            column: encode(wire[field]).decode() if type_ == "JSON" else wire[field]
            for column, (type_, field) in COLUMNS[event.kind].items()
            if field in wire
        }
        # The client writes the request with `json.dumps`, whose escapes make text longer.
        return Message(event.id, len(json.dumps(row)) + _FRAMING, row)

    def _groups(self, messages: list[Message]) -> list[list[Message]]:
        return [[m for m in messages if m.content["kind"] == kind] for kind in KINDS]

    def _send(self, client: Any, messages: Sequence[Message]) -> Unstored | None:
        kind = messages[0].content["kind"]
        if kind == "feature" and monotonic() < self._assignment_from:
            messages = self._without_assignment(messages)
        failures = self._insert(client, messages)
        if len(failures) == len(messages) and all(map(_lacks_assignment, failures.values())):
            self._assignment_from = monotonic() + _ASSIGNMENT_INTERVAL
            failures = self._insert(client, self._without_assignment(messages))
        if not failures:
            return None
        rejected = {position for position, errors in failures.items() if _is_invalid(errors)}
        errors = [error for errors in failures.values() for error in errors]
        if len(failures) == len(messages) and any(e.get("reason") == "invalid" for e in errors):
            self._suspect_table(client, kind, errors)
        # The message quotes the value, and a location within a JSON column might.
        causes = {
            str(error.get("reason"))
            + (f" in {error['location']}" if error.get("location") in COLUMNS[kind] else "")
            for error in errors
        }
        why = f"BigQuery did not take some rows: {', '.join(sorted(causes))}"
        return Unstored(why, failures.keys() - rejected, rejected)

    def _insert(self, client: Any, messages: Sequence[Message]) -> dict[int, list[Any]]:
        """Make the request, and give the errors of each row that failed."""
        from google.api_core.exceptions import BadRequest

        kind = messages[0].content["kind"]
        try:
            failures = client.insert_rows_json(
                self._reference(client, self._tables[kind]),
                [message.content for message in messages],
                row_ids=[fit_key(message.id, _INSERT_ID) for message in messages],
                skip_invalid_rows=True,
                retry=None,
                timeout=self._timeout,
            )
        except BadRequest as error:
            self._suspect_table(client, kind, [])
            if cause := _ABOUT_THE_TABLE.search(error.message):
                raise SetupError(f"BigQuery, table {self._tables[kind]}: {cause[0]}") from None
            raise
        return {failure["index"]: failure["errors"] for failure in failures}

    def _suspect_table(self, client: Any, kind: str, errors: list[Any]) -> None:
        """Before all the rows of a request are blamed, raise if it is the table that changed."""
        from google.api_core.exceptions import BadRequest

        name, ours = self._tables[kind], column_types([kind])
        try:
            present = types_in(self._prepare_table(client, name, [kind]))
        except BadRequest as refusal:  # This request held no rows.
            raise SetupError(f"BigQuery, table {name}: {refusal.message}") from None
        for error in errors:
            column = error.get("location")
            # A column that partitions the table by time refuses only the times out of its range.
            out_of_range = "allowed bounds" in error.get("message", "")
            if column in ours and present.get(column) != ours[column] and not out_of_range:
                raise SetupError(
                    f"the BigQuery table {name} refuses rows: {column} must be {ours[column]}"
                )

    def _without_assignment(self, messages: Sequence[Message]) -> list[Message]:
        self._warn_once(
            f"exposures are stored without the column {ASSIGNMENT} (JSON) until the table "
            f"{self._tables['feature']} takes it: add it, or pass create_tables=True with a role "
            "that may"
        )
        return [
            message._replace(content={c: v for c, v in message.content.items() if c != ASSIGNMENT})
            for message in messages
        ]

    def _translate(self, error: Exception) -> Exception | None:
        return translate("BigQuery", error)


def _lacks_assignment(errors: list[Any]) -> bool:
    return any(
        "no such field" in (message := error.get("message", ""))
        and (error.get("location") == ASSIGNMENT or ASSIGNMENT in message)
        for error in errors
    )


def _is_invalid(errors: list[Any]) -> bool:
    return any(
        error.get("reason") == "invalid" and not _ABOUT_THE_TABLE.search(error.get("message", ""))
        for error in errors
    )
