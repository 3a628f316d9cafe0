import gc
import os
from pathlib import Path

import pytest

# Cloud and vendor libraries must find nothing but the loopback servers that tests start.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    NO_GCE_CHECK="true",
)

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    """Tests marked `anyio` run on both loops; those marked `asyncio` run under pytest-asyncio."""
    return request.param


@pytest.fixture
def caplog(caplog):
    """An instance that an earlier test left behind warns when it is collected: do that first."""
    gc.collect()
    gc.freeze()  # The next test need not look through all the libraries again.
    return caplog


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("AIOOPENFEATURE_TEST_DATA")
    if not folder:
        pytest.skip("AIOOPENFEATURE_TEST_DATA is not set: docs/development.md lists the sources")
    return Path(folder).resolve()


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))
