"""Finding splits that put the same users together, so that one's effect passes for the other's."""

from collections.abc import Iterable
from math import sqrt

from aioopenfeature.providers._review.audiences import RANDOM_IDS, Audience, Ids, audiences_of
from aioopenfeature.providers._review.flag_file import LoadedFlags
from aioopenfeature.providers._review.rules import targeting_of

_USERS = 1500
_MOST_SPLITS = 200
_MOST_NAMED = 5
#: GO Feature Flag's hash mixes short ids poorly, and differently for each length.
_KINDS_OF_ID = (
    (RANDOM_IDS, ""),
    (Ids(first=1000), ", if their ids are numbers"),
    (Ids(first=100_000), ", if their ids are numbers"),
)
#: Independent arms have a correlation within about 0.03 of 0, with this many users.
_STRONG_CORRELATION = 0.3
#: In a smaller arm, a few users in common would be a strong correlation by chance.
_SMALLEST_ARM = 25


def overlaps_in(flags: LoadedFlags, first: Iterable[str]) -> list[str]:
    """Give a note for each set of such splits. Of very many, those of `first` are compared."""
    splits: list[tuple[str, Audience]] = []
    notes = []
    for key in dict.fromkeys([*first, *flags.definitions.flags]):
        is_sound = key in flags.compiled and key not in flags.broken
        if is_sound and (audience := _split_audience(flags, key)):
            if len(splits) == _MOST_SPLITS:
                notes.append(f"only the first {_MOST_SPLITS} splits were compared with one another")
                break
            splits.append((key, audience))
    if len(splits) < 2:
        return notes
    noted: set[tuple[str, str]] = set()
    for ids, condition in _KINDS_OF_ID:
        arms = {key: _arms(flags, key, audience, ids) for key, audience in splits}
        for key, *others in _alike(arms):
            if others := [other for other in others if (key, other) not in noted]:
                noted.update((key, other) for other in others)
                notes.append(_note(key, others, condition))
    return notes


def _split_audience(flags: LoadedFlags, key: str) -> Audience | None:
    """Give users whom the flag splits, if it splits any."""
    targeting = targeting_of(flags, key)
    if not targeting.hashed:
        return None
    for audience in audiences_of([targeting])[0]:
        if not audience.is_one_user and flags.compiled.resolve_any(key, audience.user(0)).split:
            return audience
    return None


def _arms(flags: LoadedFlags, key: str, audience: Audience, ids: Ids) -> list[int]:
    """Give the users of each arm as the bits of a number."""
    arms: dict[str | None, int] = {}
    for number in range(_USERS):
        variant = flags.compiled.resolve_any(key, audience.user(number, ids)).variant
        arms[variant] = arms.get(variant, 0) | 1 << number
    sizes = range(_SMALLEST_ARM, _USERS - _SMALLEST_ARM)
    return [users for users in arms.values() if users.bit_count() in sizes]


def _alike(arms: dict[str, list[int]]) -> list[list[str]]:
    """Group each flag with the later ones that are like it, and are in no group yet."""
    groups, left = [], list(arms)
    while left:
        key, *left = left
        others = [
            other
            for other in left
            if any(_are_correlated(a, b) for a in arms[key] for b in arms[other])
        ]
        if others:
            groups.append([key, *others])
            left = [other for other in left if other not in others]
    return groups


def _are_correlated(a: int, b: int) -> bool:
    p, q, both = (users.bit_count() / _USERS for users in (a, b, a & b))
    return abs(both - p * q) >= _STRONG_CORRELATION * sqrt(p * (1 - p) * q * (1 - q))


def _note(key: str, others: list[str], condition: str) -> str:
    names = ", ".join(others[:_MOST_NAMED])
    if len(others) > _MOST_NAMED:
        names += f" and {len(others) - _MOST_NAMED} more"
    return (
        f"{key}: its split puts the same users together as that of {names}{condition}, so one's "
        "effect would pass for the other's; rename a flag, or hash its key too, before both run"
    )
