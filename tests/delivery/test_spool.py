import math
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import anyio
import pytest

from aioopenfeature import EvaluationContext, Reason, TrackingEventDetails
from aioopenfeature.errors import PermanentError, ProviderFatalError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.delivery.spools import drain, leave_backlog, size, spooled
from tests.support.sinks import (
    USER,
    BatchTracker,
    Slow,
    Store,
    Tracker,
    counts,
    never,
    numbered,
    received,
    run_script,
    start_script,
    track,
    warnings,
)

pytestmark = pytest.mark.anyio

AWKWARD = {
    "when": datetime(2026, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2))),
    "day": date(2026, 1, 2),
    "text": "2026-01-02",
    "whole": 1,
    "real": 1.0,
    "true": True,
    "none": None,
    "vast": 2**80,
    "infinite": math.inf,
    "lone": "\ud800\0é",
    "nested": {"list": [1, {"day": date(2026, 1, 3)}]},
}


async def test_a_stop_leaves_events_pending_and_the_next_start_delivers_them(tmp_path):
    store = Store(stalled=True)
    api = spooled(tmp_path / "new" / "spool", store, timeout=0)
    for run in (1, 2):
        async with api:
            await track(api, run)
        assert counts(api) == (0, 0, 0, run)
        assert not await api.flush()
    store.release()
    async with api:
        assert await api.flush(60)
    assert (store.names, counts(api)) == (["1", "2"], (2, 0, 0, 0))
    assert list((tmp_path / "new" / "spool").iterdir()) == []


async def test_events_come_back_with_their_ids_times_and_types(tmp_path):
    flag = InMemoryFlag("v", {"v": {"sizes": [1, 2.0]}}, {"version": 2})
    before = Store(stalled=True)
    async with spooled(tmp_path, before, provider=InMemoryProvider({"f": flag}), timeout=0) as api:
        client, context = api.get_client("shop"), EvaluationContext("ann", AWKWARD)
        await client.get_object_value("f", {}, context)
        await client.get_boolean_value("missing", False)
        await client.track("buy", context, TrackingEventDetails(0, AWKWARD))
        await api.flush(0)
        await before.until(lambda: sum(map(len, before.calls)) == 3)
    _, after = await drain(tmp_path)
    assert repr(after.events) == repr([event for call in before.calls for event in call])
    assert after.events[0].reason is Reason.STATIC


async def test_a_spool_of_format_1_is_read_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "spool_format_1", tmp_path, dirs_exist_ok=True)
    api, store = await drain(tmp_path)
    exposure, purchase = store.events
    assert (exposure.flag_key, exposure.variant, exposure.value) == ("flag", "on", True)
    assert (purchase.name, purchase.domain) == ("buy", "shop")
    assert purchase.details == TrackingEventDetails(9.5, AWKWARD)
    assert purchase.context == exposure.context == EvaluationContext("ann", AWKWARD)
    assert purchase.timestamp.astimezone(UTC).year == 2026
    assert counts(api) == (2, 0, 0, 0)


async def test_an_integer_too_long_to_write_costs_only_itself(tmp_path):
    async with spooled(tmp_path, Store(stalled=True), timeout=0) as api:
        await api.get_client().track("a", USER, {"n": 10**5000})
        await api.get_client().track("b", USER, {"day": AWKWARD["day"]})
    _, store = await drain(tmp_path)
    assert [dict(e.details.attributes) for e in store.events] == [
        {},
        {"day": AWKWARD["day"]},
    ]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("wait", ["assert await api.persist()", "pass"])
