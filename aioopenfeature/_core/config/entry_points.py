"""Finding providers and exporters by their entry points."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from importlib.metadata import Distribution, EntryPoint, EntryPoints, distributions
from inspect import Parameter, signature
from itertools import chain
from typing import Any

import attrs

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.official import is_official_provider
from aioopenfeature.errors import OpenFeatureError

PROVIDERS = "aioopenfeature.providers"
EXPORTERS = "aioopenfeature.exporters"
_ROLES = {PROVIDERS: "provider", EXPORTERS: "exporter"}

#: How a plugin refuses its options. Any other exception is a fault of the plugin itself.
_REFUSALS = (TypeError, ValueError, OSError, ImportError, OpenFeatureError)
_PASSED_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def load_provider(plugin: str, /, **options: Any) -> Provider:
    """Build the provider that is installed under the name `plugin`. No other is imported.

    Raises:
        ValueError: No distribution has that name, or several do.
        ImportError: The plugin is broken, or needs an extra that is not installed.
        TypeError: An option is unknown or missing.
    """
    provider: Provider = find(PROVIDERS, plugin).build(options)
    return provider


def load_exporter(plugin: str, /, **options: Any) -> Exporter:
    """Build the exporter that is installed under the name `plugin`. Raises as `load_provider`."""
    exporter: Exporter = find(EXPORTERS, plugin).build(options)
    return exporter


@attrs.frozen
class InstalledPlugin:
    """One entry point, and why it cannot be loaded if it cannot."""

    name: str
    group: str
    distribution: str
    error: str | None = None


def installed_plugins() -> list[InstalledPlugin]:
    """List every plugin, providers first. This imports them all, but builds none."""
    listed = []
    for group in _ROLES:
        installed, unreadable = _scan(group)
        for entry_point in sorted(installed, key=lambda one: one.name):
            problem = None
            try:
                _load(installed.select(name=entry_point.name))
            except (ImportError, ValueError) as error:
                problem = str(error)
            owner = _name_of(entry_point.dist)
            listed.append(InstalledPlugin(entry_point.name, group, owner, problem))
        why = "its entry_points.txt cannot be read"
        listed += [InstalledPlugin("?", group, distribution, why) for distribution in unreadable]
    return listed


@attrs.frozen
class Plugin:
    """A plugin's class or factory function, imported."""

    group: str
    #: The plugin and its distribution, as errors name them.
    title: str
    factory: Callable[..., Any]

    def build(self, options: Mapping[str, Any]) -> Any:
        check_options(self.factory, options, self.title)
        try:
            built = self.factory(**options)
        except _REFUSALS as error:
            error.add_note(f"Raised by {self.title}.")
            raise
        except (Exception, SystemExit) as error:
            raise ImportError(f"{self.title} is broken: {_describe(error)}") from error
        base = Provider if self.group == PROVIDERS else Exporter
        if isinstance(built, base):
            return built
        if self.group == PROVIDERS and is_official_provider(built):
            from aioopenfeature._bridge.provider import BridgedProvider

            return BridgedProvider(built)
        raise ImportError(
            f"{self.title} is broken: it gave a {type(built).__name__}, which is no {base.__name__}"
        )


def find(group: str, name: str) -> Plugin:
    """Import the plugin with this name."""
    check_text("plugin", name)
    installed, unreadable = _scan(group)
    if claims := installed.select(name=name):
        return _load(claims)
    message = unknown(f"{_ROLES[group]} plugin", name, sorted(installed.names))
    if unreadable:
        message += f". The entry points of {', '.join(unreadable)} cannot be read"
    raise ValueError(message)


def parameters_of(factory: Callable[..., Any]) -> Mapping[str, Parameter] | None:
    """Return a factory's parameters, or None if it does not show them."""
    with suppress(Exception):
        return signature(factory, eval_str=True).parameters
    # An annotation may name what only a type checker imports. Then all are left as text.
    with suppress(Exception):
        return signature(factory).parameters
    return None


def takes_any_option(parameters: Mapping[str, Parameter] | None) -> bool:
    """Say whether no option can be called unknown: there is a `**options`, or no signature."""
    if parameters is None:
        return True
    return any(one.kind is Parameter.VAR_KEYWORD for one in parameters.values())


def check_options(factory: Callable[..., Any], options: Collection[str], title: str) -> None:
    """Name an unknown or missing option in the user's terms, before Python does in its own."""
    parameters = parameters_of(factory)
    if parameters is None:
        return
    named = [one for one in parameters.values() if one.kind in _PASSED_BY_NAME]
    names = [one.name for one in named]
    if not takes_any_option(parameters):
        for option in options:
            if option not in names:
                raise TypeError(f"{title}: {unknown('option', option, names)}")
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in options:
            raise TypeError(f"{title} needs the option {parameter.name!r}")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest known one and then all of them."""
    known = list(known)
    nearest = get_close_matches(name.lower(), known, n=1)
    guess = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return f"unknown {what} {name!r}{guess}; known: {', '.join(known) or 'none'}"


def _load(claims: EntryPoints) -> Plugin:
    """Import a plugin, given every entry point that has its name."""
    entry_point, *rivals = claims
    title = f"the {_ROLES[entry_point.group]} plugin {entry_point.name!r}"
    owners = " and ".join(sorted(_name_of(claim.dist) for claim in claims))
    if rivals:
        raise ValueError(f"{title} is claimed by {owners}: uninstall one, or import its class")
    title += f" of {owners}"
    try:
        factory = entry_point.load()
    except (Exception, SystemExit) as error:
        raise ImportError(f"{title} cannot be imported: {_describe(error)}") from error
    if not callable(factory):
        raise ImportError(f"{title} is broken: {entry_point.value} is not a class or a function")
    return Plugin(entry_point.group, title, factory)


def _scan(group: str) -> tuple[EntryPoints, list[str]]:
    """Return a group's entry points, and the distributions whose entry points cannot be read."""
    # `importlib.metadata.entry_points` raises if any distribution has a malformed file, and one
    # broken package must not hide every plugin. So each distribution is asked in turn.
    found: dict[str, Iterable[EntryPoint]] = {}
    unreadable = []
    for distribution in distributions():
        try:
            if group in (distribution.read_text("entry_points.txt") or ""):
                project = _normalised(_name_of(distribution))
                # Of two copies of a project, Python imports the one that is first on the path.
                found.setdefault(project, distribution.entry_points.select(group=group))
        except Exception:
            unreadable.append(_name_of(distribution))
    return EntryPoints(chain.from_iterable(found.values())), unreadable


def _name_of(distribution: Distribution | None) -> str:
    with suppress(Exception):  # Its metadata may be missing or malformed.
        if distribution and distribution.name:
            return distribution.name
    return "a nameless distribution"


def _normalised(project: str) -> str:
    """Spell a project's name as PEP 503 does, so that two spellings of it are equal."""
    return re.sub(r"[-_.]+", "-", project).lower()


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
