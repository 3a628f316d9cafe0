"""The columns of the BigQuery exporter's tables, and what makes a table unfit for them."""

from collections.abc import Sequence
from typing import Any

#: The column that the tables of release 0.1.0 lack. Rows can do without it.
ASSIGNMENT = "assignment"

# Each column's type, and its field in the wire form.
_FIRST = {
    "kind": ("STRING", "kind"),
    "context_kind": ("STRING", "contextKind"),
    "user_key": ("STRING", "userKey"),
    "creation_date": ("INTEGER", "creationDate"),
    "key": ("STRING", "key"),
}
_LAST = {"event_id": ("STRING", "eventId"), "creation_date_ms": ("INTEGER", "creationDateMs")}
COLUMNS = {
    "feature": {
        **_FIRST,
        "variation": ("STRING", "variation"),
        "value": ("JSON", "value"),
        "default": ("BOOLEAN", "default"),
        "version": ("STRING", "version"),
        "source": ("STRING", "source"),
        "metadata": ("JSON", "metadata"),
        **_LAST,
        ASSIGNMENT: ("JSON", "assignment"),
    },
    "tracking": {
        **_FIRST,
        "tracking_details": ("JSON", "trackingEventDetails"),
        "evaluation_context": ("JSON", "evaluationContext"),
        **_LAST,
    },
}
_SYNONYMS = {"INT64": "INTEGER", "BOOL": "BOOLEAN"}


def column_types(kinds: Sequence[str]) -> dict[str, str]:
    """Give the columns of a table for these kinds of event, in order."""
    types = {column: type_ for kind in kinds for column, (type_, _) in COLUMNS[kind].items()}
    return dict(sorted(types.items(), key=lambda item: item[0] == ASSIGNMENT))


def types_in(table: Any) -> dict[str, str]:
    """Give the columns that a `google.cloud.bigquery.Table` has."""
    return {f.name.lower(): _SYNONYMS.get(f.field_type, f.field_type) for f in table.schema}


def why_unfit(table: Any, kinds: Sequence[str]) -> str | None:
    """Say why the table would refuse every row of one of these kinds, if it would."""
    if table.table_type not in (None, "TABLE"):
        return f"is a {table.table_type}, which takes no rows"
    present = types_in(table)
    if missing := [c for c in column_types(kinds) if c not in present and c != ASSIGNMENT]:
        return f"lacks {', '.join(missing)}: add the columns, or pass create_tables=True"
    filled = set.intersection(*(set(COLUMNS[kind]) for kind in kinds)) - {"metadata"}
    if unfilled := [
        field.name
        for field in table.schema
        if field.mode == "REQUIRED"
        and field.default_value_expression is None
        and field.name.lower() not in filled
    ]:
        return (
            f"requires {', '.join(unfilled)}, which the exporter does not fill: give it a default, "
            "or make it NULLABLE"
        )
    return None
