import anyio
import pytest

from aioopenfeature import api as process_wide_api
from tests.integrations.support import Sink, flags, instance
from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401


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
