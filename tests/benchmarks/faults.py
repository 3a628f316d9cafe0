"""A spooling worker is killed at random, while its sink and its disk fail in many ways.

The sink fails, stalls and resets connections, and for spells refuses everything with 401, 404 or
400. In some of the worker's lives its disk fills up, or its directory is removed. The worker tracks
numbered events and reports how far `persist` has got. Each successor goes on from a fresh number,
until the persisted events reach the total. Every one of those must arrive, unless it was in a file
that was removed, and an event that arrives twice must have the same id both times.
"""

import asyncio
import json
import os
import random
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature.exporters import WebhookExporter
from tests.benchmarks.measure import child_command
from tests.delivery.spools import fill, restore, small_disk
from tests.support.pages import ROOT

STEP = 500
TROUBLES = (400, "full disk", 401, "removal", 404, None)


def work(url, directory, life, events):
    async def main():
        delivery = Delivery(spool=directory, overflow="wait", timeout=1, flush_interval=0.05)
        exporter = WebhookExporter(url, name="sink")
        async with OpenFeature(exporters=[exporter], delivery=delivery) as api:
            client = api.get_client()
            for number in range(events):
                await client.track("buy", EvaluationContext(f"{life}-{number}"))
                if (number + 1) % STEP == 0:
                    print(number + 1 if await api.persist(60) else 0, flush=True)
            while not await api.flush(600):
                pass
        return events

    return asyncio.run(main())


class Unreliable(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server, length = self.server, int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return  # Its sender was killed.
        with server.lock:
            fate = server.random.choices(
                ["store", "fail", "stall", "reset", "store and reset"], [80, 8, 2, 5, 5]
            )[0]
            if refusal := server.refusal:
                fate = "refuse"
                server.refused[refusal] += 1
            for event in json.loads(body)["events"] if "store" in fate else ():
                server.arrivals += 1
                if server.ids.setdefault(event["userKey"], event["eventId"]) != event["eventId"]:
                    server.changed_ids += 1
        if fate == "stall":
            time.sleep(1.5)
        if status := {"store": 200, "fail": 503, "refuse": refusal}.get(fate):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True

    def log_message(self, *_):
        pass


class Sink(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), Unreliable)
        self.random, self.lock = random.Random(seed), threading.Lock()
        self.ids, self.arrivals, self.changed_ids = {}, 0, 0
        #: The status that it gives to everything for now, and how often it has given each.
        self.refusal, self.refused = None, Counter()

    def handle_error(self, *_):
        pass  # Connections break whenever a worker dies.


class Life:
    """One worker, from its start to its death."""

    def __init__(self, url, directory, number, events):
        command = child_command("faults", "work", url, str(directory), number, events)
        self.process = subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.persisted = 0

    def step(self):
        """Wait for its next `persist`, and say whether that was true."""
        count = int(self.process.stdout.readline())
        self.persisted = max(self.persisted, count)
        return bool(count)

    def end(self):
        with self.process:
            self.persisted = max([self.persisted, *map(int, self.process.stdout)])
        return self.persisted


def refuse(sink, life, status, chance):
    """Refuse everything for a spell. Half the time, that lasts until the worker has been killed."""
    sink.refusal, before = status, sink.refused[status]
    while sink.refused[status] < before + 3:
        life.step()
    time.sleep(chance.uniform(0, 0.5))
    if chance.random() < 0.5:
        sink.refusal = None


def fill_disk(disk, life, chance):
    """Fill the disk until `persist` is false. Half the time, the next worker starts on it full."""
    fill(disk)
    while life.step():
        fill(disk)
    if chance.random() < 0.5:
        (disk / "ballast").unlink()


def remove(directory, life):
    """Remove the directory, and return the keys of the events that were in it."""
    life.process.send_signal(signal.SIGSTOP)
    os.waitpid(life.process.pid, os.WUNTRACED)
    keys = set()
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(directory, copy, dirs_exist_ok=True)
        restore(copy, "sink")
        for path in Path(copy).glob("*.sqlite3"):
            with closing(sqlite3.connect(path)) as db, suppress(sqlite3.OperationalError):
                for (records,) in db.execute("SELECT records FROM chunks"):
                    keys.update(record[4] for record in json.loads(records))
    shutil.rmtree(directory)
    life.process.send_signal(signal.SIGCONT)
    return keys


def run(quick):
    kill_workers(*((20_000, 4) if quick else (1_000_000, 50)))


def kill_workers(total, kills, seed=7):
    chance, persisted, removed, met = random.Random(seed), [], set(), Counter()
    with Sink(seed) as sink, small_disk(256) as disk, tempfile.TemporaryDirectory() as other:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        url, directory = f"http://127.0.0.1:{sink.server_port}", Path(disk or other, "spool")
        for number, trouble in zip(range(kills), cycle(TROUBLES)):
            life = Life(url, directory, number, 10**9)
            goal = chance.uniform(0, 2 * (total - sum(persisted)) / (kills + 1 - number))
            try:
                life.step()
                sink.refusal = None
                if disk:
                    (disk / "ballast").unlink(missing_ok=True)
                while life.persisted <= max(goal / 2, 0):
                    life.step()
                if isinstance(trouble, int):
                    refuse(sink, life, trouble, chance)
                elif trouble == "removal":
                    removed |= remove(directory, life)
                    goal = max(goal, life.persisted + 4 * STEP)
                elif trouble and disk:
                    fill_disk(disk, life, chance)
                met[trouble if disk or trouble != "full disk" else None] += 1
                while not (disk and (disk / "ballast").exists()) and life.persisted < goal:
                    life.step()
                time.sleep(chance.uniform(0, 0.02))
            finally:
                life.process.kill()
                persisted.append(life.end())
        sink.refusal = None
        if disk:
            (disk / "ballast").unlink(missing_ok=True)
        set_aside = restore(directory, "sink")
        life = Life(url, directory, kills, -(-max(total - sum(persisted), 0) // STEP) * STEP)
        persisted.append(life.end())
        assert life.process.returncode == 0
        sink.shutdown()
    keys = (f"{life}-{number}" for life, count in enumerate(persisted) for number in range(count))
    absent = {key for key in keys if key not in sink.ids}
    missing = len(absent - removed)
    print(f"\nFault run: {sum(persisted):,} events persisted, {kills} kills, {missing} missing")
    print(f"  {sink.arrivals - len(sink.ids):,} duplicates, {sink.changed_ids} with another id")
    print(f"  {sum(met[status] for status in (400, 401, 404))} spells of refusals,", end=" ")
    print(f"after which {set_aside:,} events had been set aside, and were sent again")
    print(f"  {met['full disk']} full disks{'' if disk else ': only root can mount a small one'}")
    print(f"  {met['removal']} removals of {len(removed):,} events, of which {len(absent):,} lost")
    assert sum(persisted) >= total
    assert (missing, sink.changed_ids) == (0, 0)
    assert len(set(sink.ids.values())) == len(sink.ids)
