"""OFREP's requests and answers, and the stamp by which a browser says which answer it showed."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b, sha256
from math import isfinite
from typing import Any

import msgspec

from aioopenfeature import ErrorCode, EvaluationContext, Split
from aioopenfeature.server._bodies import decode
from aioopenfeature.server._flags import Details

#: The most bytes in a request for an evaluation.
MAX_REQUEST_BYTES = 64 * 1024

#: OFREP allows five reasons, and PyPI's provider discards a value whose reason it does not know.
#: DEFAULT is not among them. STATIC is the nearest, since both say that no rule or chance decided.
_REASONS: dict[str | None, str] = {
    "STATIC": "STATIC",
    "DEFAULT": "STATIC",
    "TARGETING_MATCH": "TARGETING_MATCH",
    "SPLIT": "SPLIT",
    "TARGETING_MATCH_SPLIT": "SPLIT",
    "DISABLED": "DISABLED",
}
#: Besides GENERAL, the codes that OFREP allows for an evaluation that failed.
_CODES = (ErrorCode.PARSE_ERROR, ErrorCode.TARGETING_KEY_MISSING, ErrorCode.INVALID_CONTEXT)

# Every worker must write one answer as the same bytes, or stamps and ETags would not match.
_encode = msgspec.json.Encoder(order="deterministic").encode


class _Request(msgspec.Struct):
    context: dict[str, Any] | None = None


class _Stamp(msgspec.Struct, gc=False):
    exposure: str


class _Success(msgspec.Struct, omit_defaults=True, gc=False):
    key: str
    reason: str
    #: It is empty if there is none, because PyPI's provider fails on an answer without this field.
    variant: str
    #: With no value, the caller's default applies. Clients take a null for a value.
    value: Any = None
    #: A flag's own metadata stays on the server.
    metadata: _Stamp | None = None


class _Failure(msgspec.Struct, rename="camel", gc=False):
    key: str
    error_code: ErrorCode
    error_details: str


def read_context(body: bytes) -> dict[str, Any]:
    """Give the context that a request claims. Some clients leave it out when it is empty."""
    return decode(body, _Request, ErrorCode.INVALID_CONTEXT).context or {}


def stamp_of(details: Details, context: EvaluationContext) -> str:
    """Digest all that makes an answer what it is, and whose it is.

    A browser sends the stamp back with its exposure. The server evaluates again and compares, so
    it needs no secret and no memory of what it answered. The variant alone would not do: after a
    change of weights, stale reports would be dropped from one arm and kept in the other.
    """
    return _user_digest(context) + _answer_digest(details, _plain(details.value))


def write_one(details: Details, *, explains: bool) -> bytes:
    """Write the answer about one flag. It has no stamp, because its exposure is recorded."""
    return _encode(_failure(details, explains) if details.error_code else _success(details))


def write_all(flags: Mapping[str, Details], context: EvaluationContext, *, explains: bool) -> bytes:
    """Write a bulk answer. With `explains`, a failure has the provider's own message."""
    user = _user_digest(context)
    answers: list[_Success | _Failure] = []
    for key in sorted(flags):
        details = flags[key]
        if details.error_code:
            answers.append(_failure(details, explains))
        else:
            answer = _success(details)
            answer.metadata = _Stamp(user + _answer_digest(details, answer.value))
            answers.append(answer)
    return _encode({"flags": answers})


def etag_of(body: bytes) -> str:
    """Hash the answer and not the flags: a client keeps its ETag when its attributes change."""
    return f'"{sha256(body).hexdigest()[:32]}"'


def _user_digest(context: EvaluationContext) -> str:
    return _digest(ascii(context.targeting_key))  # A key may hold text that UTF-8 cannot.


def _answer_digest(details: Details, plain_value: Any) -> str:
    if type(plain_value) is dict or type(plain_value) is list:
        plain_value = (_digest(plain_value),)  # The cache needs something that it can hash.
    version = details.flag_metadata.get("version")
    return _cached_digest(
        details.split, details.flag_key, plain_value, details.variant, details.reason, version
    )


@lru_cache(maxsize=4096, typed=True)
def _cached_digest(split: Split | None, *rest: object) -> str:
    """A flag has few answers, and all its users share them."""
    if split is None:
        return _digest(rest)
    # Weights of 50 and of 50.0 are one entry in the cache, so they must have one digest.
    weights = {variant: float(weight) for variant, weight in split.weights.items()}
    return _digest((weights, split.unit, rest))


def _digest(data: object) -> str:
    return blake2b(_encode(data), digest_size=6).hexdigest()


def _success(details: Details) -> _Success:
    reason = _REASONS.get(details.reason, "UNKNOWN")
    return _Success(details.flag_key, reason, details.variant or "", _plain(details.value))


def _failure(details: Details, explains: bool) -> _Failure:
    code = details.error_code if details.error_code in _CODES else ErrorCode.GENERAL
    message = _plain(details.error_message) if explains else None
    return _Failure(details.flag_key, code, message or "the flag could not be evaluated")


def _plain(value: Any) -> Any:
    """Turn a flag's value into JSON data, as an exposure does. It may hold any Python object."""
    kind = type(value)
    if kind is bool or kind is int:
        return value
    if (kind is str and value.isascii()) or (kind is float and isfinite(value)):
        return value
    return EvaluationContext(None, {"value": value}).to_dict().get("value")
