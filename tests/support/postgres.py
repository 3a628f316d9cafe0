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
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.servers import HOST, free_port, server

#: The one role that needs a password. The superuser, `postgres`, needs none.
PASSWORD_ROLE = "with_password"


def dsn_for(port, database="postgres", user="postgres"):
    return f"postgresql://{user}@{HOST}:{port}/{database}"


@contextmanager
def _unprivileged_folder():
    """Give a folder, and the arguments for a process in it. The servers refuse to run as root."""
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        process = {"cwd": folder}
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
            process |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        yield Path(folder), process


class Cluster:
    """A data folder, which a test may change between two runs of the server."""

    def __init__(self, programs, folder, process):
        self._programs, self.folder, self._process = programs, folder, process
        self.port = free_port()

    def run(self, program, *options):
        command = [self._programs / program, *options, "-D", self.folder]
        subprocess.run(command, check=True, capture_output=True, **self._process)

    def serving(self, *options, stop=signal.SIGQUIT):
        def ready():
            probe = [self._programs / "pg_isready", "-q", "-d", dsn_for(self.port)]
            return subprocess.run(probe).returncode == 0

        command = [self._programs / "postgres", "-D", self.folder, "-h", HOST, "-p", self.port]
        command += ["-k", "", "-F", *options]
        return server(command, self.port, ready=ready, stop=stop, **self._process)


@contextmanager
def new_cluster():
    pytest.importorskip("psycopg")
    installed = glob.glob("/usr/lib/postgresql/*/bin/initdb")
    initdb = shutil.which("initdb") or max(installed, default=None)
    if not initdb:
        pytest.skip("PostgreSQL is missing: .ci/setup/services.sh installs it")
    with _unprivileged_folder() as (folder, process):
        cluster = Cluster(Path(initdb).resolve().parent, folder, process)
        options = ["-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"]
        cluster.run("initdb", *options)
        rules = f"host all {PASSWORD_ROLE} {HOST}/32 scram-sha-256\nhost all all {HOST}/32 trust\n"
        (folder / "pg_hba.conf").write_text(rules)
        yield cluster


@contextmanager
def pgbouncer(dsn, pool_mode):
    """Put PgBouncer in front of a database. Give the new URL."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is missing: .ci/setup/services.sh installs it")
    target, port = urlsplit(dsn), free_port()
    database = target.path.lstrip("/")
    settings = {
        "listen_addr": HOST,
        "listen_port": port,
        "unix_socket_dir": "",
        "auth_type": "trust",
        "auth_file": "users.txt",
        "admin_users": "postgres",
        "pool_mode": pool_mode,
        "default_pool_size": 8 if pool_mode == "session" else 2,
        "server_round_robin": 1,
    }
    lines = ["[databases]", f"{database} = host={HOST} port={target.port}", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in settings.items()]
    with _unprivileged_folder() as (folder, process):
        (folder / "users.txt").write_text('"postgres" ""\n')
        (folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        with server([program, "pgbouncer.ini"], port, **process):
            yield dsn_for(port, database)


@pytest.fixture(scope="session")
def postgres_port():
    with new_cluster() as cluster, cluster.serving():
        yield cluster.port


@pytest.fixture
def postgres_dsn(postgres_port):
    """The URL of a new, empty database."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(dsn_for(postgres_port), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return dsn_for(postgres_port, name)
