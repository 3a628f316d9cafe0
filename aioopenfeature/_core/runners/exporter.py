"""An exporter in use."""

from collections.abc import Sequence
from itertools import combinations

import anyio

from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._contracts.checks import check_count, check_instance, check_text
from aioopenfeature._contracts.delivery import Delivery, check_delivery
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._contracts.provider import overrides
from aioopenfeature._core.runners.plugin import PluginRunner
from aioopenfeature._delivery.lane import Lane, Sink, for_batches
from aioopenfeature._delivery.outcomes.call_limit import call_range
from aioopenfeature.errors import RetryableError


def check_exporter(exporter: object) -> Exporter:
    check_instance("an exporter", exporter)
    if not isinstance(exporter, Exporter):
        raise TypeError(f"an exporter must be an Exporter, not a {type(exporter).__name__}")
    if not overrides(exporter, Exporter, "export"):
        raise TypeError(f"{type(exporter).__name__} must define export()")
    name = check_text("an exporter's name", exporter.name)
    if name == "provider" or name.startswith(("provider:", "provider/")):
        raise ValueError(f"an exporter cannot be named {name!r}: providers' lanes are")
    return exporter


def check_together(exporters: Sequence[Exporter], instance: Delivery) -> None:
    """Refuse what would double events, or hand a backlog to the wrong exporter."""
    for one, other in combinations(exporters, 2):
        if one is other:
            raise ValueError(f"the exporter {one.name!r} has been added already")
        spooled = any(settings_for(each, instance).spool is not None for each in (one, other))
        if one.name == other.name and spooled:
            raise ValueError(
                f"two exporters are named {one.name!r}, so a spooled backlog could reach the wrong "
                "one: give each its own name="
            )


def settings_for(exporter: Exporter, instance: Delivery) -> Delivery:
    """The exporter's own settings win over the instance's, and those over its defaults."""
    settings = instance._over(check_delivery(exporter.default_delivery))
    if own := check_delivery(exporter.delivery):
        settings = own._over(settings)
    if exporter.max_concurrency is not None:  # `call_range` applies this cap.
        check_count("max_concurrency", exporter.max_concurrency)
    if exporter.max_batch_size is not None:
        cap = check_count("max_batch_size", exporter.max_batch_size)
        settings = Delivery(batch_size=min(cap, settings.batch_size))._over(settings)
    return settings


class ExporterRunner(PluginRunner):
    def __init__(self, exporter: Exporter) -> None:
        super().__init__(exporter.name)
        self.exporter = exporter
        self._threads = ThreadPool(exporter.name, 1, self._under_gevent)

    def make_lane(self, name: str, instance: Delivery) -> Lane:
        exporter = self.exporter
        settings = settings_for(exporter, instance)
        calls = call_range(settings.max_concurrency, exporter.export, exporter.max_concurrency)
        # An exporter may size its own pools by this, so it is always given a number.
        settings = Delivery(max_concurrency=calls.most)._over(settings)
        exporter.effective_delivery = settings
        threads = ThreadPool(name, calls.most, self._under_gevent)
        send = for_batches(exporter.export, threads)
        sink = Sink(send, threads, calls, kinds=exporter.kinds, accept=exporter._accept)
        return Lane(name, name, settings, sink)

    async def _open(self) -> None:
        timeout = self.exporter.effective_delivery.timeout
        with anyio.move_on_after(timeout) as scope:
            await awaitable(self.exporter.open, self._threads)()
        if scope.cancelled_caught:
            raise TimeoutError(f"open() took over {timeout:g} s")

    def set_up_error(self) -> BaseException | None:
        error = self.open_error
        outage = isinstance(error, RetryableError | ConnectionError | TimeoutError)
        return error if isinstance(error, Exception) and not outage else None

    async def _close(self, timeout: float, *, was_open: bool) -> None:
        if was_open:
            await awaitable(self.exporter.close, self._threads)()
