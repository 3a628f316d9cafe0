import json
import threading
from hashlib import sha1

import anyio
import pytest

from aioopenfeature import FlagEvaluationOptions, OpenFeature
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import FileProvider
from tests.providers.support import client_of
from tests.support.http import HttpStub, Response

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


def running(provider, **options):
    return OpenFeature(provider, **{"startup_timeout": 60, **options})


def health(api):
    return api.health()["providers"]["provider"]


async def served(api):
    """Give the value of `checkout`, or "?" for the default."""
    unseen = FlagEvaluationOptions(record_exposure=False)
    return await api.get_client().get_string_value("checkout", "?", None, unseen)


class Site(HttpStub):
    """Serves `content` at any path, with an ETag. While `answer` is set, it gives that."""

    def __init__(self, content, **options):
        super().__init__(self._route, **options)
        self.content, self.answer = content, None
        self._asked = threading.Semaphore(0)

    async def asked(self, times):
        """Wait until this many more requests have been dealt with."""
        while self._asked.acquire(blocking=False):
            pass
        for _ in range(times + 1):
            assert await anyio.to_thread.run_sync(self._asked.acquire, True, 60)

    def _route(self, request):
        self._asked.release()
        if self.answer is not None:
            return self.answer
        body = self.content.encode()
        etag = f'"{sha1(body).hexdigest()}"'
        is_known = request.headers["If-None-Match"] == etag
        return 304 if is_known else Response(200, body, {"ETag": etag})
