import sys

import anyio
import pytest

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.exporters import FileExporter
from tests.exporters.files.support import needs_parquet, output, python
from tests.support.pages import ROOT, assert_shows, run


def values_in(path):
    if path.suffix == ".parquet":
        yield from needs_parquet().read_table(path, columns=["value"])["value"].to_pylist()
        return
    with path.open("rb") as file:
        if path.suffix == ".csv":
            next(file)
            yield from (line.split(b";")[5] for line in file)
        else:
            yield from (line.partition(b'"value":')[2].partition(b"}")[0] for line in file)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    ("format", "backend"),
    [("jsonl", "asyncio"), ("jsonl", "trio"), ("csv", "asyncio"), ("parquet", "asyncio")],
)
@pytest.mark.slow
def test_a_million_events_in_a_tight_loop_all_arrive_in_under_200_mb(tmp_path, format, backend):
    if format == "parquet":
        needs_parquet()
    script = """
import anyio, pathlib, re
from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
async def main():
    async with OpenFeature(exporters=[FileExporter(args[0], args[2])]) as api:
        client = api.get_client()
        for number in range(1_000_000):
            user = EvaluationContext(f"user-{number}", {"plan": "pro"})
            await client.track("purchase", user, TrackingEventDetails(number))
anyio.run(main, backend=args[1])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    peak_bytes = int(output(python(script, tmp_path, backend, format))) * 1024
    count = total = 0
    for path in tmp_path.iterdir():
        for value in values_in(path):
            count += 1
            total += int(value)
        path.unlink()
    assert (count, total) == (1_000_000, sum(range(1_000_000)))
    assert peak_bytes < 200_000_000


@pytest.mark.anyio
@pytest.mark.slow
async def test_several_tight_loops_at_once_lose_nothing(tmp_path):
    async def backfill(user):
        for _ in range(40_000):
            await api.get_client().track("purchase", user)

    api = OpenFeature(exporters=[FileExporter(tmp_path, name="file")], shutdown_timeout=60)
    async with api, anyio.create_task_group() as group:
        for number in range(8):
            group.start_soon(backfill, EvaluationContext(f"user-{number}", {"plan": "pro"}))
    assert api.stats()["file"].delivered == 320_000


@pytest.mark.slow
def test_the_benchmark_runs_from_jsonl_to_parquet():
    needs_parquet()
    printed = run([sys.executable, "-m", "tests.benchmarks.files", "--quick"], ROOT)
    assert_shows(printed, "json.dumps\njsonl\njsonl.gz\ncsv\ncsv.gz\nparquet")
