"""Digests of flags, which are equal in every process."""

import json
from hashlib import blake2b

import msgspec

_encode_in_order = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


def digest_of(data: object, salt: bytes = b"") -> bytes:
    """Digest plain data, whatever the order of its keys, or the very text of a `msgspec.Raw`."""
    try:
        text = _encode_in_order(data)
    except UnicodeEncodeError:  # Half of a surrogate pair, which only an escape can write.
        text = json.dumps(data, sort_keys=True, default=lambda raw: list(bytes(raw))).encode()
    return blake2b(text, digest_size=16, salt=salt).digest()