async def test_what_was_persisted_survives_kill_9(tmp_path, backend, wait, anyio_backend):
    source = f"""
        async def main():
            provider, store = Tracker(stalled=True), Store(stalled=True)
            api = OpenFeature(provider, exporters=[store], delivery=Delivery(spool=sys.argv[1]))
            await track(api, *range(2000))
            {wait}
            print("tracked")
            threading.Event().wait()  # Writing to disk needs neither a call nor the loop.
        run(main)
    """
    with start_script(source, tmp_path, backend=backend) as process:
        assert process.stdout.readline() == "tracked\n"
        while wait == "pass" and events_on_disk(tmp_path) < 4000:
            await anyio.lowlevel.checkpoint()
        process.kill()
    provider, store = BatchTracker(), Store()
    async with spooled(tmp_path, store, provider=provider, max_concurrency=1):
        pass
    assert store.names == numbered(2000)
    assert store.events == provider.events


def events_on_disk(directory):
    total = 0
    for path in directory.glob("*.sqlite3"):
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
                total += db.execute("SELECT total(events) FROM chunks").fetchone()[0]
        except sqlite3.OperationalError:  # It is being made.
            pass
    return total


async def test_a_live_workers_backlog_is_left_alone_and_a_dead_ones_is_adopted_once(tmp_path):
    source = """
        async def main():
            api = OpenFeature(exporters=[Store(stalled=True)], delivery=Delivery(spool=sys.argv[1]))
            await track(api, *range(3000))
            print(await api.persist())
            await never()
        run(main)
    """
    shared = Store()
    others = [spooled(tmp_path, Store(*[shared.receive] * 100)) for _ in range(3)]
    with start_script(source, tmp_path) as process:
        try:
            assert process.stdout.readline() == "True\n"
            for api in others:
                await api.start()
                assert counts(api) == (0, 0, 0, 0)
        finally:
            process.kill()
    await shared.until(lambda: len(shared.events) >= 3000)
    for api in others:
        await api.stop()
    assert sorted(counts(api)[0] for api in others) == [0, 0, 3000]
    assert sorted(shared.names, key=int) == numbered(3000)


async def test_a_backlog_that_another_process_took_leaves_the_count(tmp_path):
    api = await leave_backlog(tmp_path, "abc")
    await drain(tmp_path)
    async with api:
        assert counts(api) == (0, 0, 0, 0)


async def test_a_backlog_belongs_to_its_name_and_one_with_no_sink_is_kept(tmp_path, caplog):
    for name in ("a/../b", "a-b", "gone"):
        await leave_backlog(tmp_path, [name], name=name)
    sinks = [Store(name="a-b"), Store(name="a/../b")]
    async with spooled(tmp_path, *sinks):
        pass
    assert [sink.names for sink in sinks] == [["a-b"], ["a/../b"]]
    assert "holds 1 event(s) for 'gone', which is not configured" in warnings(caplog)[-1]
    assert (await drain(tmp_path, name="gone"))[1].names == ["gone"]


def test_equal_names_are_refused(tmp_path):
    with pytest.raises(ValueError, match="two exporters are named 'store'"):
        spooled(tmp_path, Store(), Store())


async def test_a_clean_stop_leaves_nothing_that_was_settled(tmp_path):
    provider = Tracker(None, PermanentError(), None, never)
    async with spooled(tmp_path, provider=provider, max_concurrency=1, timeout=0) as api:
        await track(api, *range(6))
        await provider.until(lambda: len(provider.calls) == 4)
    assert counts(api, "provider") == (2, 0, 1, 3)
    async with spooled(tmp_path, provider=(provider := Tracker())):
        pass
    assert provider.names == ["3", "4", "5"]


async def test_a_large_batch_is_not_sent_again_by_the_next_start(tmp_path):
    store = Store(stalled=True)
    async with spooled(tmp_path, store, batch_size=9000, flush_interval=3600) as api:
        await track(api, *range(9000))
        await store.until(lambda: store.calls)
        store.release()
        await store.until(lambda: store.events)
        await anyio.wait_all_tasks_blocked()
    assert [len(call) for call in store.calls] == [9000]
    assert counts(api) == (9000, 0, 0, 0)
    _, after = await drain(tmp_path)
    assert len(after.events) == 0


