"""An exporter in use."""

from typing import Any

import anyio

from aioopenfeature._contracts.checks import check_count, check_instance, check_text
from aioopenfeature._contracts.delivery import Delivery, check_delivery
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._contracts.provider import overrides
from aioopenfeature._core.managed import Managed
from aioopenfeature._delivery.lane import Lane, Sink
from aioopenfeature._support.threads import ThreadPool, awaitable
from aioopenfeature.errors import RetryableError


def check_exporter(exporter: object) -> Exporter:
    check_instance("an exporter", exporter)
    if not isinstance(exporter, Exporter):
        raise TypeError(f"an exporter must be an Exporter, not a {type(exporter).__name__}")
    if not overrides(exporter, Exporter, "export"):
        raise TypeError(f"{type(exporter).__name__} must define export()")
    check_text("an exporter's name", exporter.name)
    return exporter


def settings_for(exporter: Exporter, instance: Delivery) -> Delivery:
    settings = instance._over(check_delivery(exporter.default_delivery))
    if own := check_delivery(exporter.delivery):
        settings = own._over(settings)
    caps: dict[str, Any] = {}
    for field, attribute in (("max_concurrency",) * 2, ("batch_size", "max_batch_size")):
        if (cap := getattr(exporter, attribute)) is not None:
            caps[field] = min(check_count(attribute, cap), getattr(settings, field))
    return Delivery(**caps)._over(settings)


class ManagedExporter(Managed):
    def __init__(self, exporter: Exporter) -> None:
        super().__init__(exporter.name)
        self.exporter = exporter
        self._threads = ThreadPool(exporter.name)

    def add_lane(self, name: str, settings: Delivery) -> Lane:
        self.exporter._settings = settings
        export = awaitable(self.exporter.export, ThreadPool(name, settings.max_concurrency))
        lane = Lane(name, settings, Sink(lambda entries: export([event for _, event in entries])))
        self.lanes.append(lane)
        return lane

    async def open(self) -> None:
        timeout = self.exporter._settings.timeout
        with anyio.move_on_after(timeout) as scope:
            await awaitable(self.exporter.open, self._threads)()
        if scope.cancelled_caught:
            raise TimeoutError(f"open() took over {timeout:g} s")

    def set_up_error(self) -> BaseException | None:
        error = self.life and self.life.error
        outage = isinstance(error, RetryableError | ConnectionError | TimeoutError)
        return error if isinstance(error, Exception) and not outage else None

    async def close(self, was_open: bool) -> None:
        if was_open:
            await awaitable(self.exporter.close, self._threads)()
