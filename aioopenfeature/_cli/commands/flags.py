"""`aioopenfeature flags`: what would this user get from every flag?"""

import argparse
import json
from typing import Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, print_json, print_table

_DESCRIPTION = """\
List every flag, with the value that a user would get. No exposure is recorded.

examples:
  aioopenfeature flags --user user-42
  aioopenfeature flags --user user-42 --attribute plan=pro --domain shop --json
"""
#: The most characters of a value in the table, so that one large object cannot widen every row.
_WIDTH = 60


def add_parser(commands: options.Commands) -> None:
    summary = "list every flag, as a user would get it"
    parser = options.add_command(commands, "flags", run, summary, _DESCRIPTION)
    options.add_config(parser)
    options.add_context(parser)


def run(arguments: argparse.Namespace) -> int:
    import anyio

    from aioopenfeature._cli.evaluation import as_json, evaluate_all, instance_for
    from aioopenfeature._model.flags import type_of

    context = options.context_of(arguments)
    api = instance_for(arguments.config, arguments.domain)
    answers = anyio.run(evaluate_all, api, arguments.domain, context)
    flags = [
        as_json(details, None if details.value is None else type_of(details.value).lower())
        for _, details in sorted(answers.items())
    ]
    provider = api.get_provider_metadata(arguments.domain).name
    if arguments.json:
        print_json({"provider": provider, "flags": flags})
    elif flags:
        print_table([["FLAG", "VALUE", "VARIANT", "REASON"], *map(_row, flags)])
    else:
        print(f"{provider} has no flags")
    if failed := [one for one in flags if one["error_code"]]:
        first = "{flag}: {error_code}: {error_message}".format_map(failed[0])
        raise Failure(first + (f" (and {len(failed) - 1:,} more failed)" if failed[1:] else ""))
    return 0


def _row(flag: dict[str, Any]) -> list[str]:
    value = json.dumps(flag["value"], ensure_ascii=False)
    if flag["value"] is None:
        value = "(the default)"
    elif len(value) > _WIDTH:
        value = f"{value[: _WIDTH - 3]}..."
    reason = flag["error_code"] or flag["reason"]
    return [flag["flag"], value, flag["variant"] or "-", reason or "-"]
