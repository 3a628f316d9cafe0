import json

import pytest

from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import FileProvider
from tests.providers.support import client_of

SPLIT = {"fractional": [["a", 50], ["b", 50]]}


def flag(**fields):
    return {"state": "ENABLED", "variants": {"a": "A", "b": "B"}, "defaultVariant": "a", **fields}


def document(**fields):
    """A file's text, with the one flag `checkout`."""
    return json.dumps({"flags": {"checkout": flag(**fields)}}, indent=2)


def save(path, content):
    """Replace the file in one step. `content` is bytes, text, or data to write as JSON."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    scratch = path.with_name("scratch")
    scratch.write_bytes(content)
    scratch.replace(path)
    return path


def serving(path, content, **options):
    return client_of(FileProvider(save(path, content), poll_interval=0.01, **options))


async def refusal(path, **options):
    """Give the message with which a file fails the start."""
    with pytest.raises(ProviderFatalError) as caught:
        async with client_of(FileProvider(path, **options)):
            pass
    assert str(path) in str(caught.value)
    return str(caught.value)
