"""Exits, interrupts, forks and changes of loop, each in a real process."""

import signal

import pytest

from tests.support.sinks import numbered, received, run_script, start_script


def test_a_script_that_never_stops_its_instance_still_delivers(backend):
    out, log = run_script(
        """
        class Vendor(Flags):
            async def track(self, name, context, details):
                await anyio.sleep(0.01)
                print("got provider")

        async def main():
            client = OpenFeature(Vendor(), exporters=[Printer(kinds="tracking")]).get_client()
            await client.get_boolean_value("flag", False, USER)
            await client.track("exporter", USER)
        run(main)
        """,
        backend=backend,
    )
    assert (sorted(received(out)), log) == (["exporter", "provider"], [])


@pytest.mark.parametrize("ending", ["sys.exit(0)", "raise KeyboardInterrupt", "raise KeyError"])
def test_an_exception_straight_after_the_first_track_still_delivers(backend, ending):
    out, log = run_script(
        f"""
        async def main():
            await track(OpenFeature(exporters=[Printer()]), "a")
            {ending}
        try:
            run(main)
        except (KeyboardInterrupt, KeyError):
            pass
        """,
        backend=backend,
    )
    assert (received(out), log) == (["a"], [])


def test_the_loops_end_lets_calls_finish_and_never_repeats_a_track(backend):
    out, log = run_script(
        """
        async def a_moment(_):
            await anyio.sleep(0.2)

        provider, store = Tracker(a_moment), Store(a_moment, delivery=Delivery(flush_interval=0))
        api = OpenFeature(provider, exporters=[store])

        async def main():
            await track(api, "a")
            await store.until(lambda: store.calls)
            await provider.until(lambda: provider.calls)
        run(main)
        print(store.names, counts(api), len(provider.calls), counts(api, "provider"))
        """,
        backend=backend,
    )
    assert (out, log) == (["['a'] (1, 0, 0, 0) 1 (1, 0, 0, 0)"], [])


def test_what_cannot_be_delivered_gets_one_warning_with_its_number(backend):
    _, log = run_script(
        """
        api = OpenFeature(exporters=[Store(stalled=True)], shutdown_timeout=0.1)
        async def main():
            await track(api, *range(37))
        run(main)
        """,
        backend=backend,
    )
    assert ["37 event(s) undelivered" in line for line in log] == [True]


@pytest.mark.parametrize(
    ("sink", "keep", "delivered"),
    [
        ("Printer()", "pass", 5),
        ("Printer()", "del api; import gc; gc.collect()", 0),
        ("Store(stalled=True)", "pass", 0),
    ],
)
def test_events_that_no_loop_ever_saw_get_a_try_at_exit_or_are_reported(sink, keep, delivered):
    out, log = run_script(f"""
        api = OpenFeature(exporters=[{sink}], shutdown_timeout={60 if delivered else 0.1})
        for _ in range(5):
            api.get_client().track_nowait("a", USER)
        {keep}
    """)
    assert len(received(out)) == delivered
    assert ["5 event(s) undelivered" in line for line in log] == [True] * (not delivered)


@pytest.mark.parametrize("busy", ["await never()", "await track(api, 'more')"])
def test_ctrl_c_still_delivers(backend, busy):
    source = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        api = OpenFeature(exporters=[store := Store()], delivery=Delivery(flush_interval=3600))
        async def main():
            await track(api, *range(100))
            # The signal must find no import under way, such as that of anyio's backend.
            await store.until(lambda: store.log)
            await anyio.wait_all_tasks_blocked()
            print("ready")
            while True:
                {busy}
        if BACKEND == "trio":  # It then raises at a checkpoint, not at a line that chance picks.
            import trio
            main = trio.lowlevel.enable_ki_protection(main)
        try:
            run(main)
        except KeyboardInterrupt:
            print(*store.names[:100], counts(api)[2:], store.log)
    """
    with start_script(source, backend=backend) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        out, log = process.communicate(timeout=60)
    assert (out, log) == (" ".join(numbered(100)) + " (0, 0) ['open', 'close']\n", "")


def test_an_exit_from_a_signal_handler_is_not_taken_for_a_sinks_failure():
    out, _ = run_script("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

        async def terminate(_):
            signal.raise_signal(signal.SIGTERM)

        store = Store(terminate, delivery=Delivery(flush_interval=0))
        async def main():
            await track(OpenFeature(exporters=[store]), "a")
            await never()
        try:
            run(main)
        finally:
            print(store.names)
    """)
    assert out == ["['a']"]


