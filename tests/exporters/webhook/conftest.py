import pytest

from tests.support.http import HttpStub


@pytest.fixture
def stub(no_authorities):
    pytest.importorskip("httpx2")
    with HttpStub() as stub:
        yield stub
