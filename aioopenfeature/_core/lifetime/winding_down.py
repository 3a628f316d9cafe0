"""What a host's own task does in an ending: see the other tasks out, and say what is left."""

from time import monotonic

from aioopenfeature._concurrency import durations
from aioopenfeature._contracts.faults import PluginFault
from aioopenfeature._core.hosting.ending import Deadline
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._core.lifetime.handlers import Handlers
from aioopenfeature._core.registry import Registry
from aioopenfeature._core.runners.lane_task import drop_rest
from aioopenfeature._model.log import logger


async def see_tasks_out(
    host: Host, deadline: Deadline, registry: Registry, handlers: Handlers
) -> None:
    """Wait while the lanes drain and the plugins close, which their own tasks see to."""
    await handlers.finish(min(durations.HANDLER_TIMEOUT, deadline.drain_by - monotonic()))
    await host.wait_for_tasks(lambda: (host.deadline or deadline).end_by)

    # The time is up for any that are left, but a spool may still write what it has.
    with host.runtime.lock:
        if not host.is_over:
            for runner in registry.runners:
                runner.halt_lanes()
    disks_by = monotonic() + durations.DISK_TIMEOUT
    for lane in registry.lanes():
        await host.wait_for_disk(lane, disks_by - monotonic())
    await handlers.finish(0)
    last_moment = monotonic() + durations.LAST_MOMENT
    await host.wait_for_tasks(lambda: last_moment)

    if deadline.ending.refuses_calls:
        for lane in registry.lanes():
            await drop_rest(lane, "the stop's time ran out")


def has_more_to_do(host: Host, deadline: Deadline) -> bool:
    """Say whether a stop, or new work for a plugin, came while `see_tasks_out` was waiting."""
    if host.ending is not deadline.ending:
        return True
    return not host.tasks.is_empty and monotonic() < deadline.end_by


def warn_of_stubborn_tasks(host: Host) -> None:
    for name in host.tasks.names:
        logger.warning(
            "%s has not ended although it was cancelled, and may keep the loop from ending",
            name,
            extra=PluginFault.IGNORED_CANCELLATION.of(name),
        )
