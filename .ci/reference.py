"""Write docs/reference.md from the code. With --check, fail if the page is out of date."""

import argparse
import difflib
import enum
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import griffe
import public_api

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
INTRODUCTION = """\
# Reference

<!-- `python .ci/reference.py` writes this page. To change it, change a docstring. -->

This page lists every public name, by the module to import it from. A default that is shown as
`...` is not a plain value. A class also has the members of its base. The last section explains the
other types that signatures name.
"""
_WIDTH = 96


class Reference:
    """Renders the package as paragraphs of Markdown, and notes what it meets on the way."""

    def __init__(self) -> None:
        self.undocumented: list[str] = []
        #: Where each class or function was shown first, by the path of its source.
        self._shown: dict[str, str] = {}
        #: The package's own classes and aliases that signatures name, by the same path.
        self._named: dict[str, griffe.Object] = {}

    def page(self) -> str:
        modules = [module for module in public_api.modules() if public_api.exports(module)]
        names = [module.__name__ for module in modules]
        contents = "\n".join(f"- [`{name}`](#{name.replace('.', '')})" for name in names)
        parts = [INTRODUCTION.rstrip(), contents]
        for module in modules:
            parts += [f"## `{module.__name__}`", *prose(module.__doc__)]
            for name, value in public_api.exports(module).items():
                parts += [f"### `{name}`", *self._export(module.__name__, name, value)]
        parts += self._other_types()
        return "\n\n".join(parts) + "\n"

    def _export(self, module: str, name: str, value: Any) -> Iterator[str]:
        path = f"{module}.{name}"
        is_defined = inspect.isclass(value) or inspect.isroutine(value)
        source = public_api.source_of(value) if is_defined else None
        if source is None:
            source = public_api.sources()[path.partition(".")[2]]
            source = source.final_target if source.is_alias else source
        if source.path in self._shown and not inspect.ismethod(value):
            yield f"This is `{self._shown[source.path]}`."
            return
        self._shown.setdefault(source.path, path)
        if source.is_class:
            yield from self._class(path, value)
        elif source.is_function:
            yield self._signatures(name, source)
            yield from self._docstring(path, [source])
        else:
            yield code(f"{name} = {self._text(source.value)}")
            yield from self._docstring(path, [source])

    def _class(self, path: str, cls: type) -> Iterator[str]:
        sources = list(filter(None, map(public_api.source_of, cls.__mro__)))
        members = public_api.declared_members(cls)
        yield code(self._constructor(cls, members))
        if base := next(filter(_is_public_base, cls.__mro__[1:]), None):
            yield f"A subclass of `{base.__name__}`."
        yield from self._docstring(path, sources[:1])
        # What a public base declares is listed there. What a private one declares is listed here.
        elsewhere = {base for base in cls.__mro__[1:] if base in _exported_classes()}
        inherited = {name for base in elsewhere for name in public_api.declared_members(base)}
        members = {name: found for name, found in members.items() if name not in inherited}
        described = re.findall(r"(?m)^    (\w+):", docstring_of(sources[0]) or "")
        lines = [
            self._attribute(cls, found)
            for name, found in members.items()
            if not found[0].is_function and name not in described
        ]
        assigned = {name for name in vars(cls) if name[0] != "_"}  # Also those set at run time.
        lines += [f"- `{name}`" for name in sorted(assigned - members.keys() - inherited)]
        if lines:
            yield "Values:" if issubclass(cls, enum.Enum) else "Attributes:"
            yield "\n".join(lines)
        for name, found in members.items():
            if found[0].is_function:
                yield f"#### `{cls.__name__}.{name}`"
                yield self._signatures(name, found[0])
                yield from self._docstring(f"{path}.{name}", found)

    def _constructor(self, cls: type, members: dict[str, list[griffe.Object]]) -> str:
        head = f"class {cls.__name__}"
        if issubclass(cls, enum.Enum) or cls.__name__ in public_api.BUILT_BY_THE_SDK:
            return head
        owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
        source = public_api.source_of(owner)
        written = source and source.members.get("__init__")
        if written and written.lineno:
            return wrap(head, self._parameters(written))
        parameters = []  # attrs or msgspec wrote the constructor, from the fields.
        for parameter in public_api.parameters_of(cls):
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
                parameters.append("*")
            annotation = (
                members[parameter.name][0].annotation if parameter.name in members else None
            )
            default = None if parameter.default is parameter.empty else literal(parameter.default)
            parameters.append(self._parameter(parameter.name, annotation, default))
        return wrap(head, parameters) if parameters else head

    def _attribute(self, cls: type, found: list[griffe.Object]) -> str:
        member = found[0]
        line = member.name
        if issubclass(cls, enum.Enum) and member.name in cls.__members__:
            line += f" = {cls[member.name].value!r}"
        elif member.is_class:
            line = f"class {member.name}: {', '.join(filter(public_api.is_public, member.members))}"
        elif annotation := next(filter(None, (one.annotation for one in found)), None):
            line += f": {self._text(annotation)}"
        about = " ".join(next(filter(None, map(docstring_of, found)), "").split())
        return f"- `{line}`" + (f": {about}" if about else "")

    def _signatures(self, name: str, function: griffe.Function) -> str:
        marks = [
            f"@{label}\n" for label in ("classmethod", "staticmethod") if label in function.labels
        ]
        head = f"{'async ' if 'async' in function.labels else ''}def {name}"
        marks += [
            f"@{decorator.callable_path.rpartition('.')[2]}\n"
            for decorator in function.decorators
            if decorator.callable_path.endswith("contextmanager")
        ]
        return code(
            "\n".join(
                "".join(marks) + wrap(head, self._parameters(one), self._text(one.returns))
                for one in function.overloads or [function]
            )
        )

    def _parameters(self, function: griffe.Function) -> list[str]:
        kinds = griffe.ParameterKind
        parameters = list(function.parameters)
        if function.parent.is_class and "staticmethod" not in function.labels:
            del parameters[0]
        shown: list[str] = []
        for one in parameters:
            if not public_api.is_public(one.name):
                continue
            if one.kind is kinds.keyword_only and not any(text[0] == "*" for text in shown):
                shown.append("*")
            stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(one.kind, "")
            default = None if stars else default_of(one, function)
            shown.append(self._parameter(stars + one.name, one.annotation, default))
        if count := sum(one.kind is kinds.positional_only for one in parameters):
            shown.insert(count, "/")
        return shown

    def _parameter(self, name: str, annotation: Any, default: str | None) -> str:
        text = f"{name}: {self._text(annotation)}" if annotation else name
        return text if default is None else f"{text} = {default}"

    def _text(self, annotation: griffe.Expr | str | None) -> str:
        """Write an annotation as the source has it, less the underscores of private imports."""
        if isinstance(annotation, griffe.Expr):
            for part in annotation.iterate(flat=True):
                if isinstance(part, griffe.ExprName) and (source := resolve(part)):
                    self._named[source.path] = source
        return re.sub(r"\b_[a-z]\w*\.|\b_(?=[A-Za-z])", "", str(annotation or ""))

    def _docstring(self, path: str, found: list[griffe.Object]) -> Iterator[str]:
        text = next(filter(None, map(docstring_of, found)), None)
        if not text and not path.endswith("__"):
            self.undocumented.append(path)
        return prose(text)

    def _other_types(self) -> Iterator[str]:
        """List the types that no module exports. Each may name more of them."""
        entries = {}
        while waiting := sorted(self._named.keys() - self._shown.keys() - entries.keys()):
            for path in waiting:
                entries[path] = self._other_type(self._named[path])
        yield "## Other types"
        yield "Signatures name these types. They cannot be imported."
        yield "\n".join(sorted(set(filter(None, entries.values()))))

    def _other_type(self, source: griffe.Object) -> str | None:
        about = " ".join((docstring_of(source) or "").partition("\n\n")[0].split())
        line = source.name.lstrip("_")
        if source.is_class:
            members = [one for one in source.members.values() if one.name[0] != "_"]
            if names := [f"`{one.name}{'()' if one.is_function else ''}`" for one in members]:
                about = f"{about} It has {', '.join(names)}.".strip()
        elif str(source.value).lstrip("_").startswith(("TypeVar(", "ParamSpec(")):
            return None
        else:
            line += f" = {self._text(source.value)}"
        return f"- `{line}`" + (f": {about}" if about else "")