async def test_retries_go_on_past_retry_for(tmp_path):
    store = Store(OSError(), OSError(), OSError())
    async with spooled(tmp_path, store, retry_for=0) as api:
        await track(api, "a")
        assert await api.flush()
    assert len(store.calls) == 4


async def test_a_fatal_provider_does_not_cost_its_backlog(tmp_path):
    async with spooled(tmp_path, provider=Tracker(stalled=True), timeout=0) as api:
        await track(api, "a")
    with pytest.raises(ProviderFatalError):
        await spooled(tmp_path, provider=Slow(ProviderFatalError(), ready=True)).start()
    async with spooled(tmp_path, provider=(provider := Tracker())):
        pass
    assert provider.names == ["a"]


@pytest.mark.slow
async def test_a_backlog_far_beyond_the_queue_arrives_in_order_and_its_space_comes_back(tmp_path):
    store = Store(stalled=True)
    async with spooled(tmp_path, store, queue_size=1000, max_concurrency=1) as api:
        for start in range(0, 20_000, 1000):
            await track(api, *range(start, start + 1000))
            assert await api.persist()
        assert counts(api) == (0, 0, 0, 20_000)
        assert size(tmp_path) > 1e6
        store.release()
        assert await api.flush()
        while size(tmp_path) > 100_000:
            await anyio.to_thread.run_sync(size, tmp_path)
    assert store.names == numbered(20_000)


@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize("overflow", ["drop_newest", "drop_oldest"])
async def test_the_disk_is_bounded_and_the_policy_applies(tmp_path, overflow, concurrency):
    store, limit = Store(stalled=True), 500_000
    options = {"spool_max_bytes": limit, "overflow": overflow, "max_concurrency": concurrency}
    async with spooled(tmp_path, store, batch_size=100, **options) as api:
        answers = []
        for start in range(0, 20_000, 500):
            await track(api, *range(start, start + 500))
            answers.append(await api.persist())
            assert size(tmp_path) <= limit
        store.release()
    delivered, dropped, failed, pending = counts(api)
    assert (failed, pending, delivered) == (0, 0, len(set(store.names)))
    assert delivered > 2000
    assert dropped > 10_000
    if overflow == "drop_newest":
        assert sorted(store.names, key=int)[:2000] == numbered(2000)
        assert (answers[0], answers[-1]) == (True, False)
    else:
        assert sorted(store.names, key=int)[-2000:] == numbered(18_000, 20_000)


async def test_wait_loses_nothing_to_a_full_spool(tmp_path):
    store = Store(stalled=True)
    options = {"spool_max_bytes": 100_000, "overflow": "wait", "queue_size": 200}
    async with spooled(tmp_path, store, **options) as api, anyio.create_task_group() as group:
        group.start_soon(track, api, *range(5000))
        await store.until(lambda: store.in_flight)
        while await api.persist(0.1):
            await anyio.lowlevel.checkpoint()
        assert counts(api)[3] < 5000
        store.release()
    assert counts(api) == (5000, 0, 0, 0)


async def test_an_oversized_event_is_failed_before_it_reaches_the_disk(tmp_path):
    async with spooled(tmp_path, store := Store(), max_event_bytes=1000) as api:
        await track(api, "a", "x" * 2000, "b")
    assert (store.names, counts(api)) == (["a", "b"], (2, 0, 1, 0))


def test_a_full_disk_falls_back_to_memory_and_recovers(tmp_path, backend):
    out, log = run_script(
        """
        import resource
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)

        async def main():
            store = Store(stalled=True)
            async with OpenFeature(exporters=[store], delivery=Delivery(spool=sys.argv[1])) as api:
                await track(api, "before")
                print(await api.persist())
                resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited[1]))
                await track(api, *range(15_000))
                print(await api.persist())
                store.release()
                print(await api.flush())
                resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
                store.stalled, extra = True, 0
                while not extra or not await api.persist():
                    store.release()
                    await api.flush()
                    store.stalled, extra = True, extra + 1
                    await track(api, "after")
                store.release()
            print(len(set(e.id for e in store.events)) - extra, counts(api)[1:])
        run(main)
        """,
        tmp_path,
        backend=backend,
    )
    assert out == ["True", "False", "True", "15001 (0, 0, 0)"]
    assert ["wait in memory only" in line for line in log] == [True]


