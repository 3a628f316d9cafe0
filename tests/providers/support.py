import json
import threading
from contextlib import asynccontextmanager
from hashlib import sha1

import anyio

from aioopenfeature import OpenFeature, ProviderEvent
from tests.support.http import HttpStub, Response

FLAGS = "/ofrep/v1/evaluate/flags"


class OfrepStub(HttpStub):
    """`answer(request)` serves single evaluations, and `bulk(request)` all else."""

    def __init__(self):
        super().__init__(self._route)
        self.bulk = lambda _: Response(200, {"flags": []})
        self.serve(value=True, reason="STATIC", variant="on")

    def serve(self, status=200, headers=None, **fields):
        self.answer = lambda _: Response(status, {"key": "flag", **fields}, headers or {})

    @property
    def evaluations(self):
        return [request for request in self.requests if f"{FLAGS}/" in request.path]

    def _route(self, request):
        return (self.answer if f"{FLAGS}/" in request.path else self.bulk)(request)


class RelayStub(HttpStub):
    """A GO Feature Flag relay proxy's `configuration`, with its ETag, and its collector."""

    def __init__(self, flags):
        super().__init__(self._route)
        self.configuration = {"flags": flags}
        self.collected = []
        self._polled = threading.Semaphore(0)

    @property
    def polls(self):
        return [request for request in self.requests if request.path == "/v1/flag/configuration"]

    async def polled(self, times):
        """Wait until this many polls have had their answers."""
        for _ in range(times + 1):
            assert await anyio.to_thread.run_sync(self._polled.acquire, True, 60)

    def _route(self, request):
        if request.path == "/v1/data/collector":
            self.collected += request.json["events"]
            return Response(200, {"ingestedContentCount": len(request.json["events"])})
        if request.path != "/v1/flag/configuration":
            return 404
        self._polled.release()
        body = json.dumps(self.configuration).encode()
        etag = f'"{sha1(body).hexdigest()}"'
        if request.headers["If-None-Match"] == etag:
            return 304
        return Response(200, body, {"ETag": etag})


@asynccontextmanager
async def client_of(provider, **options):
    async with OpenFeature(provider, **{"startup_timeout": 60, **options}) as api:
        yield api.get_client()


class Signals:
    """The events of a client's provider, each of which can be waited for once."""

    def __init__(self, client):
        self._seen = {event: [] for event in ProviderEvent}
        self._changed = anyio.Event()
        for event in ProviderEvent:
            client.add_handler(event, self._handler(event))

    def _handler(self, event):
        def handle(details):
            self._seen[event].append(details)
            self._changed.set()

        return handle

    async def next(self, name):
        seen = self._seen[ProviderEvent[f"PROVIDER_{name}"]]
        with anyio.fail_after(60):
            while not seen:
                self._changed = anyio.Event()
                await self._changed.wait()
        return seen.pop(0)


async def together(*calls):
    """Await coroutines at the same time, and return their results in order."""
    results = [None] * len(calls)

    async def run(index):
        results[index] = await calls[index]

    async with anyio.create_task_group() as tasks:
        for index in range(len(calls)):
            tasks.start_soon(run, index)
    return results
