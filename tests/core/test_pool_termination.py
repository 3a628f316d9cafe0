"""Leaving `with Pool()` sends SIGTERM to workers whose events are still queued."""

import sys

import pytest

from tests.support.pages import ROOT, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")

JOB = """
import multiprocessing, os, signal, sys, threading
from aioopenfeature import Delivery, Exporter, OpenFeature

class Printer(Exporter):
    async def export(self, events):
        if {is_down}:
            raise ConnectionError
        os.write(1, "".join(f"got {{event.name}}\\n" for event in events).encode())

delivery = Delivery(flush_interval=3600)
api = OpenFeature(exporters=[Printer()], delivery=delivery, shutdown_timeout={timeout})

def track(name):
    api.{call}(str(name), {{"targetingKey": "u"}})

def track_and_hang(has_tracked):
    track("busy")
    has_tracked.set()
    threading.Event().wait()

def own_handler():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    track("own")
    return signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_IGN

if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    with context.Pool({workers}) as pool:
        {body}
"""


def job(folder, body, *, method="fork", call="get_sync_client().track", is_down=False, workers=1):
    timeout = 0.3 if is_down else 60
    (folder / "job.py").write_text(JOB.format_map(locals()))
    command = [sys.executable, "-W", "ignore:This process", "job.py"]
    return run(command, folder, {"PYTHONPATH": str(ROOT)}).splitlines()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_event_of_idle_workers_arrives_once(tmp_path, method):
    lines = job(tmp_path, "pool.map(track, range(9), chunksize=1)", method=method, workers=2)
    assert sorted(lines) == [f"got {number}" for number in range(9)]


def test_events_from_track_nowait_arrive(tmp_path):
    assert job(tmp_path, "pool.map(track, [7])", call="get_client().track_nowait") == ["got 7"]


def test_a_worker_whose_task_never_returns_delivers_and_still_ends(tmp_path):
    body = "e = context.Manager().Event(); pool.apply_async(track_and_hang, [e]); e.wait()"
    assert job(tmp_path, body) == ["got busy"]


def test_what_cannot_be_delivered_gets_one_warning_with_its_number(tmp_path):
    lines = job(tmp_path, "pool.map(track, range(5))", is_down=True)
    (warning,) = [line for line in lines if "undelivered" in line]
    assert "5 event(s)" in warning


def test_other_handlers_and_other_processes_are_left_alone(tmp_path):
    is_default = "signal.getsignal(signal.SIGTERM) is signal.SIG_DFL"
    body = f"track('parent'); print(pool.apply(own_handler), {is_default}, flush=True)"
    assert "True True" in job(tmp_path, body)
