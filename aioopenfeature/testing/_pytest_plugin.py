"""Fixtures for pytest. Every test run loads this, so it has no hooks and imports only pytest.

The fixtures are sync, so that they serve any async plugin, and tests with no loop too.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from aioopenfeature import OpenFeature
    from aioopenfeature.testing import FlagOverrides, Recorder


@pytest.fixture
def openfeature(request: pytest.FixtureRequest) -> "Iterator[OpenFeature]":
    """An isolated instance. It starts at its first call, and is stopped after the test."""
    from aioopenfeature import OpenFeature
    from aioopenfeature.testing._teardown import stop_from_outside

    api = OpenFeature()
    yield api
    stop_from_outside(api, request.node.funcargs.get("anyio_backend"))


@pytest.fixture
def openfeature_flags(openfeature: "OpenFeature") -> "Iterator[FlagOverrides]":
    """A dict of flag overrides, on the `openfeature` fixture and the process-wide instance."""
    from aioopenfeature.testing import FlagOverrides

    with FlagOverrides(api=openfeature)._with_process_wide() as flags:
        yield flags


@pytest.fixture
def openfeature_events(openfeature: "OpenFeature") -> "Iterator[Recorder]":
    """A `Recorder` of the `openfeature` fixture and the process-wide instance."""
    from aioopenfeature.testing import Recorder

    with Recorder(openfeature)._with_process_wide() as recorder:
        yield recorder