@cache
def _exported_classes() -> list[type]:
    values = [value for one in public_api.modules() for value in public_api.exports(one).values()]
    return [value for value in values if inspect.isclass(value)]


def _is_public_base(cls: type) -> bool:
    is_standard = cls.__module__ in ("builtins", "enum", "collections.abc")
    return cls in _exported_classes() or (is_standard and cls is not object)


def resolve(name: griffe.ExprName) -> griffe.Object | None:
    """Find the class or the module-level value of this package that a name refers to."""
    package, _, path = name.canonical_path.partition(".")
    if package != public_api.PACKAGE or not path:
        return None
    try:
        source = public_api.sources()[path]
        source = source.final_target if source.is_alias else source
    except (KeyError, griffe.AliasResolutionError):  # It comes from another library.
        return None
    is_value = source.is_attribute and source.parent.is_module
    return source if source.is_class or is_value else None


def default_of(parameter: griffe.Parameter, function: griffe.Function) -> str | None:
    """Return a default as the source has it. A constant is replaced by its value."""
    default = parameter.default
    if isinstance(default, griffe.ExprName):
        namespace = vars(sys.modules[function.module.path])
        return literal(namespace.get(default.name, ...))
    return None if default is None else str(default)


def literal(value: Any) -> str:
    """Write a plain value. The `repr` of any other could differ from run to run."""
    if isinstance(value, enum.Enum) and public_api.is_public(type(value).__name__):
        return f"{type(value).__name__}.{value.name}"
    items = value if type(value) is tuple else (value,)
    is_plain = all(item is None or type(item) in (bool, int, float, str) for item in items)
    return repr(value) if is_plain else "..."