def test_a_sink_hung_in_a_thread_does_not_keep_the_process_from_exiting(backend):
    _, log = run_script(
        """
        from aioopenfeature._concurrency import durations
        durations.LEAST_RESERVE = durations.MOST_RESERVE = 2.0  # As `time_to_close` does.

        class Hung(Flags):
            def track(self, *_):
                threading.Event().wait()

        async def main():
            async with OpenFeature(Hung(), shutdown_timeout=0.1) as api:
                await track(api, *range(100))
        run(main)
        """,
        backend=backend,
    )
    assert log == ["provider: 100 event(s) dropped: the stop's time ran out"]


def test_one_instance_serves_many_loops_of_either_kind():
    out, log = run_script("""
        provider, store = Slow(ready=True), Store(kinds="tracking")
        api = OpenFeature(provider, exporters=[store])
        client = api.get_client()

        async def handler():
            assert await client.get_boolean_value("flag", False, USER)
            await client.track("a", USER)

        for BACKEND in ("asyncio", "trio") * 5:
            run(handler)
            client.track_nowait("between", USER)
        run(api.stop)
        print(counts(api), counts(api, "provider"), provider.log == ["initialize", "shutdown"] * 11)
    """)
    assert (out, log) == (["(20, 0, 0, 0) (20, 0, 0, 0) True"], [])


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "run(api.stop)", "run(swap)"])
def test_a_provider_that_starts_only_once_is_shut_down_once_and_last(backend, ending):
    out, log = run_script(
        f"""
        class Once(Slow):
            def _final_shutdown(self):
                print("shutdown")
            shutdown = _final_shutdown

        api = OpenFeature(provider := Once(ready=True))
        async def job():
            print(await api.get_client().get_boolean_value("flag", False), provider.log)
        async def swap():
            await api.set_provider(Flags())
        run(job)
        run(job)
        {ending}
        """,
        backend=backend,
    )
    assert (out, log) == (["True ['initialize']"] * 2 + ["shutdown"], [])


def test_queues_outlive_a_loop_that_could_not_empty_them(backend):
    out, _ = run_script(
        """
        store = Store(stalled=True)
        api = OpenFeature(exporters=[store], shutdown_timeout=0.05)
        async def first():
            await track(api, "a", "b")
        run(first)
        store.stalled = False
        async def second():
            print(await api.flush(60), store.names)
        run(second)
        """,
        backend=backend,
    )
    assert out == ["True ['a', 'b']"]


@pytest.mark.parametrize("close", ["loop.close()", "pass"])
def test_a_loop_that_was_left_without_cancelling_its_tasks_is_taken_over(close):
    out, log = run_script(f"""
        import gc, warnings
        warnings.simplefilter("ignore", ResourceWarning)  # Of the loop that is left open.
        store = Store(never, delivery=Delivery(flush_interval=0))
        api = OpenFeature(Tracker(), exporters=[store])
        async def first():
            await track(api, "a")
            await store.until(lambda: store.calls)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(first())
        {close}
        print(asyncio.run(api.flush(60)), store.names)
        gc.collect()
        if not loop.is_closed():
            loop.run_until_complete(asyncio.sleep(0.01))
        loop = asyncio.new_event_loop()
        loop.run_until_complete(track(api, "left behind"))
        print(counts(api)[:3])
        async def show(events):
            print(events[0].name)
        store.script.append(show)
    """)
    assert (out, log) == (["True ['a']", "(1, 0, 0)", "left behind"], [])


