"""Full disks, slow disks, killed processes and other writers: nothing torn, lost or doubled."""

import json
import signal
import threading

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import PartialError, RetryableError
from aioopenfeature.exporters import FileExporter
from aioopenfeature.exporters._files import disk, parts
from tests.exporters.files.support import (
    both,
    files,
    full_disk,
    ids,
    output,
    parse,
    purchase,
    python,
    rows,
)

FIXED = "{kind}.{format}"


@pytest.mark.slow
def test_a_write_that_the_kernel_cuts_short_leaves_no_torn_line(tmp_path, options):
    script = """
import anyio, pathlib, resource
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters import FileExporter
from tests.exporters.files.support import purchase
folder = pathlib.Path(args[0])
exporter = FileExporter(folder, **args[1])
anyio.run(exporter.export, [purchase()])
before = {path: path.read_bytes() for path in folder.iterdir()}
batch = [purchase(f"user-{number}") for number in range(2_000)]
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, limits[1]))
try:
    anyio.run(exporter.export, batch)
except RetryableError as error:
    print(error)
assert {path: path.read_bytes() for path in folder.iterdir()} == before
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
anyio.run(exporter.export, batch)
"""
    assert "File too large" in output(python(script, tmp_path, options))
    assert len(set(found := ids(rows(tmp_path)))) == len(found) == 2_001


@pytest.mark.anyio
async def test_a_full_disk_is_retryable_and_leaves_no_empty_file(tmp_path, options):
    with full_disk(), pytest.raises(RetryableError, match="No space left on device"):
        await FileExporter(tmp_path, **options).export(both(3))
    assert files(tmp_path) == []


@pytest.mark.anyio
async def test_a_directory_that_worked_and_then_fails_is_an_outage(tmp_path):
    exporter = FileExporter(folder := tmp_path / "events")
    await exporter.open()
    folder.rmdir()
    folder.touch()
    for call in (exporter.open, lambda: exporter.export([purchase()])):
        with pytest.raises(RetryableError, match="cannot write to the directory"):
            await call()


@pytest.mark.anyio
async def test_a_failure_of_the_second_file_does_not_double_the_first(tmp_path, options):
    exporter, events = FileExporter(tmp_path, **options), both(3)
    with full_disk(after=1), pytest.raises(PartialError) as caught:
        await exporter.export(events)
    assert sorted(caught.value.retry) == ids(e for e in events if e.kind == "feature")
    assert not caught.value.rejected
    await exporter.export(events)  # All of them, as when the lane never heard the answer.
    assert ids(rows(tmp_path)) == ids(events)


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_write_that_outlasts_the_timeout_is_not_repeated(tmp_path, options, monkeypatch):
    write, recovered = disk._write, threading.Event()

    def hang(file, data):
        assert not data or recovered.wait(60)
        write(file, data)

    monkeypatch.setattr(disk, "_write", hang)
    exporter = FileExporter(tmp_path, **options, delivery=Delivery(timeout=0.3))
    async with OpenFeature(exporters=[exporter], shutdown_timeout=60) as api:
        for _ in range(10):
            await api.get_client().track("purchase")
        while not api.stats()[exporter.name].retried:
            await api.flush(0.05)
        recovered.set()
        assert await api.flush(60)
    assert api.stats()[exporter.name].delivered == len(rows(tmp_path)) == 10


def test_a_write_that_outlasts_its_loop_is_not_repeated(tmp_path, options, monkeypatch):
    write, begun, recovered = disk._write, threading.Event(), threading.Event()
    exporter, events = FileExporter(tmp_path, **options), both(3)

    def hang(file, data):
        begun.set()
        assert recovered.wait(60)
        write(file, data)

    async def give_up():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(exporter.export, events)
            await anyio.to_thread.run_sync(begun.wait, 60)
            tasks.cancel_scope.cancel()

    monkeypatch.setattr(disk, "_write", hang)
    anyio.run(give_up)
    recovered.set()
    anyio.run(exporter.close)
    assert ids(rows(tmp_path)) == ids(events)
    anyio.run(exporter.open)
    anyio.run(exporter.export, events := [*events, purchase()])
    assert ids(rows(tmp_path)) == ids(events)


