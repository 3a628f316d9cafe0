"""The file that `aioopenfeature report --plan` reads: the report's keywords, as TOML."""

import tomllib
from collections.abc import Collection
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from aioopenfeature.experiments import Metric
from aioopenfeature.experiments._measures import is_like_a_percentile

_KINDS: dict[str, tuple[type, ...]] = {
    "text in quotes": (str,),
    "true or false": (bool,),
    "a number": (int, float),
    "a date or time": (str, date),
    "text or a whole number": (str, int),
    "text or a number": (str, int, float),
    "text or a list": (str, list),
    "text or a table": (str, dict),
    "a table": (dict,),
}
#: What each key takes, which is one of the kinds above.
_PLAN = {
    **dict.fromkeys(["flag", "table", "window", "cuped"], "text in quotes"),
    "control": "text or a table",  # An overview takes one for each flag.
    **dict.fromkeys(["complete_windows", "sequential", "new_users_only"], "true or false"),
    "exit_code": "true or false",
    **dict.fromkeys(["cap", "dropped", "split"], "a number"),
    **dict.fromkeys(["since", "until", "enrol_until"], "a date or time"),
    **dict.fromkeys(["metrics", "guardrails", "segments"], "text or a list"),
    **dict.fromkeys(["weights", "where"], "a table"),
    "version": "text or a whole number",
    "detect": "text or a number",
}
_METRIC = {
    **dict.fromkeys(["event", "measure", "better", "label", "field"], "text in quotes"),
    "per": "text or a table",
    "where": "a table",
    "window": "text or a list",
    "guardrail": "true or false",
}
KEYWORDS = tuple(_PLAN)


def read_plan(path: Path) -> dict[str, Any]:
    """Give the command's options that the file sets. A mistake names the file and the key."""
    try:
        plan = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check(plan, _PLAN, "")
        if isinstance(metrics := plan.get("metrics"), list):
            plan["metrics"] = [
                entry if isinstance(entry, str) else _metric(entry, f"metrics[{n}]")
                for n, entry in enumerate(metrics)
            ]
        if isinstance(guardrails := plan.get("guardrails"), list):
            _check_guardrails(guardrails)
    except UnicodeError:
        raise ValueError(f"{path}: the text is not UTF-8, which TOML requires") from None
    except RecursionError:
        raise ValueError(f"{path}: its values are nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return plan


def _check_guardrails(guardrails: list[object]) -> None:
    for n, entry in enumerate(guardrails):
        if not isinstance(entry, str):
            raise ValueError(
                f"guardrails[{n}] must be text in quotes, not {entry!r}; for a table, write "
                "[[metrics]] with guardrail = true"
            )


def _metric(table: object, place: str) -> Metric:
    if not isinstance(table, dict):
        raise ValueError(f"{place} must be text or a table, not {table!r}")
    _check(table, _METRIC, f"{place}.")
    if "event" not in table:
        raise ValueError(f"{place}.event is missing")
    if isinstance(per := table.get("per"), str):
        event, _, measure = per.rpartition(":")
        has_measure = measure in ("count", "sum") or is_like_a_percentile(measure)
        per = {"event": event, "measure": measure} if event and has_measure else {"event": per}
    try:
        keywords: dict[str, Any] = {**table, "per": None if per is None else _metric(per, "per")}
        return Metric(**keywords)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}.{error}") from None


def _check(table: dict[str, Any], keys: dict[str, str], prefix: str) -> None:
    for key, value in table.items():
        if key not in keys:
            raise ValueError(f"unknown key {prefix + key!r}; {_hint(key, keys)}")
        kinds = _KINDS[keys[key]]
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            raise ValueError(f"{prefix}{key} must be {keys[key]}, not {value!r}")


def _hint(key: str, keys: Collection[str]) -> str:
    if key in _PLAN:
        return "put it above the first [[metrics]]"
    if close := get_close_matches(key.lower(), keys, 1):
        return f"did you mean {close[0]!r}?"
    return f"the keys are {', '.join(sorted(keys))}"
