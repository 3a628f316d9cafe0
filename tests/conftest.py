import compileall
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

#: Fixtures that start a server or an emulator that takes seconds to be ready.
SLOW_FIXTURES = {"bigquery_port", "moto_port", "pubsub_emulator_port", "s3", "spark"}
#: Tests in these folders wait for retries, servers and processes, so that their repeats on trio
#: and uvloop are slow. Only a few, which show that each part works on every loop, are kept.
ONE_LOOP_FOLDERS = {"core", "delivery", "exporters", "providers", "testing"}
ON_EVERY_LOOP = {"test_lifetime.py", "test_both_kinds_read_back_equal", "test_values"}


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile these anew."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("aioopenfeature", "tests/support"):
            compileall.compile_dir(session.config.rootpath / folder, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports large libraries, which the garbage collector would walk many times."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def _is_a_slow_repeat(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        any(parameters.get(name, "asyncio") != "asyncio" for name in ("anyio_backend", "backend"))
        and item.path.relative_to(Path(__file__).parent).parts[0] in ONE_LOOP_FOLDERS
        and ON_EVERY_LOOP.isdisjoint([item.path.name, item.originalname])
    )


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames) or _is_a_slow_repeat(item):
        item.add_marker("slow")


def _collect_garbage():
    gc.collect()
    gc.freeze()  # Later collections need not look through all the libraries again.


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """A collection of the whole heap stops a test for longer than many a timeout."""
    _collect_garbage()


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    """Tests marked `anyio` run on both loops; those marked `asyncio` run under pytest-asyncio."""
    return request.param


@pytest.fixture
def caplog(caplog):
    """An instance that an earlier test left behind warns when it is collected: do that first."""
    _collect_garbage()
    return caplog


@pytest.fixture
def time_to_close(monkeypatch):
    """Keep seconds back for closing from a short timeout, so that a pause cannot use them up."""
    for name in ("LEAST_RESERVE", "MOST_RESERVE"):
        monkeypatch.setattr(f"aioopenfeature._concurrency.durations.{name}", 2.0)


@pytest.fixture
def time_to_answer(monkeypatch):
    """A pause of the machine must not use up the second that a loop's end gives a call."""
    monkeypatch.setattr("aioopenfeature._concurrency.durations.LAST_ANSWER", 3600.0)
    monkeypatch.setattr("aioopenfeature._delivery.outcomes.sink_health.LAST_PROBE", 3600.0)


@pytest.fixture
def no_authorities(monkeypatch, tmp_path_factory):
    """For plain HTTP: reading the system's certificates takes longer than most tests do."""
    monkeypatch.setenv("SSL_CERT_FILE", "")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))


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
