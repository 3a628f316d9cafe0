"""A spool whose disk fills up, whose files are removed, or that many dead workers have left."""

import io
import shutil
import subprocess
import sys
import tarfile

import anyio
import pytest

from aioopenfeature import (
    Delivery,
    EvaluationContext,
    FlagResolutionDetails,
    OpenFeature,
    Split,
    TrackingEventDetails,
)
from aioopenfeature.errors import PermanentError
from tests.delivery.spools import drain, fill, leave_backlog, on_disk, restore, small_disk, spooled
from tests.spec.support import Stub
from tests.support.pages import ROOT
from tests.support.sinks import (
    Store,
    broken,
    counts,
    eventually,
    numbered,
    raising,
    run_script,
    start_script,
    track,
    warnings,
)

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def anyio_backend():
    """The spool's thread does this work, on whichever loop."""
    return "asyncio"


@pytest.fixture
def disk():
    with small_disk(2) as disk:
        if disk is None:
            pytest.skip("a full disk needs a tmpfs, which only root on Linux can mount")
        yield disk


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_backlog_that_filled_the_disk_drains_once_and_gives_the_space_back(disk, restarts):
    store, total = Store(stalled=True), 0
    async with spooled(disk, store, timeout=0) as api:
        while await api.persist(60):
            await track(api, *range(total, total := total + 500))
        fill(disk)
        if not restarts:
            store.release()
            assert await api.flush(60)
    if restarts:
        total -= counts(api)[1]
        api, store = await drain(disk)
    assert sorted(store.names, key=int)[: total - 500] == numbered(total - 500)
    assert counts(api) == (total, 0, 0, 0) == (len(store.names), 0, 0, 0)
    assert [path.name for path in disk.iterdir()] == ["ballast"]


async def test_a_disk_with_no_free_block_at_the_start_still_drains_every_file(disk):
    await leave_backlog(disk, range(2000))
    fill(disk)
    async with spooled(disk, store := Store()) as api:
        await track(api, *range(2000, 2010))
    assert (sorted(store.names, key=int), on_disk(disk)) == (numbered(2010), {})


async def test_what_passed_a_full_disk_by_is_written_when_there_is_room_again(disk):
    ballast = fill(disk)
    async with spooled(disk, Store(stalled=True), timeout=0, flush_interval=3600) as api:
        await track(api, *range(10))
        assert not await api.persist(60)
        ballast.unlink()
        await eventually(lambda: on_disk(disk) == {None: 10})
        assert await api.persist(60)
    assert (await drain(disk))[1].names == numbered(10)


async def test_what_is_being_retried_is_written_too_when_there_is_room_again(disk):
    ballast, store = fill(disk), broken(raising(ConnectionError))
    async with spooled(disk, store, timeout=0, flush_interval=0) as api:
        await track(api, *range(10))
        await store.until(lambda: store.calls)
        ballast.unlink()
        with anyio.fail_after(60):
            while not await api.persist(60):
                await api.flush(0.1)
        assert on_disk(disk) == {None: 10}


async def test_a_stop_writes_what_passed_the_disk_by_if_there_is_room_by_then(disk):
    ballast = fill(disk)
    async with spooled(disk, Store(stalled=True), timeout=0) as api:
        await track(api, *range(10))
        assert not await api.persist(60)
        ballast.unlink()
    assert (counts(api), on_disk(disk)) == ((0, 0, 0, 10), {None: 10})


async def test_what_a_full_disk_cannot_set_aside_is_not_deleted(disk):
    await leave_backlog(disk, range(10))
    ballast = fill(disk)
    async with spooled(disk, broken(raising(PermanentError))) as api:
        pass
    assert counts(api) == (0, 0, 10, 0)
    ballast.unlink()
    restore(disk)
    assert (await drain(disk))[1].names == numbered(10)


def remove(directory, what):
    if what == "directory":
        return shutil.rmtree(directory)
    paths = list(directory.glob(what))
    assert paths
    for path in paths:
        path.unlink()


each_removal = pytest.mark.parametrize(
    "what", ["directory", "*", "*.sqlite3", "*-wal", "*-shm", "*.lock"]
)


@each_removal
@pytest.mark.parametrize("later", [0, 300])
async def test_persist_is_true_after_a_removal_only_for_events_that_survive_a_kill(
    tmp_path, what, later
):
    source = """
        async def main():
            delivery = Delivery(spool=sys.argv[1], queue_size=100, overflow="wait")
            async with OpenFeature(exporters=[Store(stalled=True)], delivery=delivery) as api:
                for names in (range(300), range(300, 300 + int(sys.argv[2]))):
                    await track(api, *names)
                    print(await api.persist(60))
                    await anyio.to_thread.run_sync(input)
        run(main)
        """
    with start_script(source, directory := tmp_path / "spool", later) as worker:
        assert worker.stdout.readline() == "True\n"
        remove(directory, what)
        print(file=worker.stdin, flush=True)
        assert worker.stdout.readline() == "True\n"
    assert sorted((await drain(directory))[1].names, key=int) == numbered(300 + later)


@each_removal
async def test_a_removal_just_before_a_stop_costs_nothing(tmp_path, what):
    async with spooled(directory := tmp_path / "spool", Store(stalled=True), timeout=0) as api:
        await track(api, *range(100))
        assert await api.persist(60)
        remove(directory, what)
    assert (await drain(directory))[1].names == numbered(100)


