"""Reading an OFREP server's answers."""

from typing import Any, TypeAlias

import msgspec

from aioopenfeature._model.flags import FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import freeze_mapping
from aioopenfeature._wire.http import Reply
from aioopenfeature.errors import ErrorCode

#: An answer that no caller's default has entered yet, so that callers can share it.
Answer: TypeAlias = FlagResolutionDetails[Any]

MAX_REPLY_BYTES = 16 * 2**20

#: One flag's answer cannot speak for the provider, so the two codes about that are left out.
_CODES = {code.value: code for code in ErrorCode if not code.startswith("PROVIDER_")}
#: Those with which OFREP reports the failure of an evaluation.
_ERROR_STATUSES = (400, 404)
_REASONS = {reason.value: reason for reason in Reason}


def failure(message: str, code: ErrorCode = ErrorCode.GENERAL) -> Answer:
    return FlagResolutionDetails(None, code, message, Reason.ERROR)


def is_refusal(reply: Reply) -> bool:
    """Whether a reply says nothing of a flag: it is neither a success nor an OFREP error."""
    if reply.status in _ERROR_STATUSES:
        return not _text(_fields(reply.body).get("errorCode"))
    return reply.status != 200


def read_answer(reply: Reply, summary: str) -> Answer:
    """Read the reply about one flag. `summary` names its sender and status."""
    return _read(_fields(reply.body), reply, summary)


def read_bulk(reply: Reply, summary: str) -> Answer:
    """Read the reply about every flag. Unless it is a failure, its value maps keys to answers."""
    fields = _fields(reply.body)
    if reply.status == 200 and isinstance(flags := fields.get("flags"), list):
        keyed = [one for one in flags if isinstance(one, dict) and isinstance(one.get("key"), str)]
        return FlagResolutionDetails({one["key"]: _read(one, reply, summary) for one in keyed})
    return _read({name: fields.get(name) for name in ("errorCode", "errorDetails")}, reply, summary)


def _read(fields: dict[str, Any], reply: Reply, summary: str) -> Answer:
    code, details = _text(fields.get("errorCode")), _text(fields.get("errorDetails"))
    metadata = fields.get("metadata")
    metadata = freeze_mapping(metadata if isinstance(metadata, dict) else None, "flag metadata")
    if code and reply.status in (200, *_ERROR_STATUSES):
        known = _CODES.get(code)
        message = details or code if known else f"{code}: {details or summary}"
        return FlagResolutionDetails(
            None, known or ErrorCode.GENERAL, message[:500], Reason.ERROR, None, metadata
        )
    if reply.status != 200:
        return failure(f"{summary} ({details[:500]})" if details else summary)
    if reply.body is None:
        return failure(f"{summary} with a body of over 16 MB", ErrorCode.PARSE_ERROR)
    if fields.keys().isdisjoint(("key", "reason", "value")):
        return failure(f"{summary} with a body that is no OFREP evaluation", ErrorCode.PARSE_ERROR)
    value, reason = fields.get("value"), _text(fields.get("reason"))
    if reason == Reason.ERROR:
        return failure(details[:500] if details else f"{summary} with the reason ERROR")
    reason = reason or (Reason.DEFAULT if value is None else Reason.UNKNOWN)
    return FlagResolutionDetails(
        value, None, None, _REASONS.get(reason, reason), _text(fields.get("variant")), metadata
    )


def _fields(body: bytes | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode((body or b"").removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError):
        return {}


def _text(value: object) -> str | None:
    if isinstance(value, int | float):  # Some servers number their variants.
        return str(value).lower()
    return value if isinstance(value, str) and value else None
