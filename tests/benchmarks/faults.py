"""A spooling worker is killed at random, while its sink fails, stalls and resets connections.

The worker tracks numbered events and reports how far `persist` has got. Each successor goes on from
a fresh number, until the persisted events reach the total. Every one of those must arrive, and an
event that arrives twice must have the same id both times.
"""

import asyncio
import json
import random
import socket
import struct
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature.exporters import WebhookExporter
from tests.benchmarks.measure import child_command
from tests.support.pages import ROOT

STEP = 500


def work(url, directory, life, events):
    async def main():
        delivery = Delivery(spool=directory, overflow="wait", timeout=1, flush_interval=0.05)
        async with OpenFeature(exporters=[WebhookExporter(url)], delivery=delivery) as api:
            client = api.get_client()
            for number in range(events):
                await client.track("buy", EvaluationContext(f"{life}-{number}"))
                if (number + 1) % STEP == 0:
                    assert await api.persist(60)
                    print(number + 1, flush=True)
            assert await api.flush(600)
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
            for event in json.loads(body)["events"] if "store" in fate else ():
                server.arrivals += 1
                if server.ids.setdefault(event["userKey"], event["eventId"]) != event["eventId"]:
                    server.changed_ids += 1
        if fate == "stall":
            time.sleep(1.5)
        if fate in ("store", "fail"):
            self.send_response(200 if fate == "store" else 503)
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

    def handle_error(self, *_):
        pass  # Connections break whenever a worker dies.


def run(quick, seed=7):
    total, kills = (20_000, 4) if quick else (1_000_000, 50)
    chance, persisted = random.Random(seed), []
    with Sink(seed) as sink, tempfile.TemporaryDirectory() as directory:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{sink.server_port}"
        for life in range(kills + 1):
            left = max(total - sum(persisted), 0)
            command = child_command(
                "faults", "work", url, directory, life, total if life < kills else left
            )
            with subprocess.Popen(
                command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as worker:
                done = 0
                if life < kills:
                    goal = chance.uniform(0, 2 * left / (kills + 1 - life))
                    while done < goal:
                        done = int(worker.stdout.readline())
                    time.sleep(chance.uniform(0, 0.02))
                    worker.kill()
                persisted.append(max([done, *map(int, worker.stdout)]))
        assert worker.returncode == 0
        sink.shutdown()
    missing = sum(
        f"{life}-{number}" not in sink.ids
        for life, count in enumerate(persisted)
        for number in range(count)
    )
    print(f"\nFault run: {sum(persisted):,} events persisted, {kills} kills, {missing} missing")
    print(f"  {sink.arrivals - len(sink.ids):,} duplicates, {sink.changed_ids} with another id")
    assert sum(persisted) >= total
    assert (missing, sink.changed_ids) == (0, 0)
    assert len(set(sink.ids.values())) == len(sink.ids)
