from importlib.util import find_spec

import pytest

from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401


@pytest.fixture(autouse=True, scope="package")
def _needs_the_extra():
    if not all(map(find_spec, ("ibis", "duckdb", "tea_tasting"))):
        pytest.skip("the extra [report] is not installed")
