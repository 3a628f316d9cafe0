"""The flag server: CPU for a bulk answer, memory over many users, and a rollout's report.

CPU: ours and fast-feature each run under uvicorn, in a process of their own, with the same 100
flags, of which half have a split. They take turns to answer one connection, each time for a new
user, and a figure is the CPU time of the server's process.

Memory: each new user reports an exposure and a click, which are checked, rate-limited, delivered
and discarded. The figures are the process's resident size.

Rollout: tests/server/ramp.py describes the simulation.
"""

import json
import shutil
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import anyio
import uvicorn

from aioopenfeature import Exporter, OpenFeature
from aioopenfeature.providers import FileProvider
from aioopenfeature.server import FlagServer
from tests.benchmarks.measure import ROOT, child_command, in_child, interleave, show
from tests.server import ramp
from tests.server.support import BULK, COLLECTOR, call, from_header, split, tracked, write_flags
from tests.support.servers import HOST, free_port, server

FLAG_COUNT = 100
THEIR_APP = "fast_feature.server.app:Application.create"
USERS = count()


class Discard(Exporter):
    async def export(self, events):
        pass


def definitions():
    """Give each flag's variants, and its rule or None."""
    for number in range(FLAG_COUNT):
        rule = {"fractional": [["on", 50], ["off", 50]]} if number % 2 else None
        yield f"flag-{number}", {"on": True, "off": False}, rule


def serve_ours(folder, port):
    flags = {
        key: {"state": "ENABLED", "variants": variants, "defaultVariant": "off"}
        | ({"targeting": rule} if rule else {})
        for key, variants, rule in definitions()
    }
    api = OpenFeature(FileProvider(write_flags(Path(folder, "flags.json"), {"flags": flags})))
    app = FlagServer(api, flags=["flag-*"], identify=from_header)
    uvicorn.run(app, host=HOST, port=port, log_level="warning")


def post(connection, path, body, user=""):
    headers = {"Content-Type": "application/json", "X-User": user}
    connection.request("POST", path, json.dumps(body).encode(), headers)
    response = connection.getresponse()
    assert response.status in (200, 201), response.read()
    return response.read()


def cpu_milliseconds(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


def bulk_cost(process, port, requests):
    with closing(HTTPConnection(HOST, port)) as connection:
        began = cpu_milliseconds(process)
        for _ in range(requests):
            user = f"user-{next(USERS)}"
            body = post(connection, BULK, {"context": {"targetingKey": user}}, user)
        spent = cpu_milliseconds(process) - began
    values = [flag["value"] for flag in json.loads(body)["flags"]]
    assert (len(values), set(values)) == (FLAG_COUNT, {True, False})
    return spent / requests


def compare_cpu(rounds, requests):
    program = shutil.which("fast-feature")
    if program is None:
        print("\nCPU is not compared: .ci/setup/ofrep.sh installs fast-feature")
        return
    ours_port, their_port = free_port(), free_port()
    # Neither server logs requests.
    theirs = [Path(program).resolve().with_name("uvicorn"), "--factory", THEIR_APP]
    theirs += ["--host", HOST, "--port", their_port, "--log-level", "warning"]
    env = {"OTEL_SDK_DISABLED": "true", "FAST_FEATURE_ADMIN": "true"}
    with tempfile.TemporaryDirectory() as folder:
        ours = child_command("server", "serve_ours", folder, ours_port)
        with (
            server(ours, ours_port, cwd=ROOT) as our_process,
            server(theirs, their_port, env=env) as their_process,
        ):
            with closing(HTTPConnection(HOST, their_port)) as connection:
                for key, variants, rule in definitions():
                    flag = {"key": key, "variants": variants, "default_variant": "off"}
                    post(connection, "/admin/api/flags", {**flag, "targeting": rule})
            contenders = {
                "ours": lambda: bulk_cost(our_process, ours_port, requests),
                "fast-feature": lambda: bulk_cost(their_process, their_port, requests),
            }
            interleave(1, contenders)  # This warms both up.
            figures = interleave(rounds, contenders)
    show(f"CPU for a bulk answer of {FLAG_COUNT} flags", "ms", figures, ("fast-feature", "ours"))


def resident_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


async def crowd(users, path):
    sizes = {}
    async with OpenFeature(FileProvider(path), exporters=[Discard(name="discard")]) as api:
        app = FlagServer(api, flags=["*"], events=["*"], identify=from_header)
        exposure = {"kind": "feature", "key": "checkout", "variation": "on"}
        body = json.dumps({"events": [exposure, tracked()]}).encode()
        for number in range(1, users + 1):
            await call(app, COLLECTOR, body, {"x-user": f"user-{number}"})
            if number % (users // 5) == 0:
                sizes[number] = resident_megabytes()
    assert api.stats()["discard"].delivered == 2 * users
    return sizes


def memory(users):
    with tempfile.TemporaryDirectory() as folder:
        path = write_flags(Path(folder, "flags.json"), {"checkout": split(100)})
        return anyio.run(crowd, users, path)


def show_memory(users):
    print("\nMemory, after this many distinct users")
    for number, size in in_child("server", "memory", users).items():
        print(f"  {int(number):<44,}{size:12,.2f} MB", flush=True)


def show_rollout(browsers):
    with tempfile.TemporaryDirectory() as folder:
        outcome = anyio.run(ramp.simulate, Path(folder), browsers)
        report = ramp.report_on(Path(folder))
    print(f"\n{browsers:,} browsers through a ramp, with a true lift of {ramp.TRUE_LIFT:+.0%}")
    print(f"  {outcome.stale:,} had stale flags, and {outcome.refused:,} exposures were refused")
    print(report)


def run(quick):
    compare_cpu(*((2, 5) if quick else (9, 200)))
    show_memory(1000 if quick else 1_000_000)
    show_rollout(500 if quick else 20_000)
