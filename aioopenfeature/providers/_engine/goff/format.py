"""Reading and checking GO Feature Flag's flag definitions, and applying their scheduled steps."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, TypeAlias

from aioopenfeature.providers._engine.fields import Checker, as_name, mapping
from aioopenfeature.providers._engine.flag_set import Data

#: Each scheduled step makes a new version of its flag. This bounds the size of them all.
_MAX_SCHEDULED = 100_000
#: Go's YAML reader takes these where a boolean belongs.
_SWITCHES = dict.fromkeys(["true", "yes", "on", "y"], True) | dict.fromkeys(
    ["false", "no", "off", "n"], False
)


def _text(place: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{place}: must be text, but is a {type(value).__name__}; quote it")
    return as_name(value)


def _switch(place: str, value: Any) -> bool:
    if (switch := _SWITCHES.get(str(value).lower())) is None:
        raise ValueError(f"{place}: must be true or false")
    return switch


def _number(place: str, value: Any) -> float:
    if type(value) not in (int, float) or abs(value) > 4e6:
        raise ValueError(f"{place}: must be a plain number such as 12.5, not {value!r:.40}")
    number: float = value
    return number


def _percentages(place: str, value: Any) -> dict[str, float]:
    return {name: _number(f"{place}.{name}", n) for name, n in mapping(place, value).items()}


def seconds(value: Any) -> float | None:
    """Read a date as Unix time. One without an offset is in UTC."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _date(place: str, value: Any) -> float:
    if (moment := seconds(value)) is None:
        raise ValueError(f"{place}: must be a date such as 2030-01-31T09:00:00Z, not {value!r:.40}")
    return moment


#: A shape is a function that reads a value, a dict of fields' shapes, or a list of one shape.
_Shape: TypeAlias = Callable[[str, Any], Any] | dict[str, Any] | list[Any]
_RAMP_END: Data = {"variation": _text, "percentage": _number, "date": _date}
_RULE: Data = {
    "name": _text,
    "query": _text,
    "variation": _text,
    "percentage": _percentages,
    "progressiveRollout": {"initial": _RAMP_END, "end": _RAMP_END},
    "disable": _switch,
}
_CHANGEABLE: Data = {
    "variations": mapping,
    "targeting": [_RULE],
    "defaultRule": _RULE,
    "experimentation": {"start": _date, "end": _date},
    "trackEvents": _switch,
    "disable": _switch,
    "version": _text,
}
_FLAG: Data = _CHANGEABLE | {
    "bucketingKey": _text,
    "metadata": mapping,
    "scheduledRollout": [_CHANGEABLE | {"date": _date}],
}


def read_flag(key: str, given: object, checker: Checker) -> Data:
    """Give a flag's known fields, without those that are null, and with dates as Unix time."""
    flag = _read_fields(key, given, _FLAG, checker)
    if checker.strict:
        names = set()
        for index, rule in enumerate(flag.get("targeting", ())):
            if not rule.get("query", "").strip() and not rule.get("disable"):
                checker.lacking(f"{key}.targeting[{index}]", "must have a query")
            if name := rule.get("name"):
                if name in names:
                    checker.mistake(f"{key}.targeting[{index}]: another rule is named {name!r}")
                names.add(name)
        for index, step in enumerate(flag.get("scheduledRollout", ())):
            if "date" not in step:
                checker.lacking(f"{key}.scheduledRollout[{index}]", "must have a date")
    return flag


def _read_fields(place: str, value: Any, shapes: dict[str, _Shape], checker: Checker) -> Data:
    fields: Data = {}
    for name, given in checker.record(place, value, shapes).items():
        shape = shapes.get(name)
        if shape is None or given is None:
            continue
        if shape is _text and type(given) is str:  # The commonest field needs no reading.
            fields[name] = given
            continue
        try:
            if callable(shape):
                fields[name] = shape(f"{place}.{name}", given)
            elif isinstance(shape, dict):
                fields[name] = _read_fields(f"{place}.{name}", given, shape, checker)
            else:
                fields[name] = _read_list(f"{place}.{name}", given, shape[0], checker)
        except ValueError as error:
            checker.unreadable(f"{place}.{name}", error)
    return fields


def _read_list(place: str, value: Any, shapes: dict[str, _Shape], checker: Checker) -> list[Data]:
    if not isinstance(value, list):
        raise ValueError(f"{place}: must be a list, but is a {type(value).__name__}")
    return [_read_fields(f"{place}[{n}]", item, shapes, checker) for n, item in enumerate(value)]


