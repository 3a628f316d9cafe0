"""Ours beside LaunchDarkly, and beside Statsig and Eppo, whose cores are written in Rust.

Each SDK has a process of its own, and they take turns at rounds of new users. A call is timed in
the calling thread, with the building of its arguments. The whole cost is the process's CPU until
the events have reached a loopback server. Each round checks the split, and counts the events.

Statsig reports errors to an address that no option changes. So the benchmark runs itself again in
a network namespace that has only loopback, and leaves Statsig out where it cannot make one.
"""

import argparse
import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter_ns, process_time

from tests.benchmarks import collector, peer_sdks
from tests.benchmarks.measure import ROOT, child_command, interleave, show

#: For each case: the method that is called, whether a call makes an event, and who takes part.
CASES = {
    "A tracked event": ("track", True, ["Ours", "LaunchDarkly", "Statsig"]),
    "A rule and a split, with its exposure": (
        "evaluate",
        True,
        ["Ours", "LaunchDarkly", "Statsig", "Eppo"],
    ),
    "A rule and a split, with no exposure": (
        "evaluate",
        False,
        ["Ours", "LaunchDarkly", "Statsig", "Eppo"],
    ),
}
MODULES = {"LaunchDarkly": "ldclient", "Statsig": "statsig_python_core", "Eppo": "eppo_client"}
IN_A_NAMESPACE = [
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]


class Handler(collector.Handler):
    """Also counts exposures, and gives Statsig its gates."""

    counted = re.compile(rb'"purchase"|"kind": ?"feature"|"statsig::gate_exposure"')

    def do_GET(self):
        if self.path.startswith("/gates"):
            self.answer(peer_sdks.statsig_gates())
        else:
            super().do_GET()


def serve():
    collector.serve(Handler)


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def can_make_a_namespace():
    try:
        return subprocess.run([*IN_A_NAMESPACE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


async def one_round(sdk, method, users):
    """Give the median call, and the whole CPU for each call, in microseconds."""
    call, is_awaited = getattr(sdk, method), isinstance(sdk, peer_sdks.Ours)
    clock = median(-perf_counter_ns() + perf_counter_ns() for _ in range(101))
    times, answers = [], []
    cpu_before = process_time()
    for user in users:
        began = perf_counter_ns()
        answer = await call(user) if is_awaited else call(user)
        times.append(perf_counter_ns() - began)
        answers.append(answer)
    await sdk.flush()
    cpu = process_time() - cpu_before
    if method == "evaluate":
        assert 0.4 < sum(answers) / len(users) < 0.6
    return (median(times) - clock) / 1000, cpu / len(users) * 1e6


def contend(name, url, folder, method, makes_events, calls):
    """In an SDK's own process: run a round for each line of input."""
    assert name != "Statsig" or has_only_loopback()

    async def rounds():
        sdk = getattr(peer_sdks, name)(url, Path(folder), makes_events)
        logged = getattr(sdk, "logged", [])
        for number, _ in enumerate(sys.stdin):
            users = [f"user-{number}-{n}" for n in range(calls)]
            figures = await one_round(sdk, method, users)
            print(json.dumps([figures, len(logged)]), flush=True)
            logged.clear()

    asyncio.run(rounds())


@contextmanager
def contender(name, url, method, makes_events, calls):
    """Start an SDK's process, and give a function that has it run one checked round."""
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    with tempfile.TemporaryDirectory() as folder:
        command = child_command("peers", "contend", name, url, folder, method, makes_events, calls)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:

            def checked_round():
                print(file=process.stdin, flush=True)
                figures, logged = json.loads(process.stdout.readline())
                events = logged + collector.take_count(url)
                assert events == (calls if makes_events else 0), f"{name} gave {events} events"
                return figures

            try:
                yield checked_round
            finally:
                process.kill()


def compare(title, url, left_out, rounds, calls):
    method, makes_events, names = CASES[title]
    names = [name for name in names if name not in left_out]
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(contender(name, url, method, makes_events, calls))
            for name in names
        }
        interleave(1, contenders)  # This round only warms them up.
        runs = interleave(rounds, contenders)
    for index, (what, unit) in enumerate([("the call", "µs"), ("the whole process", "µs of CPU")]):
        figures = {name: [one[index] for one in runs[name]] for name in names}
        show(f"{title}: {what}", unit, figures, *((name, "Ours") for name in names[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only see that it works")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not (arguments.in_namespace or has_only_loopback()) and can_make_a_namespace():
        again = [sys.executable, "-m", "tests.benchmarks.peers", "--in-namespace", *sys.argv[1:]]
        sys.exit(subprocess.run([*IN_A_NAMESPACE, *again], cwd=ROOT).returncode)

    left_out = {
        name: "install the group `benchmarks`"
        for name, module in MODULES.items()
        if not find_spec(module)
    }
    if not has_only_loopback():
        left_out["Statsig"] = "no network namespace with only loopback can be made here"
    for name, why in left_out.items():
        print(f"{name} is left out: {why}")
    rounds, calls = (1, 500) if arguments.quick else (21, 2000)
    with collector.collector("peers") as url:
        for title in CASES:
            compare(title, url, left_out, rounds, calls)


if __name__ == "__main__":
    main()
