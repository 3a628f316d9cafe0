"""Sync programs that end, fork or start workers, each in a real process."""

import sys
import textwrap

import pytest

from tests.support.pages import ROOT, run
from tests.support.sinks import numbered, received, run_script

#: These releases of Python start no thread during an exit, so no loop can begin then.
NO_LATE_THREADS = (3, 12) <= sys.version_info < (3, 12, 3)


@pytest.mark.parametrize("ending", ["pass", "sys.exit(0)"])
def test_a_script_that_just_ends_delivers(ending):
    out, log = run_script(
        f"""
        class Closing(Printer):
            async def close(self):
                print("got close")

        def main():  # Nothing holds the instance afterwards.
            client = OpenFeature(exporters=[Closing()]).get_sync_client()
            for number in range(2000):
                client.track(str(number), USER)
        main()
        {ending}
        """
    )
    assert (sorted(received(out)), log) == (sorted([*numbered(2000), "close"]), [])


def test_a_script_that_just_ends_writes_its_file(tmp_path):
    _, log = run_script(
        """
        from aioopenfeature.exporters import FileExporter
        api = OpenFeature(exporters=[FileExporter(sys.argv[1])])
        api.get_sync_client().track("purchase", USER)
        """,
        tmp_path,
    )
    assert ([file.read_text().count("purchase") for file in tmp_path.iterdir()], log) == ([1], [])


def test_a_thread_that_outlives_the_main_one_delivers():
    out, log = run_script(
        """
        client = OpenFeature(exporters=[Printer()]).get_sync_client()
        client.track("early", USER)
        def work():
            threading.main_thread().join()
            client.track("late", USER)
        threading.Thread(target=work).start()
        """
    )
    assert (sorted(received(out)), log) == (["early", "late"], [])


def test_an_event_from_an_exit_handler_that_runs_after_ours_is_not_lost_in_silence(tmp_path):
    script = """
        import atexit
        atexit.register(lambda: client.track("late", {"targetingKey": "u"}))
        from aioopenfeature import Exporter, OpenFeature

        class Printer(Exporter):
            async def export(self, events):
                print(*(f"got {event.name}" for event in events), flush=True)

        client = OpenFeature(exporters=[Printer()]).get_sync_client()
        client.track("early", {"targetingKey": "u"})
        """
    output = run([sys.executable, "-c", textwrap.dedent(script)], ROOT)
    assert "got early" in output
    assert "got late" in output or "1 event(s)" in output


@pytest.mark.parametrize("export", ["raise ConnectionError", "await never()"])
def test_what_cannot_be_delivered_at_exit_gets_one_warning_with_its_number(export):
    _, log = run_script(
        f"""
        class Down(Exporter):
            async def export(self, events):
                {export}

        client = OpenFeature(exporters=[Down()], shutdown_timeout=0.3).get_sync_client()
        for _ in range(7):
            client.track("purchase", USER)
        """
    )
    (warning,) = [line for line in log if "undelivered" in line]
    assert "7 event(s)" in warning


def test_an_exit_warns_of_events_that_are_as_many_as_an_earlier_loop_left():
    _, log = run_script(
        """
        store = broken(raising(RetryableError, 0.01))
        api = OpenFeature(exporters=[store], shutdown_timeout=1)
        anyio.run(track, api, "first")
        client, store.fault = api.get_sync_client(), None
        assert client.flush(60)
        store.fault = raising(RetryableError, 3600)
        client.track("second", USER)
        """
    )
    said = [line.partition(" undelivered")[0] for line in log if "undelivered" in line]
    assert said == [
        "The event loop ended with 1 event(s)",
        "The process is exiting with 1 event(s)",
    ]


def test_events_that_pile_up_with_no_loop_get_one_warning_and_a_try_at_exit():
    out, log = run_script(
        """
        client = OpenFeature(exporters=[Printer()]).get_client()
        for number in range(3000):
            client.track_nowait(str(number), USER)
        """
    )
    assert "get_sync_client" in log.pop(0)
    if NO_LATE_THREADS:
        assert "3000 event(s) undelivered" in log.pop()
    else:
        assert sorted(received(out), key=int) == numbered(3000)
    assert log == []


