"""The warning for jobs in a real RQ worker that is not ours."""

import pytest

from tests.integrations.support import rq_burst, stored

pytestmark = pytest.mark.slow

JOBS = "tests.integrations.rq_jobs"
ADVICE = "rq worker -w aioopenfeature.integrations.rq.Worker"


@pytest.mark.parametrize(
    ("worker", "job", "warnings"),
    [
        ("rq.Worker", "tracks", 1),
        ("rq.Worker", "awaits", 1),
        ("rq.Worker", "tracks_with_no_loop", 1),
        ("rq.Worker", "has_no_sink", 0),
        ("rq.SpawnWorker", "tracks", 1),
    ],
)
def test_a_job_that_tracks_is_warned_once(worker, job, warnings, rq_queue, redis_url, tmp_path):
    queued = rq_queue.enqueue(f"{JOBS}.{job}", "ada")
    log = rq_burst(worker, redis_url, tmp_path)
    assert queued.get_status() == "finished"
    assert log.count(ADVICE) == warnings


def test_a_worker_with_no_child_delivers_at_exit_and_is_not_warned(rq_queue, redis_url, tmp_path):
    rq_queue.enqueue(f"{JOBS}.tracks", "ada")
    assert ADVICE not in rq_burst("rq.SimpleWorker", redis_url, tmp_path)
    assert len(stored(tmp_path, "tracking")) == 2
