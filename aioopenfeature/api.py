"""The process-wide instance. Each function here is the `OpenFeature` method of the same name."""

from os import PathLike as _PathLike
from typing import Unpack as _Unpack

from aioopenfeature._core.instance import OpenFeature as _OpenFeature
from aioopenfeature._core.settings import Settings as _Settings
from aioopenfeature._core.settings import apply_settings as _apply_settings

_instance = _OpenFeature()


def configure(provider: object = None, **settings: _Unpack[_Settings]) -> None:
    """Set the instance up with the arguments of `OpenFeature(...)`, before or after it starts.

    Each argument that is passed replaces its earlier value; the others stay.
    """
    _apply_settings(_instance._runtime, provider, **settings)


def load_config(path: str | _PathLike[str]) -> None:
    """Set the instance up from a TOML file, as `OpenFeature.from_config` builds one.

    Each key that the file has replaces its earlier value; the others stay.
    """
    from aioopenfeature._core.config.toml import errors_in, read_config

    config = read_config(path)
    settings = dict(config.arguments)
    provider = settings.pop("provider", None)
    with errors_in(path):
        _apply_settings(_instance._runtime, provider, config.domains, **settings)


start = _instance.start
stop = _instance.stop
shutdown = _instance.shutdown
set_provider = _instance.set_provider
get_provider = _instance.get_provider
get_provider_metadata = _instance.get_provider_metadata
add_exporter = _instance.add_exporter
remove_exporter = _instance.remove_exporter
flush = _instance.flush
persist = _instance.persist
stats = _instance.stats
health = _instance.health
get_client = _instance.get_client
get_sync_client = _instance.get_sync_client
set_evaluation_context = _instance.set_evaluation_context
get_evaluation_context = _instance.get_evaluation_context
transaction_context = _instance.transaction_context
set_transaction_context = _instance.set_transaction_context
get_transaction_context = _instance.get_transaction_context
export_context = _instance.export_context
set_transaction_context_propagator = _instance.set_transaction_context_propagator
add_hooks = _instance.add_hooks
get_hooks = _instance.get_hooks
clear_hooks = _instance.clear_hooks
add_handler = _instance.add_handler
remove_handler = _instance.remove_handler

__all__ = [
    "add_exporter",
    "add_handler",
    "add_hooks",
    "clear_hooks",
    "configure",
    "export_context",
    "flush",
    "get_client",
    "get_evaluation_context",
    "get_hooks",
    "get_provider",
    "get_provider_metadata",
    "get_sync_client",
    "get_transaction_context",
    "health",
    "load_config",
    "persist",
    "remove_exporter",
    "remove_handler",
    "set_evaluation_context",
    "set_provider",
    "set_transaction_context",
    "set_transaction_context_propagator",
    "shutdown",
    "start",
    "stats",
    "stop",
    "transaction_context",
]
