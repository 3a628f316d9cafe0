import pytest

from tests.providers.flag_files import Site, document
from tests.providers.support import OfrepStub


@pytest.fixture
def ofrep(no_authorities):
    pytest.importorskip("httpx2")
    with OfrepStub() as stub:
        yield stub


@pytest.fixture
def site(no_authorities):
    pytest.importorskip("httpx2")
    with Site(document()) as stub:
        yield stub


@pytest.fixture
def built(monkeypatch):
    """The key of each flag of flagd's format that is read, in order."""
    reader = pytest.importorskip("aioopenfeature.providers._engine.flagd.format").Reader
    keys, read = [], reader.read
    monkeypatch.setattr(reader, "read", lambda self, key: keys.append(key) or read(self, key))
    return keys
