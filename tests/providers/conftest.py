import pytest

from tests.providers.support import OfrepStub


def pytest_itemcollected(item):
    if item.path.name == "test_file_engines.py":  # Thousands of cases, given to others' engines.
        item.add_marker("slow")


@pytest.fixture
def ofrep(no_authorities):
    pytest.importorskip("httpx2")
    with OfrepStub() as stub:
        yield stub
