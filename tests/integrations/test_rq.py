"""Real RQ workers on Redis."""

from collections import Counter

import pytest

pytest.importorskip("rq")

import rq

from tests.integrations.support import rq_burst, stored

pytestmark = pytest.mark.slow

JOBS = "tests.integrations.rq_jobs"


@pytest.mark.parametrize(
    "worker",
    ["aioopenfeature.integrations.rq.Worker", f"{JOBS}.SpawnWorker", f"{JOBS}.SimpleWorker"],
)
def test_every_kind_of_job_delivers_and_keeps_its_outcome(worker, rq_queue, redis_url, tmp_path):
    names = ["tracks", "fails", "awaits", "tracks_with_no_loop"]
    callback = rq.Callback(f"{JOBS}.on_success")
    jobs = [rq_queue.enqueue(f"{JOBS}.{name}", name, on_success=callback) for name in names]
    log = rq_burst(worker, redis_url, tmp_path)
    assert [job.get_status() for job in jobs] == ["finished", "failed", "finished", "finished"]
    users = Counter(event["userKey"] for event in stored(tmp_path, "tracking"))
    assert users == {**dict.fromkeys(names, 2), "callback": 6}
    assert "rq worker -w" not in log
