"""Reading an instance's set-up from a TOML file."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import attrs

from aioopenfeature._contracts.checks import check_items, check_seconds, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.config import entry_points as plugins
from aioopenfeature._core.config.option_types import as_number, typed_options
from aioopenfeature._core.config.syntax import parse
from aioopenfeature._core.config.variables import Place, Variables, name_of
from aioopenfeature._model.log import logger
from aioopenfeature._model.structure import EvaluationContext, as_context

T = TypeVar("T")

_SETTINGS_IN_SECONDS = (
    "exposure_window",
    "evaluation_timeout",
    "startup_timeout",
    "shutdown_timeout",
)
_SETTINGS = ("private_attributes", "exposure_attributes", *_SETTINGS_IN_SECONDS)
_TABLES = ("provider", "domains", "exporters", "delivery", "context", "server")

_DOMAINS_HINT = "write [provider] for the default provider, and [domains.NAME] for each domain's"


@attrs.frozen
class Config:
    """What a file asks for, with every plugin built."""

    #: Keyword arguments of `OpenFeature(...)`.
    arguments: dict[str, Any]
    #: The provider of each domain.
    domains: dict[str, Provider]
    _read_server: Callable[[], dict[str, Any]] = dict

    @property
    def server(self) -> dict[str, Any]:
        """The table `[server]`. Only a process that asks for it needs its variables to be set."""
        return self._read_server()


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read a file. A mistake in it raises `ValueError`, and a missing extra `ImportError`."""
    return _Reader(Path(path)).read()


