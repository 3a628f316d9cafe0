"""Making spools, and looking into them."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature._delivery.spool.refused import Refused
from aioopenfeature._delivery.spool.survey import survey
from tests.support.sinks import Store, Tracker, track


def spooled(directory, *exporters, provider=None, timeout=10, **delivery):
    settings = Delivery(spool=directory, **delivery)
    return OpenFeature(provider, exporters=exporters, delivery=settings, shutdown_timeout=timeout)


def instance_for(sink, directory=None, **settings):
    """Give an instance that has this provider or exporter, and the name of its counts."""
    if isinstance(sink, Tracker):
        return spooled(directory, provider=sink, **settings), "provider"
    return spooled(directory, sink, **settings), "store"


async def leave_backlog(directory, names, name="store"):
    async with spooled(directory, Store(stalled=True, name=name), timeout=0) as api:
        await track(api, *names)
    return api


async def drain(directory, **options):
    async with spooled(directory, store := Store(**options)) as api:
        pass
    return api, store


def size(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def on_disk(directory, name="store"):
    """Count the events that wait, under None, and those that were set aside, under each cause."""
    found = Counter()
    for backlog in survey(Path(directory)):
        if backlog.sink == name:
            found[backlog.refusal] += backlog.events
    return dict(+found)


def restore(directory, name="store"):
    """Do as `aioopenfeature spool --retry-refused` does before it sends."""
    return Refused(Path(directory), name).restore()


@contextmanager
def small_disk(megabytes):
    """Give a directory on a file system of this size, or None where one cannot be mounted."""
    with tempfile.TemporaryDirectory() as directory:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
        if sys.platform != "linux" or os.geteuid() or subprocess.run(mount).returncode:
            yield None
            return
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


def fill(disk):
    """Take every free block, and return the file that holds them."""
    with (path := disk / "ballast").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(65536))
    return path
