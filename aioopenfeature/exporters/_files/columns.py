"""Events as columns, for CSV and Parquet.

The columns are read back from each event's JSON, so every format treats odd values alike.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct

_NULL = Raw(b"null")


class _Row(Struct, gc=False):
    kind: str
    contextKind: str
    userKey: str
    creationDate: int
    key: str
    eventId: str
    creationDateMs: int


class _FeatureRow(_Row, gc=False):
    variation: str
    value: Raw
    default: bool
    version: str
    source: str
    assignment: Raw


class _TrackingRow(_Row, gc=False):
    evaluationContext: Raw
    trackingEventDetails: Raw


class _Details(Struct, gc=False):
    value: Raw = _NULL


_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "feature": msgspec.json.Decoder(_FeatureRow),
    "tracking": msgspec.json.Decoder(_TrackingRow),
}
_decode_details = msgspec.json.Decoder(_Details).decode

#: The columns that each kind of event can fill.
COLUMNS = {
    "feature": _FeatureRow.__struct_fields__,
    "tracking": (*_TrackingRow.__struct_fields__, "value"),
}


class Columns:
    """Events of one kind, by column. What may hold any JSON comes as its JSON text."""

    def __init__(self, kind: str, lines: Sequence[bytes]) -> None:
        self._kind = kind
        self._rows = list(map(_DECODERS[kind].decode, lines))

    def __getitem__(self, name: str) -> list[Any]:
        if name == "value" and self._kind == "tracking":
            values = [_decode_details(row.trackingEventDetails).value for row in self._rows]
        else:
            values = list(map(attrgetter(name), self._rows))
        if isinstance(values[0], Raw):
            return [str(value, "utf-8") for value in values]
        return values

    def numbers(self) -> list[str | None]:
        """Give the JSON text of each `value` that is a number, and None for the others."""
        return [text if text[0] in "-0123456789" else None for text in self["value"]]
