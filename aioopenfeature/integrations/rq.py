"""RQ. Needs the extra `rq`."""

import typing as _t

from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _private, _shared

with _needs_extra("rq", __name__):
    import rq as _rq

__all__ = ["Worker"]


class Worker(_rq.Worker):
    """Delivers the events of each job, from every instance, before the job's process ends.

    Use it as `rq worker -w aioopenfeature.integrations.rq.Worker`, or as the first base of a
    worker class of your own.
    """

    def perform_job(self, *arguments: _t.Any, **options: _t.Any) -> bool:
        """Run a job and its callbacks as RQ does, and then deliver within `shutdown_timeout`."""
        _private.silence_rq_warning()
        try:
            return super().perform_job(*arguments, **options)
        finally:
            # A work horse is RQ's process for one job. It ends with `os._exit`, straight after.
            if self.is_horse:
                _shared.deliver_from_child()