def docstring_of(source: griffe.Object) -> str | None:
    """Return a docstring, or else the `#:` comment above an attribute."""
    if source.docstring:
        return source.docstring.value
    comment: list[str] = []
    for line in reversed(source.module.lines[: source.lineno - 1]):
        if not line.strip().startswith("#:"):
            break
        comment.insert(0, line.strip().removeprefix("#:").strip())
    return " ".join(comment) or None


def prose(docstring: str | None) -> Iterator[str]:
    """Turn a docstring into paragraphs. A section such as `Args:` becomes a list."""
    # tests/test_docs.py runs every fenced block, and a docstring's example is only a fragment.
    text = re.sub(
        r"(?ms)^```\w*\n(.*?)\n```$", lambda m: code(m[1]), inspect.cleandoc(docstring or "")
    )
    for paragraph in filter(None, text.split("\n\n")):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:", "Raises:"):
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
            yield title.replace("Args", "Arguments")
            yield "\n".join(
                "- " + re.sub(r"^([\w*., ]+):", r"`\1`:", " ".join(entry.split()))
                for entry in entries
            )
        elif title.endswith(":") and body.startswith("    "):
            yield title
            yield body if title.startswith("Example") else textwrap.dedent(body)
        else:
            yield re.sub(r"::$", ":", paragraph)


def wrap(head: str, parameters: list[str], returns: str = "") -> str:
    tail = f" -> {returns}" if returns else ""
    line = f"{head}({', '.join(parameters)}){tail}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{head}(", *(f"    {one}," for one in parameters), f"){tail}"])


def code(text: str) -> str:
    return textwrap.indent(text, "    ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    parser.add_argument("--page", type=Path, default=PAGE, help="another file to write or check")
    arguments = parser.parse_args()
    reference = Reference()
    text = reference.page()
    if not arguments.check:
        arguments.page.write_text(text, encoding="utf-8", newline="\n")
        sys.stdout.writelines(f"{path} has no docstring\n" for path in reference.undocumented)
    elif (saved := arguments.page.read_text(encoding="utf-8")) != text:
        changes = difflib.unified_diff(
            saved.splitlines(True), text.splitlines(True), "page", "code"
        )
        sys.stderr.writelines(changes)
        sys.exit(f"{arguments.page} is out of date. Run `python .ci/reference.py`, and commit it.")


if __name__ == "__main__":
    main()
