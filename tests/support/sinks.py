"""Providers and exporters that tests can watch, stall and break."""

import functools
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import anyio

from aioopenfeature import EvaluationContext, Exporter, FlagResolutionDetails, Provider, Reason
from tests.support.pages import ROOT

USER = EvaluationContext("user-1")
#: As a timeout, it makes a test hang if anything waits for it.
FOR_EVER = 3600


class Watched:
    """Records calls. `script` holds what to raise, or a function to await, for each next call."""

    def setup(self, script=(), stalled=False):
        self.script = list(script)
        #: Awaited for each call that the script does not cover, as a lasting outage is.
        self.fault = None
        self.calls = []
        self.events = []
        self.log = []
        self.stalled = stalled
        self.in_flight = self.most_in_flight = 0
        self._waiters = []

    def _notify(self):
        while self._waiters:
            self._waiters.pop().set()

    async def until(self, check):
        while not check():
            self._waiters.append(event := anyio.Event())
            await event.wait()

    def release(self):
        self.stalled = False
        self._notify()

    def note(self, what):
        self.log.append(what)
        self._notify()

    async def receive(self, events):
        self.calls.append(events)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self._notify()
        try:
            await self.until(lambda: not self.stalled)
            step = self.script.pop(0) if self.script else self.fault
            if isinstance(step, BaseException):
                raise step
            if step is not None:
                await step(events)
            await self.accept(events)
        finally:
            self.in_flight -= 1
            self._notify()

    async def accept(self, events):
        self.events += events

    @property
    def names(self):
        return [getattr(event, "name", None) or event.flag_key for event in self.events]


class Store(Watched, Exporter):
    def __init__(self, *script, stalled=False, name="store", **options):
        super().__init__(name=name, **options)
        self.setup(script, stalled)

    async def open(self):
        self.note("open")

    async def export(self, events):
        await self.receive(list(events))

    async def close(self):
        self.note("close")


class Purchases(Store):
    kinds = ("tracking",)


class Flags(Watched, Provider):
    """Answers every flag with `variant`. It does not track."""

    variant = "on"

    def __init__(self, *script, stalled=False):
        self.setup(script, stalled)

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        self.context = evaluation_context
        return FlagResolutionDetails(
            self.variant == "on", variant=self.variant, reason=Reason.SPLIT
        )

    async def shutdown(self):
        self.note("shutdown")


class Call:
    def __init__(self, name, context, details):
        self.name, self.context, self.details = name, context, details


class Tracker(Flags):
    async def track(self, tracking_event_name, evaluation_context, tracking_event_details):
        await self.receive([Call(tracking_event_name, evaluation_context, tracking_event_details)])


class BatchTracker(Tracker):
    async def track_batch(self, events):
        await self.receive(list(events))


class Slow(Tracker):
    """Its `initialize` waits for `become_ready`, and raises what is in `failures` first."""

    def __init__(self, *failures, ready=False):
        super().__init__()
        self.failures, self.ready = list(failures), ready

    def become_ready(self):
        self.ready = True
        self._notify()

    async def initialize(self, evaluation_context, domain=None):
        self.note("initialize")
        await self.until(lambda: self.ready)
        if self.failures:
            raise self.failures.pop(0)


async def never(*_):
    await anyio.sleep_forever()


def raising(error, *arguments, only=lambda event: True):
    """Make a fault that raises for every call, or for those that hold certain events."""

    async def fault(events):
        if any(map(only, events)):
            raise error(*arguments)

    return fault


def broken(fault, sink=None):
    sink = sink or Store()
    sink.fault = fault
    return sink


async def eventually(check):
    """Wait for what gives a test no signal, such as the work of a spool's thread."""
    with anyio.fail_after(60):
        while not check():  # noqa: ASYNC110
            await anyio.sleep(0.005)


def on_mock_clock(test):
    """Run an async test on trio, with a clock that jumps to the next timer when all tasks wait."""

    @functools.wraps(test)
    def run(**fixtures):
        import trio.testing

        clock = trio.testing.MockClock(autojump_threshold=0)
        trio.run(functools.partial(test, **fixtures), clock=clock)

    return run


def run_jobs_until(check, api, backend):
    """Run jobs that only evaluate, and so add nothing to the lane of a sink of tracking events."""
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline, api.health()
        anyio.run(api.get_client().get_boolean_value, "flag", False, backend=backend)
        time.sleep(0.01)


def state(api, name="store"):
    return api.health()["sinks"][name]["state"]


async def track(api, *names, domain=None):
    client = api.get_client(domain)
    for name in names:
        await client.track(str(name), USER)


def numbered(*bounds):
    return [str(number) for number in range(*bounds)]


def counts(api, name="store"):
    """Return (delivered, dropped, failed, pending), having checked that they add up."""
    stats = api.stats()[name]
    outcome = stats.delivered, stats.dropped, stats.failed, stats.pending
    assert stats.submitted == sum(outcome)
    assert min(outcome) >= 0
    return outcome


def warnings(caplog):
    return [
        r.getMessage() for r in caplog.records if r.name == "aioopenfeature" and r.levelno >= 30
    ]


PRELUDE = """
import asyncio, os, sys, threading, time
import anyio
from aioopenfeature import *
from aioopenfeature.errors import *
from tests.support.sinks import *

class Printer(Exporter):
    async def export(self, events):
        await anyio.lowlevel.checkpoint()
        os.write(1, "".join(f"got {e.name} {e.id}\\n" for e in events).encode())

def run(main):
    if BACKEND == "trio":
        import trio
        return trio.run(main)
    return asyncio.run(main())
"""


@contextmanager
def start_script(source, *arguments, backend="asyncio"):
    code = f"BACKEND = {backend!r}{PRELUDE}{textwrap.dedent(source)}"
    with subprocess.Popen(
        [
            sys.executable,
            "-u",
            "-W",
            "error",
            "-W",
            "ignore:This process",
            "-c",
            code,
            *map(str, arguments),
        ],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(source, *arguments, backend="asyncio"):
    """Run a program to its end, and return the lines of its output and of its log."""
    with start_script(source, *arguments, backend=backend) as process:
        out, log = process.communicate(timeout=250)
    assert process.returncode == 0, log
    assert "Traceback" not in log, log
    return out.splitlines(), log.splitlines()


def received(lines):
    return [line.split()[1] for line in lines if line.startswith("got ")]
