"""Reading back what `sync_shop` stored."""

import time
from urllib.parse import urlsplit

import pytest

from tests.support.postgres import dsn_for


def wait_for(check):
    """Poll for what happens in another process."""
    deadline = time.monotonic() + 200
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def query(dsn, text, *parameters):
    with pytest.importorskip("psycopg").connect(dsn) as connection:
        return connection.execute(text, parameters or None).fetchall()


def sessions_ever(dsn):
    """Ask from another database. A session has been counted by the time that it ends."""
    place = urlsplit(dsn)
    text = "SELECT numbackends, sessions FROM pg_stat_database WHERE datname = %s"
    arguments = dsn_for(place.port), text, place.path[1:]
    wait_for(lambda: query(*arguments)[0][0] == 0)
    return query(*arguments)[0][1]


def assert_stored_once_each(dsn, count):
    """Check for one event from each user and one session from each worker. Count the workers."""
    sessions = sessions_ever(dsn)
    text = "SELECT tracking_value, user_key, tracking_details->'pid' FROM openfeature_events"
    rows = sorted(query(dsn, text))
    assert [row[:2] for row in rows] == [(number, f"user-{number}") for number in range(count)]
    assert sessions == len({row[2] for row in rows})
    return sessions
