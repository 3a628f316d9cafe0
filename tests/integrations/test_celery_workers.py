"""Real Celery workers on Redis, with a real PostgreSQL server as their store."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

pytest.importorskip("celery")
pytest.importorskip("redis")

import celery
import redis

from aioopenfeature import OpenFeature
from aioopenfeature.integrations.celery import setup
from tests.integrations.purchases import assert_stored_once_each, query, wait_for
from tests.integrations.support import QUIET, serving
from tests.integrations.test_servers import assert_both_users_were_recorded
from tests.support.pages import ROOT, run
from tests.support.servers import HOST

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(broker, postgres_dsn, tmp_path):
    """Start a worker, and enter the block once it has run `count` tasks from distinct users."""

    @contextmanager
    def working(count, *options, **env):
        api, url = OpenFeature(), f"redis://{HOST}:{broker}"
        arguments = ["celery", "-A", "tests.integrations.sync_shop_tasks", "worker", *QUIET]
        env |= {"REDIS_URL": url, "SHOP_DSN": postgres_dsn}
        with (
            serving([*arguments, *options], broker, tmp_path, env=env) as worker,
            celery.Celery(broker=url, set_as_current=False) as app,
            app.connection_for_write() as connection,
            redis.Redis(HOST, broker) as counts,
        ):
            setup(app, api)
            for number in range(count):
                with api.transaction_context({"targeting_key": f"user-{number}"}):
                    app.send_task("buy", [number], connection=connection)
            wait_for(lambda: int(counts.get("done") or 0) == count or worker.poll() is not None)
            yield worker

    return working


def test_recycled_children_deliver_2000_purchases(shop, postgres_dsn):
    with shop(2000, "--concurrency=2", "--max-tasks-per-child=300"):
        pass
    assert assert_stored_once_each(postgres_dsn, 2000) >= 7


@pytest.mark.parametrize("pool", ["solo", "threads"])
def test_a_pool_with_no_children_delivers_on_sigterm(shop, postgres_dsn, pool):
    with shop(100, f"--pool={pool}", "--concurrency=4"):
        pass
    assert assert_stored_once_each(postgres_dsn, 100) == 1


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_child_delivers_what_its_shutdown_handlers_track_too(shop, postgres_dsn, start):
    with shop(10, "--concurrency=1", SHOP_START=start, SHOP_LAST="10"):
        pass
    assert assert_stored_once_each(postgres_dsn, 11) == 1


def test_sigterm_for_the_whole_group_does_not_cut_a_delivery_short(shop, postgres_dsn):
    """The table is locked, so that the signal finds the recycled child in its last delivery."""
    psycopg = pytest.importorskip("psycopg")
    waiting = (
        "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'openfeature_events'::regclass"
    )
    run([sys.executable, "-c", _CREATE_TABLE], ROOT, {"SHOP_DSN": postgres_dsn})
    with psycopg.connect(postgres_dsn) as locker:
        locker.execute("LOCK openfeature_events IN SHARE MODE")
        with shop(10, "--concurrency=1", "--max-tasks-per-child=10") as worker:
            wait_for(lambda: query(postgres_dsn, waiting))
            for _ in range(2):  # Left to itself, a child dies at once of the second.
                os.killpg(worker.pid, signal.SIGTERM)
                with pytest.raises(subprocess.TimeoutExpired):
                    worker.wait(1.5)
            locker.commit()
            worker.wait(60)
    assert query(postgres_dsn, "SELECT count(*) FROM openfeature_events") == [(10,)]


_CREATE_TABLE = "from tests.integrations.sync_shop import api\nwith api: pass"


def test_a_worker_delivers_before_sighup_restarts_it(shop, postgres_dsn):
    with shop(10, "--pool=solo") as worker:
        worker.send_signal(signal.SIGHUP)
        exists = "SELECT 1 FROM pg_tables WHERE tablename = 'openfeature_events'"
        wait_for(lambda: query(postgres_dsn, exists))
        wait_for(lambda: len(query(postgres_dsn, "SELECT 1 FROM openfeature_events")) == 10)


def test_error_callbacks_have_the_callers_context_however_a_task_fails(shop, redis_url):
    api = OpenFeature()
    with (
        shop(0, "--concurrency=1"),
        celery.Celery(broker=redis_url, backend=redis_url, set_as_current=False) as app,
        redis.Redis.from_url(redis_url) as results,
    ):
        setup(app, api)

        def ends(how, **options):
            return app.signature("ends", [how], immutable=True, **options)

        def chord(*header):
            return celery.chord(header, ends("well"), app=app)

        workflows = {
            "raises": ends("raises"),
            "hangs": ends("hangs", time_limit=0.5),
            "dies": ends("dies"),
            "a chord's first part raises": chord(ends("raises"), ends("well")),
            "a chord's last part hangs": chord(ends("well"), ends("hangs", time_limit=0.5)),
        }
        for case, workflow in workflows.items():
            last = workflow.body if isinstance(workflow, celery.chord) else workflow
            last.link_error(app.signature("on_error", kwargs={"case": case}))
            with api.transaction_context({"targeting_key": f"user of {case}"}):
                result = workflow.apply_async()
            wait_for(partial(results.exists, case))
            result.forget()
        # Celery may call a callback twice for one time limit.
        for case in workflows:
            assert results.smembers(case) == {f"user of {case}".encode()}


def test_the_example(broker, tmp_path):
    env = {"REDIS_URL": f"redis://{HOST}:{broker}", "PYTHONPATH": str(ROOT)}
    arguments = ["celery", "-A", "examples.celery_app", "worker", "--concurrency=1", *QUIET]
    with serving(arguments, broker, tmp_path, env=env):
        for user in ("ada", "bob"):
            output = run([sys.executable, "-m", "examples.celery_app", user], tmp_path, env)
            assert str({"new_checkout": user == "ada"}) in output
    assert_both_users_were_recorded(tmp_path)