async def test_a_spool_that_cannot_be_a_directory_fails_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cannot use .*file as the spool: it is not a directory"):
        await spooled(tmp_path / "file", Store()).start()


def garble(path):
    path.write_bytes(b"not a database" * 1000)


def truncate(path):
    path.write_bytes(path.read_bytes()[:20_000])


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data.replace(b'"1234"', b'"1235"'))


@pytest.mark.parametrize("damage", [garble, truncate, flip_a_bit])
async def test_a_damaged_file_is_set_aside_and_the_application_starts(tmp_path, caplog, damage):
    await leave_backlog(tmp_path, range(3000))
    [path] = tmp_path.glob("*.sqlite3")
    damage(path)
    async with spooled(tmp_path, store := Store()) as api:
        await track(api, "new")
    assert "new" in store.names
    assert len(set(store.names)) == len(store.names) == counts(api)[0]
    assert [path.suffix for path in tmp_path.iterdir()] == [".damaged"]
    assert "set aside" in " ".join(warnings(caplog))
    if damage is flip_a_bit:  # Only the one chunk is lost, and it is counted.
        assert 0 < counts(api)[2] == 3001 - len(store.names) <= 500


async def test_a_newer_format_is_refused_by_name_and_left_as_it_is(tmp_path, caplog):
    await leave_backlog(tmp_path, "a")
    [path] = tmp_path.glob("*.sqlite3")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    _, store = await drain(tmp_path)
    assert (store.names, path.read_bytes()) == ([], before)
    assert [f"{path} has spool format 2" in line for line in warnings(caplog)] == [True]


async def test_a_file_whose_owner_died_while_making_it_is_cleared_away(tmp_path, caplog):
    await leave_backlog(tmp_path, "a")
    next(tmp_path.glob("*.sqlite3")).write_bytes(b"")
    await drain(tmp_path)
    assert (list(tmp_path.iterdir()), warnings(caplog)) == ([], [])


async def test_files_are_private_to_their_owner(tmp_path):
    async with spooled(tmp_path / "spool", Store(stalled=True), timeout=0) as api:
        await track(api, "a")
        await api.persist()
        modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")]
    assert sorted(modes) == [0o600] * 4 + [0o700]


def test_a_script_with_no_loop_leaves_what_its_sink_does_not_take_in_the_spool(tmp_path):
    setup = "api = OpenFeature(exporters=[{}], delivery=Delivery(spool=sys.argv[1]))\n"
    down, up = setup.format("Store(*[OSError()] * 99, name='Printer')"), setup.format("Printer()")
    out, log = run_script(down + "api.get_client().track_nowait('a', USER)", tmp_path)
    assert (out, ["will be retried" in line for line in log]) == ([], [True])
    out, log = run_script(up + "api.get_client().track_nowait('b', USER)", tmp_path)
    assert (sorted(received(out)), log) == (["a", "b"], [])


async def test_a_backlog_passes_to_the_next_sink_of_its_name_and_is_counted_once(tmp_path, caplog):
    new = Tracker()
    async with spooled(tmp_path, provider=Tracker(stalled=True), timeout=0.05) as api:
        await track(api, *range(10))
        await api.set_provider(new)
        await new.until(lambda: len(new.events) == 10)
    assert counts(api, "provider") == (10, 0, 0, 0)
    assert ["10 spooled event(s) now go to" in line for line in warnings(caplog)] == [True]


async def test_persist_is_false_once_for_events_that_never_reached_the_disk(tmp_path):
    async with spooled(tmp_path, Store(), max_event_bytes=1000) as api:
        await track(api, "x" * 2000)
        await api.flush()
        assert not await api.persist()
        await track(api, "a")
        assert await api.persist()
