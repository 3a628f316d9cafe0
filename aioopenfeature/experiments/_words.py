"""Names, numbers and times as a reader sees them."""

from collections.abc import Iterable, Mapping

from aioopenfeature.experiments._options import UNITS, Where, to_datetime

UNKNOWN = "-"


def visible(name: str) -> str:
    """Spell out characters that would move the cursor, reorder the text or show as nothing."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def quoted(name: str) -> str:
    return f'"{visible(name)}"'


def listing(names: Iterable[str], most: int = 50) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return (", ".join(map(repr, ordered[:most])) or "none") + more


def joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "step 2", or "steps 1 and 3"."""
    names = [str(number) for number in sorted(numbers)]
    return f"{noun}{'s' if len(names) > 1 else ''} {joined(names)}"


def percentage(share: float) -> str:
    return f"{share * 100:.2g}%" if 0 < share < 0.1 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def lift(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:+.2%}" if abs(value) < 0.01 else f"{value:+,.1%}"


def interval(bounds: tuple[float, float] | None) -> str:
    return UNKNOWN if bounds is None else f"{lift(bounds[0])} to {lift(bounds[1])}"


def p_value(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.0001" if value < 0.0001 else f"{value:.4f}"


def p_is(value: float) -> str:
    return "p < 0.0001" if value < 0.0001 else f"p = {p_value(value)}"


def length(milliseconds: int) -> str:
    unit = next((unit for unit in "dhm" if milliseconds % UNITS[unit] == 0), "s")
    return f"{milliseconds / UNITS[unit]:g}{unit}"


def moment(milliseconds: int) -> str:
    """A time in UTC, in a form that the options take."""
    time = to_datetime(milliseconds).isoformat(timespec="seconds").removesuffix("+00:00")
    return time.removesuffix(":00").removesuffix("T00:00")


def exact_moment(milliseconds: int) -> str:
    """As `moment`, for a time that must not be rounded down to the second."""
    if milliseconds % UNITS["s"] == 0:
        return moment(milliseconds)
    return to_datetime(milliseconds).isoformat(timespec="milliseconds").removesuffix("+00:00")


def period(first: int, last: int) -> str:
    days = (to_datetime(time).date().isoformat() for time in (first, last))
    return " to ".join(dict.fromkeys(days))


def shares(weights: Mapping[str, float]) -> str:
    total = sum(weights.values())
    return ", ".join(f"{visible(name)} {100 * w / total:.4g}%" for name, w in weights.items())


def option(name: str, value: str | int | None = None) -> str:
    """A keyword of `report`, as advice names it. The command shows this form as its own option."""
    if value is None:
        return f"`{name}`"
    return f'`{name}="{value}"`' if isinstance(value, str) else f"`{name}={value}`"


def conditions(where: Where) -> str:
    return ", ".join(f"{name}={'|'.join(values)}" for name, values in where)
