"""The blocks of frameworks.md and recipes.md that need a real queue, or Sentry's real SDK."""

import json
import os
import pickle
import re
import sys

import pytest

from tests.integrations.purchases import wait_for
from tests.integrations.support import rq_burst, serving
from tests.support.pages import ROOT, blocks, run

pytestmark = pytest.mark.slow

ADA = {"targeting_key": "ada", "plan": "pro", "email": "ada@example.com"}
EXPORTED = {"targetingKey": "ada", "plan": "pro"}
NOBODY = {"targetingKey": ""}


@pytest.fixture(autouse=True)
def files(tmp_path):
    for block in blocks("docs/frameworks.md") + blocks("docs/recipes.md"):
        title = re.search(r'title="([^"/]+)"', block["info"])
        if title:
            (tmp_path / title[1]).write_text(block["body"], encoding="utf-8")


@pytest.fixture
def redis(redis_url):
    with pytest.importorskip("redis").Redis.from_url(redis_url) as connection:
        yield connection


def contexts(folder):
    lines = [line for file in folder.glob("events/*") for line in file.read_bytes().splitlines()]
    return sorted((json.loads(line)["evaluationContext"] for line in lines), key=len)


def queue_for_ada_and_nobody(module, statement, folder, env):
    script = f"""
import asyncio, os
from {module} import *
for user in [{ADA}, None]:
    with api.transaction_context(user):
        {statement}
"""
    run([sys.executable, "-c", script], folder, env)


def test_rq(rq_queue, redis_url, tmp_path):
    statement = "queue_invoice(Queue(connection=Redis.from_url(os.environ['REDIS_URL'])))"
    statement = f"from rq import Queue; from redis import Redis; {statement}"
    queue_for_ada_and_nobody("invoices", statement, tmp_path, {"REDIS_URL": redis_url})
    assert [job.args for job in rq_queue.jobs] == [(EXPORTED,), ({},)]
    rq_burst("aioopenfeature.integrations.rq.Worker", redis_url, tmp_path)
    assert contexts(tmp_path) == [NOBODY, EXPORTED]


def test_arq(broker, redis, redis_url, tmp_path):
    library = os.environ.get("AIOOPENFEATURE_TEST_ARQ")
    if not library:
        pytest.skip("arq is missing: .ci/setup/arq.sh installs it")
    env = {"REDIS_URL": redis_url, "PYTHONPATH": f"{ROOT}{os.pathsep}{library}"}
    with (tmp_path / "arq_jobs.py").open("a", encoding="utf-8") as module:
        module.write(_ARQ_CALLER)
    queue_for_ada_and_nobody("arq_jobs", "asyncio.run(main())", tmp_path, env)
    messages = [pickle.loads(redis.get(key)) for key in redis.keys("arq:job:*")]
    assert sorted((message["a"][0] for message in messages), key=len) == [{}, EXPORTED]
    with serving(["arq", "arq_jobs.WorkerSettings"], broker, tmp_path, env=env):
        wait_for(lambda: len(redis.keys("arq:result:*")) == 2)
    assert contexts(tmp_path) == [NOBODY, EXPORTED]


_ARQ_CALLER = """
import os
from arq.connections import RedisSettings, create_pool

WorkerSettings.redis_settings = RedisSettings.from_dsn(os.environ["REDIS_URL"])

async def main():
    pool = await create_pool(WorkerSettings.redis_settings)
    await queue_invoice(pool)
    await pool.aclose()
"""


def test_dramatiq(broker, redis, redis_url, tmp_path):
    """With one thread, a user who outlived a message would show in the next one's event."""
    pytest.importorskip("dramatiq")
    (tmp_path / "actors.py").write_text(_DRAMATIQ_ACTORS)
    env = {"REDIS_URL": redis_url}
    queue_for_ada_and_nobody("actors", "send_invoice.send()", tmp_path, env)
    messages = redis.hvals("dramatiq:default.msgs")
    assert len(messages) == 2
    assert b"example.com" not in b"".join(messages)
    with serving(["dramatiq", "actors", "--processes=1", "--threads=1"], broker, tmp_path, env=env):
        wait_for(lambda: redis.llen("done") == 4)
    assert contexts(tmp_path) == [NOBODY, NOBODY, EXPORTED, EXPORTED]


#: Each message fails once, so that its retry must carry the user too.
_DRAMATIQ_ACTORS = """
import os
import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import CurrentMessage

dramatiq.set_broker(broker := RedisBroker(url=os.environ["REDIS_URL"]))
broker.add_middleware(CurrentMessage())
from dramatiq_user import api

@dramatiq.actor(min_backoff=1, max_backoff=1)
def send_invoice():
    api.get_sync_client().track("invoice-sent")
    api.set_transaction_context({"targeting_key": "eve"})
    broker.client.rpush("done", "")
    if not CurrentMessage.get_current_message().options.get("retries"):
        raise LookupError
"""


def test_sentry(tmp_path):
    pytest.importorskip("sentry_sdk")
    output = run([sys.executable, "-c", _SENTRY], tmp_path)
    assert json.loads(output.splitlines()[-1]) == {
        "old-banner": [{"flag": "old-banner", "result": False}],
        "missing": [{"flag": "missing", "result": True}],
        "sync": [{"flag": "old-banner", "result": False}],
    }


#: Two requests overlap, each in a scope of its own, as Sentry's integrations arrange. Nothing is
#: sent anywhere: the transport keeps the events.
_SENTRY = """
import asyncio, json
import sentry_sdk
from sentry_flags import api

flags = {}

class Keep(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            flags[event["exception"]["values"][0]["value"]] = event["contexts"]["flags"]["values"]

sentry_sdk.init("http://key@127.0.0.1/1", transport=Keep, default_integrations=False)

async def request(key, both):
    with sentry_sdk.isolation_scope():
        await api.get_client().get_boolean_value(key, True)
        await api.get_client().get_string_value("text", "is left out")
        await both.wait()
        sentry_sdk.capture_exception(LookupError(key))

async def main():
    async with api:
        both = asyncio.Barrier(2)
        await asyncio.gather(request("old-banner", both), request("missing", both))

asyncio.run(main())
with api, sentry_sdk.isolation_scope():
    api.get_sync_client().get_boolean_value("old-banner", True)
    sentry_sdk.capture_exception(LookupError("sync"))
print(json.dumps(flags))
"""
