"""Backlogs whose sink is no longer configured. They are kept, and said to be there."""

from collections import Counter
from collections.abc import Sequence

import anyio

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.spool_file import survey
from aioopenfeature._model.log import logger
from aioopenfeature._support.threads import ThreadPool

_threads = ThreadPool("spool-survey")


async def report_orphans(lanes: Sequence[Lane]) -> None:
    for directory in {lane.spool.directory for lane in lanes if lane.spool}:
        sinks = [lane.name for lane in lanes if lane.spool and lane.spool.directory == directory]
        waiting = Counter[str]()
        with anyio.move_on_after(10):
            for backlog in await _threads.run(survey, directory, skip=sinks):
                waiting[backlog.sink] += backlog.events
        for sink, count in (+waiting).items():
            logger.warning(
                "The spool in %s holds %d event(s) for %r, which is not configured. They are kept",
                directory,
                count,
                sink,
            )
