import anyio
import pytest

from aioopenfeature import api as process_wide_api
from tests.integrations.support import Sink, flags, instance
from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401
from tests.support.servers import HOST, free_port, program, server


@pytest.fixture
def sink():
    return Sink()


@pytest.fixture
def api(sink):
    api = instance(sink)
    yield api
    if api.health()["sinks"]["sink"]["state"] != "stopped":  # Sync code has left it running.
        anyio.run(api.stop)


@pytest.fixture
def process_wide(sink):
    anyio.run(process_wide_api.shutdown)
    process_wide_api.configure(flags(), exporters=[sink])
    yield process_wide_api
    anyio.run(process_wide_api.shutdown)


@pytest.fixture
def broker(tmp_path):
    """The port of a Redis server."""
    port = free_port()
    command = [program("redis-server", ".ci/setup/celery.sh"), "--bind", HOST, "--port", port]
    with server([*command, "--save", ""], port, cwd=tmp_path):
        yield port


@pytest.fixture
def redis_url(broker):
    return f"redis://{HOST}:{broker}"


@pytest.fixture
def rq_queue(redis_url):
    rq, redis = pytest.importorskip("rq"), pytest.importorskip("redis")
    with redis.Redis.from_url(redis_url) as connection:
        yield rq.Queue(connection=connection)
