from contextlib import asynccontextmanager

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
