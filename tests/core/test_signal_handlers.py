"""Sync calls in a signal handler, whatever it has interrupted. Each runs in a real process."""

import random
import re
import signal

import pytest

from tests.support.sinks import numbered, received, run_script, start_script


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        ("client.flush(FOR_EVER)", "False"),
        ("client.flush()", "False"),
        ("client.persist(FOR_EVER)", "False"),
        ("client.get_boolean_details('flag', False).error_code", "GENERAL"),
        ("client.track('in-handler', USER)", "None"),
    ],
)
def test_a_call_that_would_wait_for_the_interrupted_track_returns_at_once(call, answer):
    out, _ = run_script(
        f"""
        import signal

        class Remote(Flags):
            answers_from_memory = False

        def signal_in_the_queue(frame, event, argument):
            if event == "call" and frame.f_code.co_qualname == "MemoryStore.append":
                sys.setprofile(None)
                signal.raise_signal(signal.SIGUSR1)

        store = Purchases()
        with OpenFeature(Remote(), exporters=[store], shutdown_timeout=FOR_EVER) as api:
            client = api.get_sync_client()
            signal.signal(signal.SIGUSR1, lambda *_: print({call}))
            sys.setprofile(signal_in_the_queue)
            client.track("interrupted", USER)
            print(client.flush(), "interrupted" in store.names, counts(api)[1:])
        """
    )
    assert out == [answer, "True True (0, 0, 0)"]


@pytest.mark.parametrize("call", ["flush(0.1)", "flush()", "persist(0.1)"])
def test_a_flush_keeps_to_its_timeout_while_the_loop_is_blocked(call):
    out, _ = run_script(
        f"""
        held, is_blocked = threading.Lock(), threading.Event()

        class Blocking(Exporter):
            async def export(self, events):
                is_blocked.set()
                with held:  # As a logging handler's lock is, if a signal interrupts a log call.
                    pass

        api = OpenFeature(exporters=[Blocking()], shutdown_timeout=0.1)
        client = api.get_sync_client()
        with held:
            client.track("purchase", USER)
            is_blocked.wait()
            print(client.{call})
        """
    )
    assert out == ["False"]


@pytest.mark.parametrize("seed", range(5))
def test_a_sigterm_handler_that_exits_loses_nothing(seed):
    script = """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        delivery = Delivery(queue_size=10**6)
        api = OpenFeature(exporters=[Printer()], delivery=delivery, shutdown_timeout=FOR_EVER)
        client, tracked = api.get_sync_client(), 0

        # Python 3.14 skips a `finally` if a signal comes at the end of a loop directly inside it.
        def track_for_ever():
            global tracked
            while True:
                client.track(str(tracked), USER)
                tracked += 1
                if tracked == int(sys.argv[1]):
                    print("ready", file=sys.stderr)
                if tracked == 50_000:
                    time.sleep(FOR_EVER)

        try:
            track_for_ever()
        finally:
            os.write(1, f"tracked {tracked}\\n".encode())
        """
    with start_script(script, random.Random(seed).randrange(1, 500)) as process:
        assert process.stderr.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        out, _ = process.communicate(timeout=250)
    # The call that the signal interrupted may or may not have queued its event.
    tracked = int(re.search(r"tracked (\d+)", out)[1])
    names = sorted(received(out.splitlines()), key=int)
    assert names in (numbered(tracked), numbered(tracked + 1))


@pytest.mark.parametrize("call", ["stats()", "health()"])
def test_a_handler_can_read_the_counts_while_another_thread_waits_for_the_interrupted_track(call):
    out, _ = run_script(
        f"""
        has_the_instances_lock = threading.Event()

        def read_counts():
            sys.setprofile(note_lock)
            api.stats()

        def note_lock(frame, event, argument):
            if frame.f_code.co_qualname == "Lane.stats":
                has_the_instances_lock.set()

        def interrupt(frame, event, argument):
            if event == "call" and frame.f_code.co_qualname == "MemoryStore.append":
                threading.Thread(target=read_counts).start()
                has_the_instances_lock.wait()
                print(bool(api.{call}))

        with OpenFeature(exporters=[Store()]) as api:
            sys.setprofile(interrupt)
            api.get_sync_client().track("interrupted", USER)
            sys.setprofile(None)
        """
    )
    assert out == ["True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "call", "moments"),
    [
        ("client.flush()", "client.track('interrupted', USER)", range(80)),
        ("client.flush()", "client.get_boolean_value('flag', False, USER)", range(80)),
        ("client.track('queued', USER)", "client.flush()", range(0, 100, 2)),
        ("None", "client.track('starts-it', USER)", range(0, 400, 5)),
    ],
)
def test_wherever_a_handlers_exit_lands_the_last_events_are_delivered(before, call, moments):
    """Python runs a handler as a function begins, and after a call of a built-in."""
    out, _ = run_script(
        f"""
        import gc, itertools, warnings
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        sys.unraisablehook = lambda _: None  # Python drops an exit that lands in a finaliser.
        gc.disable()

        def exit_in_time(frame, event, argument):
            if event == "c_return" and argument.__name__ == "__enter__":
                return  # Only Python 3.14 runs a handler here, and never releases the lock.
            if event in ("call", "c_return") and next(moments) == chosen:
                raise SystemExit

        OpenFeature().get_sync_client().flush()  # The background loop is there from now on.
        exits = 0
        for chosen in {moments}:
            store = Purchases(delivery=Delivery(flush_interval=FOR_EVER))
            api = OpenFeature(Flags(), exporters=[store], shutdown_timeout=FOR_EVER)
            client, moments = api.get_sync_client(), itertools.count()
            {before}
            time.sleep(0.003)  # The lane's workers go to sleep, so the call has to wake them.
            try:
                sys.setprofile(exit_in_time)
                {call}
                sys.setprofile(None)
            except SystemExit:
                exits += 1
            client.track("last", USER)
            assert client.flush(60) and "last" in store.names, chosen
            anyio.run(api.stop, 0.2)
        print(exits > 10)
        """
    )
    assert out == ["True"]