async def test_an_idle_spool_notices_a_removal_and_writes_its_events_again(tmp_path, caplog):
    async with spooled(directory := tmp_path / "spool", Store(stalled=True), timeout=0) as api:
        await track(api, *range(100))
        assert await api.persist(60)
        remove(directory, "directory")
        await eventually(lambda: on_disk(directory) == {None: 100})
    assert any("were removed" in text for text in warnings(caplog))


async def test_what_a_removed_file_of_an_earlier_run_held_is_delivered_or_counted(tmp_path):
    await leave_backlog(directory := tmp_path / "spool", range(3000))
    store = Store(stalled=True)
    async with spooled(directory, store, queue_size=100, max_concurrency=1) as api:
        await store.until(lambda: store.calls)
        remove(directory, "directory")
        await eventually(lambda: counts(api)[2] or on_disk(directory))
        store.release()
    delivered, dropped, failed, pending = counts(api)
    assert (store.names, delivered + failed, dropped, pending) == (numbered(delivered), 3000, 0, 0)
    assert not failed or "removed" in api.stats()["store"].last_error


async def test_the_files_of_many_dead_workers_need_only_a_few_descriptors(tmp_path):
    pytest.importorskip("resource", reason="this system cannot limit a process's descriptors")
    await leave_backlog(tmp_path / "one", ["old"])
    (file,) = (tmp_path / "one").glob("*.sqlite3")
    for number in range(150):
        shutil.copy(file, tmp_path / file.name.replace(".sqlite3", f"{number}.sqlite3"))
    out, log = run_script(
        """
        import resource

        async def main():
            store, delivery = Store(stalled=True), Delivery(spool=sys.argv[1])
            async with OpenFeature(exporters=[store], delivery=delivery) as api:
                await store.until(lambda: store.calls)
                for descriptor in [os.open(os.devnull, os.O_RDONLY) for _ in range(20)]:
                    os.close(descriptor)
                await track(api, "new")
                print(await api.persist(60), counts(api))
                store.release()
            print(counts(api))

        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        run(main)
        """,
        tmp_path,
    )
    assert (out, log) == (["True (0, 0, 0, 151)", "(151, 0, 0, 0)"], [])
    assert [path.name for path in tmp_path.iterdir()] == ["one"]


async def leave_an_experiment(directory):
    """Leave two exposures and a purchase, and return them."""
    made, answer = [], FlagResolutionDetails(True, None, None, "SPLIT", "on", {"version": 2})
    split = Split({"on": 1, "off": 0.5}, "unit")
    async with OpenFeature(
        Stub(FlagResolutionDetails(True, None, None, "SPLIT", "on", {"version": 2}, split=split)),
        exporters=[Store(stalled=True)],
        delivery=Delivery(spool=directory),
        exposure_attributes=["plan"],
        before_send=lambda event: made.append(event) or event,
        shutdown_timeout=0,
    ) as api:
        await api.set_provider(Stub(answer), "plain")
        ann = EvaluationContext("ann", {"plan": "pro", "seats": 3})
        await api.get_client().get_boolean_value("flag", False, ann)
        await api.get_client("plain").get_boolean_value("flag", False, ann)
        await api.get_client().track("buy", ann, TrackingEventDetails(9.5, {"items": [1]}))
    return made


async def test_an_exposure_keeps_its_split_and_its_attributes_through_the_spool(tmp_path):
    made = await leave_an_experiment(tmp_path)
    _, store = await drain(tmp_path)
    assert [event.to_dict() for event in store.events] == [event.to_dict() for event in made]
    split, plain, _ = store.events
    assert (split.split, plain.split) == (Split({"on": 1, "off": 0.5}, "unit"), None)
    assert split.flag_metadata == plain.flag_metadata == {"version": 2}
    assert "pro" in str(split.to_dict())
    assert "seats" not in str(split.to_dict())


async def test_the_first_release_reads_a_spool_of_today_whole(tmp_path):
    archive = subprocess.run(  # noqa: ASYNC221
        ["git", "archive", "758714c", "aioopenfeature"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("the first release is read from the git history, which this copy lacks")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    made = await leave_an_experiment(tmp_path / "spool")
    source = """if True:
        import asyncio
        from aioopenfeature import Delivery, Exporter, OpenFeature

        class Printer(Exporter):
            async def export(self, events):
                for e in events:
                    value = e.variant if e.kind == "feature" else e.details.value
                    print(e.id, e.timestamp, dict(e.context.attributes), value)

        async def main():
            assert not hasattr(Delivery(), "queue_bytes")
            exporter = Printer(name="store")
            async with OpenFeature(exporters=[exporter], delivery=Delivery(spool="spool")):
                pass
        asyncio.run(main())
        """
    done = await anyio.run_process([sys.executable, "-c", source], cwd=tmp_path)
    assert done.stdout.decode().splitlines() == [
        f"{event.id} {event.timestamp} {dict(event.context.attributes)} {value}"
        for event, value in zip(made, ["on", "on", 9.5], strict=True)
    ]
    assert (done.stderr, on_disk(tmp_path / "spool")) == (b"", {})


async def test_persist_is_false_for_an_event_that_a_stopped_instance_dropped(tmp_path):
    async with spooled(tmp_path, Store()) as api:
        pass
    await track(api, "late")
    assert (await api.persist(), counts(api)) == (False, (0, 1, 0, 0))


async def test_a_chunk_that_was_read_back_leaves_room_in_queue_bytes_for_new_events(tmp_path):
    await leave_backlog(tmp_path, ["x" * 4000] * 600)
    async with spooled(tmp_path, store := Store(stalled=True), queue_bytes=100_000) as api:
        await store.until(lambda: store.calls)
        await track(api, "new")
        store.release()
    assert counts(api) == (601, 0, 0, 0)
