import pytest

from tests.providers.support import OfrepStub


@pytest.fixture
def ofrep(no_authorities):
    pytest.importorskip("httpx2")
    with OfrepStub() as stub:
        yield stub
