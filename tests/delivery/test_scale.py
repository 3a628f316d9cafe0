"""The promises about large numbers, each in a process of its own so that its memory can be read."""

import pytest

from tests.support.sinks import run_script

PEAK = """
        def peak_mb():
            with open("/proc/self/status") as status:
                return int(status.read().split("VmHWM:")[1].split()[0]) // 1024
"""


@pytest.fixture(autouse=True)
def needs_proc():
    try:
        open("/proc/self/status").close()
    except OSError:
        pytest.skip("peak memory is read from /proc, which this system lacks")


@pytest.mark.slow
def test_a_provider_that_never_answers_bounds_memory_and_tasks(backend):
    out, _ = run_script(
        PEAK
        + """
        class Hung(Flags):
            track = never

        async def main():
            api = OpenFeature(Hung(), delivery=Delivery(timeout=3600), shutdown_timeout=0.2)
            async with api:
                client = api.get_client()
                for number in range(300_000):
                    await client.track("buy", EvaluationContext(number), TrackingEventDetails(1))
                print(counts(api, "provider"), len(anyio.get_running_tasks()) < 64 + 10)
            print(counts(api, "provider"), peak_mb() < 150)
        run(main)
        """,
        backend=backend,
    )
    assert out == ["(0, 199936, 0, 100064) True", "(0, 300000, 0, 0) True"]


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["Instant()", "exporters=[FileExporter(sys.argv[1])]"])
def test_a_million_events_in_a_tight_loop_all_arrive(backend, sink, tmp_path):
    out, log = run_script(
        PEAK
        + f"""
        from pathlib import Path
        from aioopenfeature.exporters import FileExporter

        class Instant(Flags):
            seen = 0
            async def track(self, name, context, details):
                Instant.seen += 1

        async def main():
            async with OpenFeature({sink}) as api:
                client = api.get_client()
                for number in range(1_000_000):
                    user = EvaluationContext(f"user-{{number}}", {{"plan": "pro"}})
                    await client.track("buy", user, TrackingEventDetails(9.5))
        run(main)
        lines = 0
        for path in Path(sys.argv[1]).glob("*.jsonl"):
            with path.open("rb") as file:
                lines += sum(1 for _ in file)
            path.unlink()
        print(Instant.seen + lines, peak_mb())
        """,
        tmp_path,
        backend=backend,
    )
    arrived, megabytes = map(int, out[0].split())
    assert (arrived, log) == (1_000_000, [])
    assert megabytes < 200
