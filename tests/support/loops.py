"""Fixtures that run a test on every event loop that is installed."""

import importlib.util

import pytest

LOOPS = {"asyncio": "asyncio", "trio": "trio"}
if importlib.util.find_spec("uvloop"):
    LOOPS["uvloop"] = ("asyncio", {"use_uvloop": True})


@pytest.fixture(params=LOOPS.values(), ids=LOOPS)
def anyio_backend(request):
    return request.param


@pytest.fixture(params=["asyncio", "trio"])
def backend(request):
    """The loop for a test that runs its own."""
    return request.param