def later_stages(key: str, flag: Data) -> Iterator[tuple[str, float, Data]]:
    """Give the flag as it stands after each step, with a place to name and a time."""
    steps = [
        (s["date"], n, s) for n, s in enumerate(flag.get("scheduledRollout", ())) if "date" in s
    ]
    size = 0
    for date, index, step in sorted(steps):
        flag = _after_step(flag, step)
        rules = [*flag["targeting"], flag["defaultRule"]]
        size += len(flag["variations"]) + len(flag.get("metadata", ()))
        size += sum(1 + len(rule.get("percentage", ())) for rule in rules)
        if size > _MAX_SCHEDULED:
            problem = f"its steps come to more than {_MAX_SCHEDULED:,} rules and variations"
            raise ValueError(f"{key}.scheduledRollout: {problem}")
        yield f"{key}, after scheduledRollout[{index}]", date, flag


def _after_step(flag: Data, step: Data) -> Data:
    changed = flag | step
    for name in ("variations", "experimentation"):
        changed[name] = flag.get(name, {}) | step.get(name, {})
    changed["defaultRule"] = _merge_rule(flag.get("defaultRule", {}), step.get("defaultRule", {}))
    rules, updates = flag.get("targeting", []), step.get("targeting", [])
    named = {update["name"]: update for update in updates if "name" in update}
    merged = {rule.get("name", "") for rule in rules} & named.keys()
    changed["targeting"] = [
        *(_merge_rule(rule, named.get(rule.get("name", ""), {})) for rule in rules),
        *(update for update in updates if update.get("name", "") not in merged),
    ]
    return changed


def _merge_rule(rule: Data, update: Data) -> Data:
    merged = rule | {name: value for name, value in update.items() if name != "name"}
    if "progressiveRollout" in update:
        old, new = rule.get("progressiveRollout", {}), update["progressiveRollout"]
        merged["progressiveRollout"] = {
            end: old.get(end, {}) | new.get(end, {}) for end in ("initial", "end")
        }
    if "percentage" in update:  # A negative share takes its variation out of the split.
        shares = rule.get("percentage", {}) | update["percentage"]
        merged["percentage"] = {name: share for name, share in shares.items() if share >= 0}
    return merged


def check_stage(place: str, flag: Data, checker: Checker) -> None:
    """Refuse a flag that would fail for some user."""
    if "variations" not in flag:
        checker.lacking(f"{place}.variations", "must be a mapping, but is missing or empty")
        return
    variations = flag["variations"]
    checker.variants(f"{place}.variations", variations)
    if "defaultRule" in flag:
        _check_rule(f"{place}.defaultRule", flag["defaultRule"], variations, checker)
    else:
        checker.lacking(f"{place}.defaultRule", "must be a mapping, but is missing or empty")
    for index, rule in enumerate(flag.get("targeting", ())):
        if not rule.get("disable"):
            _check_rule(f"{place}.targeting[{index}]", rule, variations, checker)


def _check_rule(place: str, rule: Data, variations: Data, checker: Checker) -> None:
    if "progressiveRollout" in rule:
        place, ramp = f"{place}.progressiveRollout", rule["progressiveRollout"]
        if problem := ramp_problem(ramp):
            checker.lacking(place, problem)
            return
        if ramp["initial"].get("percentage", 0) > final_percentage(ramp):
            checker.mistake(f"{place}: the initial percentage is above the one at the end")
        for end in ("initial", "end"):
            checker.chosen(place, ramp[end]["variation"], variations)
    elif shares := rule.get("percentage"):
        place = f"{place}.percentage"
        if min(shares.values()) < 0 or sum(shares.values()) < 0.001:
            checker.mistake(f"{place}: must be 0 or more, with one above 0")
        for name in shares:
            checker.chosen(place, name, variations)
    elif "variation" in rule:
        checker.chosen(f"{place}.variation", rule["variation"], variations)
    else:
        checker.lacking(place, "must have a variation, a percentage or a progressiveRollout")


def ramp_problem(ramp: Data) -> str | None:
    """Say why a progressive rollout cannot run, if it cannot."""
    for end in ("initial", "end"):
        if not {"date", "variation"} <= ramp.get(end, {}).keys():
            return f"{end!r} must have a date and a variation"
    return None if ramp["initial"]["date"] < ramp["end"]["date"] else "must end after it starts"


def final_percentage(ramp: Data) -> float:
    """A progressive rollout that ends at 0, or does not say, ends at 100."""
    return float(min(ramp["end"].get("percentage") or 100, 100))