@contextmanager
def errors_in(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in an error that comes of applying what it asks for."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Links are not followed. Kubernetes mounts a ConfigMap's file as a link into a folder that
        # it deletes at the next update, along with any spool that we had put there.
        self._folder = path.absolute().parent
        self._variables = Variables()

    def read(self) -> Config:
        document = self._at((), parse, self._path.read_bytes())
        if not document:
            logger.warning("%s is empty, so it sets no provider and no exporter", self._path)
        server = self._at(("server",), _table_without_settings, document.pop("server", {}))
        with errors_in(self._path):
            document = self._variables.fill(document)
            _refuse_unknown_keys(document)

        arguments, domains = {}, {}
        for key, value in document.items():
            if key == "domains":
                domains = self._domains(value)
            else:
                arguments[key] = self._argument(key, value)
        return Config(arguments, domains, partial(self._server, server))

    def _at(self, place: Place, read: Callable[..., T], *args: Any) -> T:
        """Call `read`, and have any error name the file and the place, but no variable's value."""
        try:
            return read(*args)
        except Exception as error:
            where = f"{self._path}: {name_of(place)}" if place else self._path
            message = self._variables.hide(str(error) or type(error).__name__, place)
            kind = ImportError if isinstance(error, ImportError) else ValueError
            failure = kind(f"{where}: {message}")
            if not self._variables.are_used_in(place):
                raise failure from error
        # The first error may show a secret. Inside the handler, it would become `__context__`.
        raise failure

    def _argument(self, key: str, value: object) -> object:
        place = (key,)
        if key == "provider":
            return self._at(place, self._provider, value)
        if key == "exporters":
            return self._exporters(value)
        if key == "delivery":
            return self._at(place, self._delivery, value)
        if key == "context":
            return self._at(place, _context, value)
        return self._at(place, _setting, key, value)

    def _domains(self, value: object) -> dict[str, Provider]:
        tables = self._at(("domains",), _domain_tables, value)
        return {
            domain: self._at(("domains", domain), self._provider, table)
            for domain, table in tables.items()
        }

    def _exporters(self, value: object) -> list[Any]:
        tables = self._at(("exporters",), _exporter_tables, value)
        return [
            self._at(("exporters", index), self._plugin, plugins.EXPORTERS, table)
            for index, table in enumerate(tables)
        ]

    def _provider(self, table: object) -> Any:
        if isinstance(table, list):
            raise ValueError(f"expected a table, not a list: {_DOMAINS_HINT}")
        return self._plugin(plugins.PROVIDERS, table)

    def _plugin(self, group: str, table: object) -> Any:
        options = _table(table)
        if "plugin" not in options:
            _refuse_domains(group, options)
            raise ValueError(f'needs plugin = "...", and has only: {", ".join(options) or "-"}')
        plugin = plugins.find(group, options.pop("plugin"))
        _refuse_misplaced_options(plugin, options)
        options = typed_options(plugin.factory, options, self._folder)
        if group == plugins.EXPORTERS and "delivery" in options:
            options["delivery"] = self._delivery(options["delivery"])
        return plugin.build(options)

    def _delivery(self, table: object) -> Delivery:
        options = _table_without_settings(table)
        plugins.check_options(Delivery, options, "Delivery")
        return Delivery(**typed_options(Delivery, options, self._folder))

    def _server(self, table: dict[str, Any]) -> dict[str, Any]:
        """Fill the table in. `aioopenfeature serve` checks its keys and values."""
        place, limit = ("server",), "max_events_per_minute"
        with errors_in(self._path):
            options = self._variables.fill(table, place)
        if limit in options:
            options[limit] = self._at(place, as_number, limit, options[limit], int)
        return options


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a table, not a {type(value).__name__}")
    return dict(value)


def _table_without_settings(value: object) -> dict[str, Any]:
    table = _table(value)
    _refuse_settings(table)
    return table


def _domain_tables(value: object) -> dict[str, Any]:
    hint = "write a table [domains.NAME] for each domain"
    if not isinstance(value, dict):
        raise ValueError(hint)
    for domain, table in value.items():
        if not domain or not isinstance(table, dict):
            raise ValueError(hint)
    return value


def _exporter_tables(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("write [[exporters]], in double brackets, above each exporter")
    return value


def _context(value: object) -> EvaluationContext:
    fields = _table_without_settings(value)
    for key, field in fields.items():
        if key == "attributes" and isinstance(field, dict):
            raise ValueError("write attributes directly under [context], not in a table of theirs")
        if key in ("targeting_key", "targetingKey"):
            if type(field) not in (str, int):
                raise ValueError(f"{key} must be a string, not a {type(field).__name__}")
        elif re.fullmatch(r"targett?ing[-_ ]?key", key, re.IGNORECASE):
            raise ValueError(f"unknown key {key!r} (did you mean 'targeting_key'?)")
    return as_context(fields)


def _setting(key: str, value: Any) -> object:
    if key in _SETTINGS_IN_SECONDS:
        may_be_zero = key != "evaluation_timeout"
        return check_seconds(key, as_number(key, value, float), zero=may_be_zero)
    return tuple(check_text("each name", name) for name in check_items(key, value))


# The functions below recognise likely guesses at the file's layout, and name the right one.


def _refuse_unknown_keys(document: Mapping[str, Any]) -> None:
    known = _TABLES + _SETTINGS
    for key in document:
        if key == "providers":
            raise ValueError(f"unknown key {key!r}: {_DOMAINS_HINT}")
        if key not in known:
            raise ValueError(plugins.unknown("key", key, known))


def _refuse_misplaced_options(plugin: plugins.Plugin, options: Mapping[str, Any]) -> None:
    parameters = plugins.parameters_of(plugin.factory)
    strays = {key: value for key, value in options.items() if key not in (parameters or ())}
    _refuse_settings(strays)
    if not plugins.takes_any_option(parameters):
        _refuse_domains(plugin.group, strays)
        _refuse_delivery(plugin.group, strays)


def _refuse_domains(group: str, strays: Mapping[str, Any]) -> None:
    """Point to `[domains.NAME]` from the other places where one might put a domain's provider."""
    if group != plugins.PROVIDERS:
        return
    for key, value in strays.items():
        is_nested_provider = isinstance(value, dict) and "plugin" in value
        if is_nested_provider or key in ("domain", "domains"):
            raise ValueError(f'unknown key {key!r}: {_DOMAINS_HINT} ("NAME" if it has a dot)')


def _refuse_delivery(group: str, strays: Collection[str]) -> None:
    for key in strays:
        if key in (plugins.parameters_of(Delivery) or ()):
            message = f"unknown option {key!r}: it belongs under [delivery]"
            if group == plugins.EXPORTERS:
                message += f", or in delivery = {{ {key} = ... }}"
            raise ValueError(message)


def _refuse_settings(keys: Collection[str]) -> None:
    """In TOML a key belongs to the table above it, so `private_attributes` could go unheeded."""
    for key in _SETTINGS:
        if key in keys:
            raise ValueError(f"{key} is a setting of the instance: move it above the first table")
