"""A server that tests call in their own process, and the clients that they run in others."""

import json
import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from time import time
from uuid import uuid4

import attrs
import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.providers import FileProvider
from aioopenfeature.server import FlagServer
from tests.support.servers import program
from tests.support.sinks import Store

SCRIPTS = Path(__file__).parent / "clients"
BULK = "/ofrep/v1/evaluate/flags"
COLLECTOR = "/v1/data/collector"
KEY = "a-secret-key"
SERVICE = {"authorization": f"Bearer {KEY}"}
ADA, BOB = {"x-user": "ada"}, {"x-user": "bob"}


def fixed(value, **more):
    return {"variations": {"only": value}, "defaultRule": {"variation": "only"}, **more}


def split(on):
    shares = {"on": on, "off": 100 - on}
    return {"variations": {"on": True, "off": False}, "defaultRule": {"percentage": shares}}


FLAGS = {
    "new-checkout": {**split(50), "version": "7", "metadata": {"owner": "a secret team"}},
    "new-plan": {
        "variations": {"pro": "for pros", "other": "for others"},
        "targeting": [{"query": 'plan eq "pro"', "variation": "pro"}],
        "defaultRule": {"variation": "other"},
    },
    "new-size": fixed(3),
    "new-ratio": fixed(0.5),
    "new-layout": fixed({"columns": [1, "é"]}),
    "new-a/b": fixed("slash"),
    "new-retired": fixed(True, disable=True),
    "fraud-limit": fixed(500),
}


def write_flags(path, flags):
    """Replace the file in one step, so that no provider reads half of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(flags))
    return draft.replace(path)


def from_header(request):
    user = request.headers.get("x-user")
    return {"targeting_key": user, "country": "NZ"} if user else None


@attrs.frozen
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


async def call(app, path, body=b"", headers=(), method="POST"):
    """Make one request of an ASGI application. `body` is JSON data, bytes, or an iterator."""
    if isinstance(body, dict | list):
        body = json.dumps(body).encode()
    chunks = iter([body]) if isinstance(body, bytes) else body
    headers = {"host": "shop.test", **dict(headers)}
    scope = {
        "type": "http",
        "method": method,
        "path": path,
        "query_string": b"",
        "headers": [(name.encode(), value.encode("latin-1")) for name, value in headers.items()],
    }
    sent = []

    async def receive():
        chunk = next(chunks, None)
        return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    start, *parts = sent
    answered = {name.decode(): value.decode() for name, value in start["headers"]}
    return Reply(start["status"], answered, b"".join(part.get("body", b"") for part in parts))


def now_ms():
    return int(time() * 1000)


def tracked(name="click-buy", **fields):
    stamp = {"eventId": uuid4().hex, "creationDateMs": now_ms()}
    return {"kind": "tracking", "key": name, **stamp, **fields}


def shown(answer, **fields):
    """Report an answer as `client.js` does."""
    stamp = answer["metadata"]["exposure"]
    return tracked(answer["key"], kind="feature", **{"exposure": stamp, **fields})


@attrs.frozen
class Served:
    api: OpenFeature
    app: FlagServer
    store: Store

    async def post(self, path, body, headers=ADA):
        return await call(self.app, path, body, headers)

    async def flags(self, headers=ADA, **context):
        reply = await self.post(BULK, {"context": context}, headers)
        assert reply.status == 200, reply
        return {answer["key"]: answer for answer in reply.json["flags"]}

    async def one(self, key, headers=SERVICE, **context):
        return await self.post(f"{BULK}/{key}", {"context": context}, headers)

    async def report(self, *events, headers=ADA, **fields):
        batch = {"sentAtMs": now_ms(), "events": events, **fields}
        return await self.post(COLLECTOR, batch, headers)

    async def stored(self):
        await self.api.flush()
        return self.store.events


@asynccontextmanager
async def serving(provider, settings=(), **arguments):
    """Run a server. `provider` may be a flag file's path, and `settings` are the instance's."""
    if isinstance(provider, Path):
        provider = FileProvider(provider, poll_interval=0)
    store = Store()
    usual = {"flags": ["new-*"], "events": ["click-*"], "identify": from_header, "api_keys": [KEY]}
    async with OpenFeature(provider, exporters=[store], **dict(settings)) as api:
        yield Served(api, FlagServer(api, **{**usual, **arguments}), store)


def clients_folder():
    """Where the stock clients are installed."""
    folder = os.environ.get("AIOOPENFEATURE_TEST_CLIENTS")
    if not folder:
        pytest.skip("the stock clients are missing: .ci/setup/server.sh installs them")
    return Path(folder)


def node_script(name, folder):
    """Copy a script to where it can import the stock clients, and give the command that runs it."""
    (folder / "node_modules").symlink_to(clients_folder() / "node_modules")
    return [program("node", "Node.js 20"), shutil.copy(SCRIPTS / name, folder)]
