"""Reading an instance's set-up from a TOML file."""

import ast
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import msgspec

from aioopenfeature._contracts.checks import check_items, check_seconds, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.config import entry_points as plugins
from aioopenfeature._model.log import logger
from aioopenfeature._model.structure import EvaluationContext, as_context

T = TypeVar("T")
#: The keys and list positions that lead to a value.
Place = tuple[str | int, ...]

#: The settings in seconds, and whether each may be 0.
_SECONDS = {
    "exposure_window": True,
    "evaluation_timeout": False,
    "startup_timeout": True,
    "shutdown_timeout": True,
}
_SETTINGS = ("private_attributes", "exposure_attributes", *_SECONDS)
_TABLES = ("provider", "domains", "exporters", "delivery", "context")

_VARIABLE = re.compile(
    r"\$(?P<escape>\$)\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?", re.ASCII
)
_BY_DOMAIN = "write [provider] for the default provider, and [domains.NAME] for each domain's"


@attrs.frozen
class Config:
    """What a file asks for, with every plugin built."""

    #: Keyword arguments of `OpenFeature(...)`.
    arguments: dict[str, Any]
    #: The provider of each domain.
    domains: dict[str, Provider]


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
        # Not resolved: beside a Kubernetes ConfigMap's link, the target folder is soon deleted.
        self._folder = path.absolute().parent
        self._unset: dict[str, Place] = {}
        self._filled: list[tuple[Place, str, str]] = []

    def read(self) -> Config:
        document = self._fill(self._at((), _parse, self._path.read_bytes()), ())
        if not document:
            logger.warning("%s is empty, so it sets no provider and no exporter", self._path)
        if self._unset:
            names = ", ".join(f"{name} (for {_name(at)})" for name, at in self._unset.items())
            raise ValueError(f"{self._path}: environment variables that are not set: {names}")
        for key in document:
            if key == "providers":
                raise ValueError(f"{self._path}: unknown key {key!r}: {_BY_DOMAIN}")
            if key not in _TABLES and key not in _SETTINGS:
                known = _TABLES + _SETTINGS
                raise ValueError(f"{self._path}: {plugins.unknown('key', key, known)}")

        arguments, domains = {}, {}
        for key, value in document.items():
            place: Place = (key,)
            if key == "provider":
                arguments[key] = self._at(place, self._plugin, plugins.PROVIDERS, value)
            elif key == "domains":
                for domain, table in self._at(place, _domains, value).items():
                    place = (key, domain)
                    domains[domain] = self._at(place, self._plugin, plugins.PROVIDERS, table)
            elif key == "exporters":
                arguments[key] = [
                    self._at((key, index), self._plugin, plugins.EXPORTERS, table)
                    for index, table in enumerate(self._at(place, _exporters, value))
                ]
            elif key == "delivery":
                arguments[key] = self._at(place, self._delivery, value)
            elif key == "context":
                arguments[key] = self._at(place, _context, value)
            else:
                arguments[key] = self._at(place, _setting, key, value)
        return Config(arguments, domains)

    def _at(self, place: Place, read: Callable[..., T], *args: Any) -> T:
        """Call `read`, and have any error name the place and no value of a variable."""
        filled = [(name, value) for at, name, value in self._filled if at[: len(place)] == place]
        try:
            return read(*args)
        except Exception as error:
            kind = ImportError if isinstance(error, ImportError) else ValueError
            message = _hide(str(error) or type(error).__name__, filled)
            failure = kind(": ".join(filter(None, [str(self._path), _name(place), message])))
            if not filled:
                raise failure from error
        raise failure  # Outside the handler, so that the error with the value is not its context.

    def _fill(self, value: Any, place: Place) -> Any:
        """Replace each `${VAR}`. This comes after parsing, so a value is only ever text."""
        if isinstance(value, dict):
            return {key: self._fill(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return _VARIABLE.sub(lambda match: self._variable(match, place), value)
        return value

    def _variable(self, match: re.Match[str], place: Place) -> str:
        name, default = match["name"], match["default"]
        if match["escape"]:
            return "${"
        if name is None:
            raise ValueError(
                f"{self._path}: {_name(place)}: write ${{NAME}} or ${{NAME:-default}} for a "
                "variable, and $${ for the characters ${"
            )
        value = os.environ.get(name)
        if value:
            self._filled.append((place, name, value))
        elif value is None and default is None:
            self._unset.setdefault(name, place)
        return value or default or ""

    def _plugin(self, group: str, table: object) -> Any:
        if group == plugins.PROVIDERS and isinstance(table, list):
            raise ValueError(f"expected a table, not a list: {_BY_DOMAIN}")
        options = _table(table)
        if "plugin" not in options:
            _refuse_domains(group, options)
            raise ValueError(f'needs plugin = "...", and has only: {", ".join(options) or "-"}')
        plugin = plugins.find(group, options.pop("plugin"))
        parameters = plugins.parameters_of(plugin.factory)
        _refuse_settings(options.keys() - (parameters or {}).keys())
        if parameters is not None and all(p.kind is not p.VAR_KEYWORD for p in parameters.values()):
            strays = {key: value for key, value in options.items() if key not in parameters}
            _refuse_domains(group, strays)
            _refuse_delivery(group, strays)
        options = self._typed(plugin.factory, options)
        if group == plugins.EXPORTERS and "delivery" in options:
            options["delivery"] = self._delivery(options["delivery"])
        return plugin.build(options)

    def _delivery(self, table: object) -> Delivery:
        options = _table(table)
        _refuse_settings(options)
        plugins.check_options(Delivery, options, "Delivery")
        return Delivery(**self._typed(Delivery, options))

    def _typed(self, factory: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """Turn text into the paths, numbers and booleans that a factory's annotations ask for."""
        typed = dict(options)
        for name, parameter in (plugins.parameters_of(factory) or {}).items():
            if name in typed:
                typed[name] = self._convert(name, typed[name], _type_names(parameter.annotation))
        return typed

    def _convert(self, name: str, value: object, types: set[str]) -> object:
        if isinstance(value, list):
            return [self._convert(name, item, types) for item in value]
        if not isinstance(value, str):
            return value
        if types.isdisjoint({"Path", "PathLike"}):
            return _scalar(name, value, types)
        if re.match(r"[a-zA-Z][\w+.-]+://", value):  # The option takes a URL too.
            return value
        if re.search(r"[\0-\x1f]", check_text(name, value)):
            raise ValueError(f"{name} has a control character: put backslashes in 'single quotes'")
        return _without_detours(self._folder / os.path.expanduser(value))


def _without_detours(path: Path) -> Path:
    """Drop each `..`, which would change a default exporter name, unless it leaves a link."""
    plain = os.path.normpath(path)
    return Path(plain) if os.path.realpath(plain) == os.path.realpath(path) else path


def _parse(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode(json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8: save the file as UTF-8") from None
    text = re.sub(r"\r+\n?", "\n", text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        hint = _syntax_hint(text.split("\n")[int(number[1]) - 1 if number else -1])
        raise ValueError(f"not valid TOML: {error}{hint}") from None


def _syntax_hint(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "; use straight quotes, not curly ones"
    if re.search(r"[^\S \t]|[\u200b\ufeff]", line):
        return "; the line has an invisible character, such as a no-break space"
    if re.search(r"=\s*\$\{", line):
        return '; put a variable in quotes, even for a number: "${NAME}"'
    if "\\" in line:
        return "; put backslashes in 'single quotes'"
    return ""


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a table, not a {type(value).__name__}")
    return dict(value)


def _domains(value: object) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(n and isinstance(t, dict) for n, t in value.items()):
        raise ValueError("write a table [domains.NAME] for each domain")
    return value


def _exporters(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("write [[exporters]], in double brackets, above each exporter")
    return value


def _context(value: object) -> EvaluationContext:
    fields = _table(value)
    _refuse_settings(fields)
    for key, field in fields.items():
        if key == "attributes" and isinstance(field, dict):
            raise ValueError("write attributes directly under [context], not in a table of theirs")
        if key in ("targeting_key", "targetingKey"):
            if type(field) not in (str, int):
                raise ValueError(f"{key} must be a string, not a {type(field).__name__}")
        elif re.fullmatch(r"targett?ing[-_ ]?key", key, re.IGNORECASE):
            raise ValueError(f"unknown key {key!r} (did you mean 'targeting_key'?)")
    return as_context(fields)


def _refuse_domains(group: str, strays: Mapping[str, Any]) -> None:
    """Point to `[domains.NAME]` from the other places where one might put a domain's provider."""
    for key, value in strays.items():
        is_nested = isinstance(value, dict) and "plugin" in value
        if group == plugins.PROVIDERS and (is_nested or key in ("domain", "domains")):
            raise ValueError(f'unknown key {key!r}: {_BY_DOMAIN} ("NAME" if it has a dot)')


def _refuse_delivery(group: str, strays: Collection[str]) -> None:
    for key in strays:
        if key in (plugins.parameters_of(Delivery) or ()):
            own = f", or in delivery = {{ {key} = ... }}" if group == plugins.EXPORTERS else ""
            raise ValueError(f"unknown option {key!r}: it belongs under [delivery]{own}")


def _refuse_settings(keys: Collection[str]) -> None:
    """In TOML a key belongs to the table above it, so `private_attributes` could go unheeded."""
    for key in _SETTINGS:
        if key in keys:
            raise ValueError(f"{key} is a setting of the instance: move it above the first table")


def _setting(key: str, value: Any) -> object:
    if key in _SECONDS:
        number = _scalar(key, value, {"float"}) if isinstance(value, str) else value
        return check_seconds(key, number, zero=_SECONDS[key])
    return tuple(check_text("each name", name) for name in check_items(key, value))


def _scalar(name: str, text: str, types: set[str]) -> object:
    """Read a number or a boolean from text, which is all that a variable can hold."""
    if not types.isdisjoint({"str", "Any", "object"}):
        return text
    # msgspec reads only JSON's numbers, and variables also hold such as "007", ".5" and "8\n".
    readers: list[tuple[str, str, Callable[[str], object]]] = [
        ("int", "a whole number", int),
        ("float", "a number", float),
        ("bool", "true or false", lambda text: msgspec.convert(text.strip(), bool, strict=False)),
    ]
    wanted = None
    for type_name, words, read in readers:
        if type_name in types:
            try:
                return read(text)
            except (ValueError, msgspec.ValidationError):
                wanted = words
    if wanted:
        raise ValueError(f"{name} must be {wanted}")
    return text


def _type_names(annotation: Any) -> set[str]:
    """Return the names of all the types in an annotation, which may be text."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        return _names_in(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {type(argument).__name__ for argument in arguments}
    if type(annotation).__name__ == "TypeAliasType":
        return _type_names(annotation.__value__)
    return {getattr(origin or annotation, "__name__", "")}.union(*map(_type_names, arguments))


def _names_in(annotation: str) -> set[str]:
    # Not `get_type_hints`, which fails for a name that is imported only for type checkers.
    try:
        nodes = list(ast.walk(ast.parse(annotation.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        return set()
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    quoted = (node.value for node in nodes if isinstance(node, ast.Constant))
    return names.union(*(_names_in(text) for text in quoted if isinstance(text, str)))


def _name(place: Place) -> str:
    parts = (f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in place)
    return "".join(parts).removeprefix(".")


def _hide(message: str, filled: list[tuple[str, str]]) -> str:
    """Put `${VAR}` back where a message repeats its value, or a part such as a URL's password."""
    names: dict[str, str] = {}
    for name, value in filled:
        words = re.findall(r"\w{4,}", re.sub(r"^[\w+]+://", "", value))
        for form in (value, value.strip(), repr(value)[1:-1], *words):
            names.setdefault(form, name)
    forms = sorted(filter(str.strip, names), key=len, reverse=True)
    if not forms:
        return message
    # A short value is hidden only as a whole word, or "a" would cost the message every such letter.
    pattern = "|".join(
        f"({re.escape(form)})" if len(form) >= 8 else rf"(?<!\w)({re.escape(form)})(?!\w)"
        for form in forms
    )
    return re.sub(
        pattern, lambda m: f"${{{names[forms[(m.lastindex or 1) - 1]]}}}", message, flags=re.I
    )
