"""Reading a request's body within the limits, and the error that refuses a request."""

import re
from collections.abc import Mapping
from contextlib import aclosing
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from aioopenfeature import ErrorCode

T = TypeVar("T")

#: The most levels of objects and arrays in a body.
MAX_DEPTH = 32

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_AS_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


class Refusal(HTTPException):
    """Ends a request with a status, an OFREP error code, and a message that names the cause."""

    def __init__(
        self,
        status: int,
        message: str,
        code: ErrorCode = ErrorCode.GENERAL,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Read a body, and stop as soon as it is known to be too large."""
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "the body must not be compressed: send it with no Content-Encoding")
    too_large = f"the body is too large: the limit is {max_bytes:,} bytes"
    declared = request.headers.get("content-length", "")
    # A float can be read from any number of digits, and an int cannot.
    if declared.isdecimal() and float(declared) > max_bytes:
        raise Refusal(413, too_large)
    body = bytearray()
    try:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:
                if len(body) + len(chunk) > max_bytes:
                    raise Refusal(413, too_large)
                body += chunk
    except ClientDisconnect:
        raise Refusal(400, "the connection ended before the body did") from None
    return bytes(body)


def decode(body: bytes, shape: type[T], wrong_shape: ErrorCode) -> T:
    """Read JSON of a known shape, whatever its Content-Type: a page sends `text/plain`."""
    too_deep = f"the body is nested too deeply: the limit is {MAX_DEPTH} levels"
    try:
        decoded = msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        raise Refusal(400, f"the body has the wrong shape: {error}", wrong_shape) from None
    except msgspec.DecodeError as error:
        raise Refusal(400, f"the body is not JSON: {error}", ErrorCode.PARSE_ERROR) from None
    except UnicodeError:
        raise Refusal(400, "the body is not UTF-8", ErrorCode.PARSE_ERROR) from None
    except RecursionError:
        raise Refusal(400, too_deep, ErrorCode.PARSE_ERROR) from None
    if _is_too_deep(body):
        raise Refusal(400, too_deep, ErrorCode.PARSE_ERROR)
    return decoded


def _is_too_deep(document: bytes) -> bool:
    """Measure valid JSON by its brackets, which is far quicker than a walk through its values."""
    if document.count(b"[") + document.count(b"{") <= MAX_DEPTH:
        return False
    brackets = _STRING.sub(b"", document).translate(_AS_SQUARE_BRACKETS, _ALL_BUT_BRACKETS)
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # This removes the innermost level.
    return bool(brackets)
