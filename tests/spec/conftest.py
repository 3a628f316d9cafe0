import pytest

import aioopenfeature.api
from aioopenfeature import OpenFeature
from tests.spec.support import AsyncSpy, Spy


@pytest.fixture(params=["isolated", "process-wide"])
async def api(request, anyio_backend):
    """Both kinds of instance, because rule 1.8.2 gives them one contract."""
    instance = OpenFeature() if request.param == "isolated" else aioopenfeature.api
    yield instance
    await instance.shutdown()


@pytest.fixture
def client(api):
    return api.get_client()


@pytest.fixture(params=[Spy, AsyncSpy], ids=["def", "async-def"])
def spy(request):
    return request.param


@pytest.fixture(scope="session")
def specification(reference_data):
    return reference_data / "openfeature-spec"
