"""`aioopenfeature eval`: what would this user get?"""

import argparse
import json
from typing import Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, print_json, print_table

_DESCRIPTION = """\
Evaluate one flag, and say how it came to its value. No exporter is started, so the evaluation
stays out of your experiments' data.

examples:
  aioopenfeature eval new-checkout --user user-42
  aioopenfeature eval page-size --user user-42 --attribute plan=pro --attribute age:=31
  aioopenfeature eval banner --type string --default blue --domain shop --config flags.toml --json
"""
#: Each type of flag, and the default value that is passed if the user gives none.
_TYPES: dict[str, Any] = {"boolean": False, "string": "", "integer": 0, "float": 0.0, "object": {}}


def add_parser(commands: options.Commands) -> None:
    parser = options.add_command(commands, "eval", run, "evaluate a flag", _DESCRIPTION)
    add = parser.add_argument
    add("flag", type=options.text, metavar="FLAG", help="the flag's key")
    options.add_config(parser)
    add("--type", choices=_TYPES, help="the flag's type (default: the first that fits)")
    add("--default", metavar="VALUE", help="the value to fall back on: text, or else JSON")
    options.add_context(parser)


def run(arguments: argparse.Namespace) -> int:
    import anyio

    from aioopenfeature._cli.evaluation import as_json, evaluate, instance_for

    defaults = _defaults(arguments.type, arguments.default)
    context = options.context_of(arguments)
    api = instance_for(arguments.config, arguments.domain)
    kind, details = anyio.run(evaluate, api, arguments.domain, arguments.flag, defaults, context)
    provider = api.get_provider_metadata(arguments.domain).name
    result = {**as_json(details, kind), "provider": provider}
    if arguments.json:
        print_json(result)
    elif not details.error_code:
        _print(result)
    if details.error_code:
        raise Failure(f"{arguments.flag}: {details.error_code}: {details.error_message}")
    return 0


def _defaults(kind: str | None, given: str | None) -> dict[str, Any]:
    """Return the types to try, each with its default value."""
    defaults = dict(_TYPES) if kind is None else {kind: _TYPES[kind]}
    if given is None:
        return defaults
    try:
        value = options.read_json(given)
    except argparse.ArgumentTypeError:
        value = {"True": True, "False": False}.get(given, given)
    fitting = {
        "boolean": value if isinstance(value, bool) else None,
        "integer": value if type(value) is int else None,
        "float": float(value) if type(value) in (int, float) else None,
        "object": value if isinstance(value, dict | list) else None,
    }
    defaults = {name: fitting[name] for name in defaults if fitting.get(name) is not None}
    if not defaults and kind not in (None, "string"):
        raise Failure(f"--default {given!r} is not JSON for a value of type {kind}")
    return defaults or {"string": given}


def _described(split: dict[str, Any]) -> str:
    total = sum(split["weights"].values())
    shares = ", ".join(f"{name} {100 * n / total:.4g}%" for name, n in split["weights"].items())
    return shares if split["unit"] is None else f"{shares} (by an attribute; unit {split['unit']})"


def _print(result: dict[str, Any]) -> None:
    value = json.dumps(result["value"], ensure_ascii=False)
    rows = [["value", f"{value} (the default)" if result["reason"] == "DISABLED" else value]]
    rows += ([name, result[name] or "-"] for name in ("variant", "reason", "provider"))
    if split := result["split"]:
        rows.append(["split", _described(split)])
    if result["metadata"]:
        rows.append(["metadata", json.dumps(result["metadata"], ensure_ascii=False)])
    print_table(rows)