@pytest.mark.anyio
async def test_a_batch_of_large_events_is_sent_in_halves(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_BATCH_BYTES", 10_000)
    exporter, sizes = FileExporter(tmp_path), []
    write = disk._write
    monkeypatch.setattr(disk, "_write", lambda f, data: (sizes.append(len(data)), write(f, data)))
    async with OpenFeature(exporters=[exporter]) as api:
        for size in [3_000] * 20 + [50_000]:
            await api.get_client().track("purchase", None, {"text": "x" * size})
    assert len(set(ids(rows(tmp_path)))) == len(rows(tmp_path)) == 21
    assert sorted(sizes)[-2] <= 10_003


def test_flushed_events_outlive_a_kill(tmp_path, options):
    script = """
import anyio, os, signal
from aioopenfeature import OpenFeature
from aioopenfeature.exporters import FileExporter
async def main():
    async with OpenFeature(exporters=[FileExporter(args[0], **args[1])]) as api:
        for _ in range(2):
            for _ in range(50):
                await api.get_client().track("purchase")
            assert await api.flush()
        os.kill(os.getpid(), signal.SIGKILL)
anyio.run(main)
"""
    output(python(script, tmp_path, options), -signal.SIGKILL)
    assert len(rows(tmp_path)) == 100


@pytest.mark.anyio
async def test_nothing_is_added_to_a_file_that_a_killed_writer_tore(tmp_path, text_options):
    await FileExporter(tmp_path, **text_options, filename=FIXED).export([purchase(), purchase()])
    (torn,) = tmp_path.iterdir()
    torn.write_bytes(left := torn.read_bytes()[:-30])
    await FileExporter(tmp_path, **text_options, filename=FIXED).export(events := [purchase()])
    assert torn.read_bytes() == left
    (new,) = set(tmp_path.iterdir()) - {torn}
    assert ids(parse(new.name, new.read_bytes())) == ids(events)


@pytest.mark.slow
@pytest.mark.parametrize("filename", [FIXED, "{kind}-{timestamp}-{id}.{format}"])
def test_processes_on_one_directory_never_mix_or_overwrite(tmp_path, options, filename):
    # Writing a little at a time, as a slow disk does, makes every missing lock show.
    script = """
import anyio, time
from aioopenfeature.exporters import FileExporter
from aioopenfeature.exporters._files import disk
from tests.exporters.files.support import both, ids
write = disk._write
def in_halves(file, data):
    write(file, data[: len(data) // 2])
    time.sleep(0.001)
    write(file, data[len(data) // 2 :])
disk._write = in_halves
exporter, batches = FileExporter(args[0], **args[1]), [both(10) for _ in range(40)]
async def main():
    for batch in batches:
        await exporter.export(batch)
print(flush=True)
input()
anyio.run(main)
print(json.dumps(ids(sum(batches, []))))
"""
    settings = {**options, "filename": filename, "rotate_bytes": 50_000}
    writers = [python(script, tmp_path, settings) for _ in range(2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    sent = [id for writer in writers for id in json.loads(output(writer))]
    assert ids(rows(tmp_path)) == sorted(sent)


def test_a_forked_child_writes_its_own_file(tmp_path):
    script = """
import anyio, os
from aioopenfeature import OpenFeature
from aioopenfeature.exporters import FileExporter
api = OpenFeature(exporters=[FileExporter(args[0])])
async def send(user):
    await api.get_client().track("purchase", {"targetingKey": user})
    assert await api.flush(60)
anyio.run(send, "parent")
if os.fork() == 0:
    anyio.run(send, "child")
    os._exit(0)
os.wait()
anyio.run(send, "parent")
"""
    output(python(script, tmp_path))
    users = [[r["userKey"] for r in parse(p.name, p.read_bytes())] for p in tmp_path.iterdir()]
    assert sorted(users) == [["child"], ["parent", "parent"]]
