"""`aioopenfeature plugins`: what is installed, and which extra is missing."""

import argparse
import re
from typing import Any

from aioopenfeature._cli.options import Commands, add_command
from aioopenfeature._cli.output import print_json, print_table

_DESCRIPTION = """\
List the providers and exporters that a configuration file can name, and what each still needs.

examples:
  aioopenfeature plugins
  aioopenfeature plugins --json
"""
_OWN = "aioopenfeature"


def add_parser(commands: Commands) -> None:
    add_command(commands, "plugins", run, "list the installed plugins", _DESCRIPTION)


def run(arguments: argparse.Namespace) -> int:
    from aioopenfeature._core.config.entry_points import PROVIDERS, installed_plugins

    missing = _missing_extras()
    plugins: list[dict[str, Any]] = []
    for plugin in installed_plugins():
        kind = "provider" if plugin.group == PROVIDERS else "exporter"
        # Each extra is named after its plugin. `file` is the provider's: the exporter needs none.
        has_extra = plugin.distribution == _OWN and (kind, plugin.name) != ("exporter", "file")
        extra = plugin.name if has_extra and plugin.name in missing else None
        plugins.append(
            {
                "kind": kind,
                "name": plugin.name,
                "distribution": plugin.distribution,
                "usable": not (extra or plugin.error),
                "missing_extra": extra,
                "error": plugin.error,
            }
        )
    if arguments.json:
        print_json({"plugins": plugins, "missing_extras": missing})
        return 0
    rows = [[one["kind"], one["name"], one["distribution"], _status(one)] for one in plugins]
    print_table([["KIND", "NAME", "FROM", "STATUS"], *rows])
    if missing:
        print(f"\nExtras that are not installed: {', '.join(missing)}")
        print(f"Install one with: pip install '{_OWN}[EXTRA]'")
    return 0


def _status(plugin: dict[str, Any]) -> str:
    if plugin["missing_extra"]:
        return f"needs {_OWN}[{plugin['missing_extra']}]"
    return f"broken: {plugin['error']}" if plugin["error"] else "ok"


def _missing_extras() -> list[str]:
    """Name the extras with a requirement that is not installed, without importing any."""
    from importlib.metadata import distributions, requires

    missing = set()
    for requirement in requires(_OWN) or ():
        match = re.match(r"""([\w.-]+).*\bextra == ['"]([\w.-]+)""", requirement)
        if match and not any(True for _ in distributions(name=match[1])):
            missing.add(match[2])
    return sorted(missing - {"all", "test"})
