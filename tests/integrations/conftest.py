import anyio
import pytest

from aioopenfeature import api as process_wide_api
from tests.integrations.support import Sink, flags, instance


@pytest.fixture
def sink():
    return Sink()


@pytest.fixture
def api(sink):
    return instance(sink)


@pytest.fixture
def process_wide(sink):
    anyio.run(process_wide_api.shutdown)
    process_wide_api.configure(flags(), exporters=[sink])
    yield process_wide_api
    anyio.run(process_wide_api.shutdown)
