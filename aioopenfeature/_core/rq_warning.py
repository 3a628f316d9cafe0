"""The warning for a job of RQ whose events nothing will deliver.

RQ runs each job in a new process and ends it with `os._exit`, which skips the delivery at exit.
This is in the core because such a job has imported no integration.
"""

import os
import sys

from aioopenfeature._model.log import logger

_is_silenced = False


def silence() -> None:
    """Give no warning in this process from now on."""
    global _is_silenced
    _is_silenced = True


def warn_if_in_a_job() -> None:
    """Warn, once in a process. Call it when an instance that has a sink is first used."""
    if _is_silenced or not _is_in_a_job_process():
        return
    silence()
    logger.warning(
        "RQ ends this job's process without delivering its events, so those that the job does not "
        "flush are lost. Start the worker with: rq worker -w aioopenfeature.integrations.rq.Worker"
    )


def _is_in_a_job_process() -> bool:
    # Only the workers that make a process for each job set this variable. `SimpleWorker` does not.
    job_id = os.environ.get("RQ_JOB_ID")
    if job_id is None or "rq" not in sys.modules:
        return False
    # The worker itself has the variable too, and so has any program that a job runs.
    job = sys.modules["rq"].get_current_job()
    return job is not None and job.id == job_id
