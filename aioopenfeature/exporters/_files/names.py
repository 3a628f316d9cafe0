"""The `filename` template. Of an event, only its kind and its time reach a name."""

import os
import re
import socket
from collections.abc import Sequence
from hashlib import sha256
from string import Formatter

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._model.events import Event, TrackingEvent
from aioopenfeature.exporters._files.formats import Format

_FIELDS = ("kind", "format", "date", "hour", "timestamp", "hostname", "pid", "id")
_HOUR_NS = 3600 * 10**9
#: File systems allow 255 bytes; the rest is room for the number that rotation adds.
_LONGEST_NAME = 245


class Names:
    def __init__(self, template: str, format: Format, kinds: Sequence[str]) -> None:
        fields = _fields_of(check_text("filename", template))
        if "kind" not in fields and len(set(kinds)) > 1:
            raise ValueError(
                "a file holds one kind of event: put {kind} in filename, "
                "or pass kinds=['tracking'] or kinds=['feature']"
            )
        self.template = template
        #: Whether no two files can be given the same name.
        self.unique = "id" in fields
        self._format = format
        self._hostname = re.sub(r"[^A-Za-z0-9_.-]", "_", socket.gethostname()).strip(".") or "host"
        self._period_ns = _HOUR_NS * (1 if "hour" in fields else 24 if "date" in fields else 0)
        for part in self.name(TrackingEvent("sample"), b"").split("/"):
            if part in ("", ".", "..") or re.search(r"[\\:\x00-\x1f\x7f\ud800-\udfff]", part):
                raise ValueError(
                    "filename must be a relative path with '/' between its parts, and no '..', "
                    f"'\\', ':' or control character, not {template!r}"
                )
            if len(part.encode()) > _LONGEST_NAME:
                raise ValueError(f"filename gives a name of over {_LONGEST_NAME} bytes")

    def period(self, event: Event) -> int:
        """Number the day or hour of an event, if the template has one. A file spans only one."""
        return self._period_ns and event._time_ns // self._period_ns

    def name(self, first: Event, identity: bytes) -> str:
        """Name the file that starts with `first`. `{id}` is a hash of `identity`."""
        when = first.timestamp
        date = when.date().isoformat()
        name = self.template.format(
            kind=first.kind,
            format=self._format.name,
            date=date,
            hour=f"{when:%H}",
            timestamp=f"{date.replace('-', '')}T{when:%H%M%S}Z",
            hostname=self._hostname,
            pid=os.getpid(),
            id=sha256(identity).hexdigest()[:24],
        )
        suffix = "" if name.endswith("/") else self._format.suffix
        return name.removesuffix(suffix) + suffix


def numbered(name: str, number: int) -> str:
    """Give `events.jsonl.gz`, `events.1.jsonl.gz` and so on, which keep their extension."""
    if not number:
        return name
    return re.sub(r"((?:\.[^./]+)?(?:\.gz)?)$", rf".{number}\1", name, count=1)


def _fields_of(template: str) -> set[str]:
    known = ", ".join(f"{{{field}}}" for field in _FIELDS)
    try:
        pieces = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"filename {template!r} is not a valid template: {error}") from None
    for text, field, spec, conversion in pieces:
        if "{" in text or "}" in text:  # Most likely a Go template, which would never be filled.
            raise ValueError(f"filename takes single braces, not {template!r}; it has {known}")
        if field is not None and (field not in _FIELDS or spec or conversion):
            written = f"{field}{f'!{conversion}' if conversion else ''}{spec and f':{spec}'}"
            raise ValueError(f"filename has the unknown field {{{written}}}; it can have {known}")
    return {field for _, field, _, _ in pieces if field}