FORK = """
    import multiprocessing
    api = OpenFeature(exporters=[Printer()], delivery=Delivery(flush_interval=3600, spool={spool}))

    async def child_main():
        await track(api, "child")

    def child():
        thread = threading.Thread(target=run, args=[child_main])  # trio allows one run a thread.
        thread.start()
        thread.join()
        print("child", counts(api, "Printer"))

    def fork():
        for _ in range(2):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            assert process.exitcode == 0

    api.get_client().track_nowait("preload", USER)
    fork()

    async def main():
        await track(api, "parent")
        await api.persist()
        fork()
        await track(api, "parent")
    run(main)
"""


@pytest.mark.parametrize("spooled", [False, True])
def test_a_forked_child_delivers_its_own_events_and_never_the_parents(backend, spooled, tmp_path):
    out, log = run_script(
        FORK.format(spool=repr(str(tmp_path)) if spooled else None), backend=backend
    )
    assert sorted(received(out)) == ["child"] * 4 + ["parent"] * 2 + ["preload"]
    assert len({line.split()[2] for line in out if line.startswith("got")}) == 7
    assert out.count("child (1, 0, 0, 0)") == 4
    assert log == []


@pytest.mark.parametrize("spooled", [False, True])
def test_a_child_that_exits_normally_closes_nothing_of_the_parents(spooled, tmp_path):
    out, log = run_script(f"""
        class Closing(Printer):
            async def close(self):
                print("closed")

        spool = {str(tmp_path) if spooled else None!r}
        delivery = Delivery(flush_interval=3600, spool=spool)
        api = OpenFeature(exporters=[Closing()], delivery=delivery)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(track(api, "parent"))
        loop.run_until_complete(api.persist())
        files = sorted(os.listdir({str(tmp_path)!r}))
        if os.fork() == 0:
            sys.exit(0)
        os.wait()
        assert files == sorted(os.listdir({str(tmp_path)!r}))
        loop.run_until_complete(api.stop())
        loop.close()
    """)
    assert ([line.split()[0] for line in out], log) == (["got", "closed"], [])


def test_a_task_that_tracks_as_it_cleans_up_at_the_loops_end_is_waited_for():
    out, log = run_script("""
        api = OpenFeature(exporters=[Printer()])
        async def background():
            try:
                await never()
            finally:
                await asyncio.sleep(0.05)
                await track(api, "goodbye")
        async def main():
            await api.start()
            main.task = asyncio.create_task(background())
            await asyncio.sleep(0)
        run(main)
    """)
    assert (received(out), log) == (["goodbye"], [])


def test_a_track_too_late_for_any_task_raises_nothing_and_is_delivered_at_exit():
    out, log = run_script(
        """
        api = OpenFeature(exporters=[Printer()])
        async def generator():
            try:
                yield
            finally:
                api.get_client().track_nowait("late", USER)
        async def main():
            main.kept = generator()
            await anext(main.kept)
        run(main)
        """,
        backend="trio",
    )
    assert (received(out), log) == (["late"], [])


def test_track_nowait_from_a_signal_handler_wakes_the_loop(backend):
    out, _ = run_script(
        """
        import signal
        api = OpenFeature(provider := Tracker())
        signal.signal(signal.SIGALRM, lambda *_: api.get_client().track_nowait("a", USER))
        async def main():
            await api.start()
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            await provider.until(lambda: provider.calls)
            print(provider.names)
        run(main)
        """,
        backend=backend,
    )
    assert out == ["['a']"]


@pytest.mark.parametrize("spooled", [False, True])
def test_a_multiprocessing_child_with_no_loop_delivers_its_events(spooled, tmp_path):
    out, log = run_script(f"""
        import multiprocessing
        spool = {str(tmp_path) if spooled else None!r}
        api = OpenFeature(exporters=[Printer()], delivery=Delivery(spool=spool))
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=api.get_client().track_nowait, args=("child", USER))
        child.start()
        child.join()
        run(api.flush)
    """)
    assert (received(out), log) == (["child"], [])
