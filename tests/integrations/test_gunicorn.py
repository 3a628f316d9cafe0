"""Sync applications under gunicorn, with a real PostgreSQL server as their store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.integrations.purchases import assert_stored_once_each
from tests.integrations.support import gunicorn, serving
from tests.support.servers import HOST, free_port

pytestmark = pytest.mark.slow

WORKERS = {"sync": ["--workers=2"], "threads": ["--workers=2", "--threads=4"]}
RECYCLED = ["--preload", "--max-requests=300"]


def buy(port, number):
    with closing(HTTPConnection(HOST, port, timeout=120)) as connection:
        connection.request("POST", f"/{number}", headers={"x-user": f"user-{number}"})
        assert connection.getresponse().read() == b"null"


def shop(framework, options, count, dsn, folder):
    if framework != "wsgi":
        pytest.importorskip(framework)
    port = free_port()
    arguments = gunicorn(f"tests.integrations.sync_shop_web:{framework}()", port, *options)
    with serving(arguments, port, folder, env={"SHOP_DSN": dsn}), ThreadPoolExecutor(8) as pool:
        list(pool.map(buy, [port] * count, range(count)))
    return assert_stored_once_each(dsn, count)


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("framework", ["wsgi", "flask", "django"])
def test_recycled_workers_deliver_2000_purchases(framework, workers, postgres_dsn, tmp_path):
    assert shop(framework, WORKERS[workers] + RECYCLED, 2000, postgres_dsn, tmp_path) >= 7


@pytest.mark.parametrize("workers", WORKERS)
def test_workers_that_load_the_application_deliver_on_sigterm(workers, postgres_dsn, tmp_path):
    assert shop("flask", WORKERS[workers], 100, postgres_dsn, tmp_path) <= 2
