"""A real PostgreSQL server for tests. Import both fixtures into a conftest.py:

from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401
"""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.servers import HOST, free_port, server

#: The one role that needs a password. The superuser, `postgres`, needs none.
PASSWORD_ROLE = "with_password"


def dsn_for(port, database="postgres", user="postgres"):
    return f"postgresql://{user}@{HOST}:{port}/{database}"


@pytest.fixture(scope="session")
def postgres_port():
    pytest.importorskip("psycopg")
    installed = glob.glob("/usr/lib/postgresql/*/bin/initdb")
    initdb = shutil.which("initdb") or max(installed, default=None)
    if not initdb:
        pytest.skip("PostgreSQL is missing: .ci/setup/services.sh installs it")
    programs, port = Path(initdb).resolve().parent, free_port()
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        process = {"cwd": folder}
        if os.geteuid() == 0:  # The server refuses to run as root.
            shutil.chown(folder, "postgres")
            process |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        options = ["-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, "-D", folder, *options], check=True, capture_output=True, **process)
        rules = f"host all {PASSWORD_ROLE} {HOST}/32 scram-sha-256\nhost all all {HOST}/32 trust\n"
        Path(folder, "pg_hba.conf").write_text(rules)

        def ready():
            probe = [programs / "pg_isready", "-q", "-d", dsn_for(port)]
            return subprocess.run(probe).returncode == 0

        command = [programs / "postgres", "-D", folder, "-h", HOST, "-p", port, "-k", "", "-F"]
        with server(command, port, ready=ready, stop=signal.SIGQUIT, **process):
            yield port


@pytest.fixture
def postgres_dsn(postgres_port):
    """The URL of a new, empty database."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(dsn_for(postgres_port), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return dsn_for(postgres_port, name)