def test_ctrl_c_ends_a_sync_call_that_is_waiting_and_the_events_are_delivered():
    out, log = run_script(
        """
        import signal
        class Hangs(Flags):
            async def resolve(self, *question):
                await anyio.sleep(0.05)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                await never()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = OpenFeature(Hangs(), exporters=[Printer()]).get_sync_client()
        client.track("before", USER)
        try:
            client.get_boolean_value("flag", False, USER)
        except KeyboardInterrupt:
            client.track("after", USER)
        """
    )
    assert (sorted(received(out)), log) == (["after", "before"], [])


def test_a_signal_handler_can_track_while_the_same_thread_is_tracking():
    out, log = run_script(
        """
        import faulthandler, signal
        faulthandler.dump_traceback_later(60, exit=True)
        signals = []
        def handle(*_):
            signals.append(None)
            client.track("signal", USER)
            if len(signals) < 300:
                signal.setitimer(signal.ITIMER_REAL, 0.0002)

        with OpenFeature(exporters=[Store()]) as api:
            client, calls = api.get_sync_client(), 0
            signal.signal(signal.SIGALRM, handle)
            handle()
            while len(signals) < 300:
                client.track("main", USER)
                calls += 1
        print(counts(api) == (calls + 300, 0, 0, 0))
        """
    )
    assert (out, log) == (["True"], [])


@pytest.mark.slow
@pytest.mark.parametrize("spooled", [False, True])
def test_forks_made_while_other_threads_are_busy_deliver_each_event_once(spooled, tmp_path):
    out, log = run_script(
        """
        import faulthandler, signal
        class Remote(Flags):
            async def initialize(self, context):
                self.pid = os.getpid()

            async def resolve(self, *question):
                await anyio.lowlevel.checkpoint()
                return FlagResolutionDetails(self.pid)

        delivery = Delivery(spool=sys.argv[1] or None, batch_size=20)
        api = OpenFeature(Remote(), exporters=[Printer(kinds="tracking")], delivery=delivery)
        client, enough, calls = api.get_sync_client(), threading.Event(), []

        def work():
            while not enough.is_set():
                client.track("parent", USER)
                calls.append(client.get_integer_value("pid", 0, USER))

        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for number in range(6):
            client.get_integer_value("pid", 0, USER)
            if not (child := os.fork()):
                faulthandler.register(signal.SIGALRM, chain=True)
                signal.alarm(30)
                client.track(str(number), USER)
                sys.exit(client.get_integer_value("pid", 0, USER) != os.getpid())
            if status := os.waitpid(child, 0)[1]:
                print("a child ended with", status, file=sys.stderr)
        enough.set()
        for thread in threads:
            thread.join()
        assert set(calls) == {os.getpid()}
        os.write(1, f"calls {len(calls)}\\n".encode())
        """,
        tmp_path if spooled else "",
    )
    (calls,) = [int(line.split()[1]) for line in out if line.startswith("calls")]
    assert log == []
    assert sorted(received(out)) == sorted(numbered(6) + ["parent"] * calls)
    assert len(set(out)) == len(out)


WORKERS = """
import multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor
from aioopenfeature import Exporter, OpenFeature

class Printer(Exporter):
    async def export(self, events):
        os.write(1, "".join(f"got {event.name}\\n" for event in events).encode())

client = OpenFeature(exporters=[Printer()]).get_sync_client()

def work(name):
    client.track(str(name), {"targetingKey": "u"})

if __name__ == "__main__":
    work(0)
    context = multiprocessing.get_context(sys.argv[1])
    process = context.Process(target=work, args=[1])
    process.start()
    process.join()
    with context.Pool(1, maxtasksperchild=2) as pool:
        pool.map(work, range(2, 5), chunksize=1)
        pool.close()
        pool.join()
    with ProcessPoolExecutor(1, context) as pool:
        list(pool.map(work, range(5, 7)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_and_recycled_workers_deliver(method, tmp_path):
    (tmp_path / "job.py").write_text(WORKERS)
    command = [sys.executable, "-W", "ignore:This process", "job.py", method]
    lines = run(command, tmp_path, {"PYTHONPATH": str(ROOT)}).splitlines()
    assert sorted(lines) == [f"got {number}" for number in range(7)]
