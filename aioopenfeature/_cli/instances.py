"""Instances that run a chosen part of the application's set-up."""

import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio

from aioopenfeature._concurrency.durations import HASTY_STOP
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.config.toml import Config, read_config
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations
from aioopenfeature._model.log import logger
from aioopenfeature.exporters._log import LogExporter

#: Seconds between looks at how delivery is going.
_POLL = 0.1
_NO_SPOOL = Delivery(spool=None)
#: A drain adds no events. At the application's limit it would delete those that are refused.
_NO_LIMIT = Delivery(spool_max_bytes=2**62)


def load(path: str) -> Config:
    if not os.path.exists(path):
        raise ValueError(f"there is no file {path!r}: name the set-up's TOML file with --config")
    return read_config(path)


def providers_of(config: Config) -> dict[str | None, Provider]:
    default = config.arguments.get("provider")
    return {**({} if default is None else {None: default}), **config.domains}  # type: ignore[dict-item]


def provider_for(config: Config, domain: str | None) -> dict[str | None, Provider]:
    """Return the provider that serves a domain, if there is one, by where it is bound."""
    providers = providers_of(config)
    if domain is not None and domain not in providers:
        logger.warning("there is no [domains.%s], so the default provider serves it", domain)
        domain = None
    return {domain: providers[domain]} if domain in providers else {}


def build(
    config: Config,
    providers: Mapping[str | None, Provider],
    exporters: Iterable[Exporter],
    *,
    spooled: bool,
) -> OpenFeature:
    """Build an instance with these plugins. Unless `spooled`, it never touches the spool."""
    arguments: dict[str, Any] = {**config.arguments, "provider": None, "exporters": list(exporters)}
    settings = _NO_LIMIT if spooled else _NO_SPOOL
    arguments["delivery"] = settings._over(arguments.get("delivery"))
    for exporter in arguments["exporters"]:
        exporter.delivery = settings._over(exporter.delivery)
    show_events_of(arguments["exporters"])
    api = OpenFeature(**arguments)
    for domain, provider in providers.items():
        Operations(api).bind(provider, domain)
    return api


def show_events_of(exporters: Iterable[Exporter]) -> None:
    """Let a `log` exporter's events be seen. An application would have set its logging up."""
    for exporter in exporters:
        if isinstance(exporter, LogExporter):
            logging.getLogger(exporter._logger_name).setLevel(exporter._level)


@asynccontextmanager
async def running(api: OpenFeature) -> AsyncIterator[None]:
    """Run the instance. Unlike `start`, this lets the other plugins work when one is broken."""
    Operations(api).run()
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            is_stuck = any(one.pending for one in api.stats().values())
            await api.stop(HASTY_STOP if is_stuck else None)


async def hurry(api: OpenFeature) -> None:
    """Have the lanes send what they hold, and return when it is time for another look."""
    await api.flush(_POLL)
    await anyio.sleep(_POLL / 10)  # With nothing pending, a flush does not wait.
