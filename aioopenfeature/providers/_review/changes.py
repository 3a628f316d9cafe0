"""What an edit of a flag file would do to its users."""

import json
from itertools import islice
from typing import Any, Literal

import attrs

from aioopenfeature.providers._engine.flag_set import Answer
from aioopenfeature.providers._review.audiences import Audience, audiences_of, blends_of
from aioopenfeature.providers._review.flag_file import LoadedFlags
from aioopenfeature.providers._review.rules import targeting_of

#: The users made up for each audience. An edit of very many flags shares a total among them.
_MOST_USERS, _FEWEST_USERS, _USERS_IN_ALL = 10_000, 100, 200_000
#: A flag with more audiences than this shares their users among them all.
_MOST_WHOLE_AUDIENCES = 10
#: This many users are enough to tell whether a flag treats two audiences alike.
_SAMPLE_USERS = 32
#: How many blends of audiences are sampled, for each user that a whole audience gets.
_BLENDS_PER_USER = 0.2


@attrs.frozen
class Group:
    """Of `users` seeded users with these attributes, the share `moved` gets another variant."""

    attributes: dict[str, Any]
    users: int
    moved: float


@attrs.define
class Change:
    flag: str
    change: Literal["added", "removed", "changed"]
    #: Empty if the flag is in only one of the files, or has a mistake in either.
    groups: list[Group] = attrs.Factory(list)
    #: The rules for which fitting users could not be made up, so what happens to theirs is unknown.
    unknown_rules: list[str] = attrs.Factory(list)
    #: The variants that some users keep, but with another value.
    new_values: list[str] = attrs.Factory(list)
    #: What it does to a split that is running.
    notes: list[str] = attrs.Factory(list)


def changes_between(old: LoadedFlags | None, new: LoadedFlags) -> list[Change]:
    """`old` is None for a file that had no flags."""
    if old is None:
        return [Change(key, "added") for key in sorted(new.definitions.flags)]
    keys = new.compiled.changes_from(old.compiled)
    users = min(max(_USERS_IN_ALL // (len(keys) or 1), _FEWEST_USERS), _MOST_USERS)
    changes = []
    for key in keys:
        if key not in old.compiled:
            changes.append(Change(key, "added"))
        elif key not in new.compiled:
            changes.append(Change(key, "removed"))
        elif key in old.broken or key in new.broken:
            changes.append(Change(key, "changed"))
        else:
            changes.append(_Comparison(key, old, new).measure(users))
    return changes


class _Comparison:
    """Gives the same users to two versions of one flag."""

    def __init__(self, key: str, old: LoadedFlags, new: LoadedFlags) -> None:
        self._key = key
        self._old = old
        self._new = new
        self._new_values: set[str] = set()
        self._notes: dict[str, None] = {}

    def measure(self, users: int) -> Change:
        versions = [targeting_of(flags, self._key) for flags in (self._old, self._new)]
        audiences, unknown_rules = audiences_of(versions)
        audiences += self._telling_blends(audiences, most=round(users * _BLENDS_PER_USER))
        if len(audiences) > _MOST_WHOLE_AUDIENCES:
            users = max(users * _MOST_WHOLE_AUDIENCES // len(audiences), _FEWEST_USERS)
        groups = [self._group(audience, users) for audience in audiences]
        if versions[0].timing != versions[1].timing:
            self._note("changes what happens over time, and the shares are only for the present")
        new_values, notes = sorted(self._new_values), list(self._notes)
        return Change(self._key, "changed", groups, unknown_rules, new_values, notes)

    def _telling_blends(self, audiences: list[Audience], most: int) -> list[Audience]:
        """Give the blends whose users are treated unlike those of every audience before them."""
        blends = list(islice(blends_of(audiences), most))
        if not blends:
            return []
        known = {self._treatment(audience) for audience in audiences}
        telling = []
        for blend in blends:
            if (treatment := self._treatment(blend)) not in known:
                known.add(treatment)
                telling.append(blend)
        return telling

    def _treatment(self, audience: Audience) -> tuple[object, ...]:
        """Give what a few of its users get from both versions."""
        count = 1 if audience.is_one_user else _SAMPLE_USERS
        users = [audience.user(number) for number in range(count)]
        treatment: list[object] = []
        for flags in (self._old, self._new):
            answers = [flags.compiled.resolve_any(self._key, user) for user in users]
            treatment += [tuple(map(_arm, answers)), tuple(_shares(answers[0]).items())]
        return tuple(treatment)

    def _group(self, audience: Audience, users: int) -> Group:
        users = 1 if audience.is_one_user else users
        moved = 0
        seen: set[tuple[object, ...]] = set()
        for number in range(users):
            user = audience.user(number)
            before = self._old.compiled.resolve_any(self._key, user)
            after = self._new.compiled.resolve_any(self._key, user)
            moved += _arm(before) != _arm(after)
            if (pair := (before.variant, after.variant)) not in seen:
                seen.add(pair)
                self._look_at(before, after)
        return Group(audience.attributes, users, moved / users)

    def _look_at(self, before: Answer, after: Answer) -> None:
        has_new_value = _arm(before) == _arm(after) and _as_json(before) != _as_json(after)
        if has_new_value:
            self._new_values.add(str(before.variant))
        if before.split is None:
            return
        if after.split is None:
            self._note("takes users out of a running split")
            return
        old, new = _shares(before), _shares(after)
        if old.keys() != new.keys():
            self._note(f"changes the arms of a running split from {list(old)} to {list(new)}")
        elif old != new:
            self._note("changes the weights of a running split's arms")
        elif before.variant != after.variant:
            self._note("moves users between the arms of a running split, with the same weights")
        if has_new_value:
            self._note(f"changes the value of {before.variant!r}, an arm of a running split")

    def _note(self, effect: str) -> None:
        self._notes[f"{self._key}: the edit {effect}"] = None


def _arm(answer: Answer) -> str | None:
    """Give the variant that a user sees, or None for the caller's default."""
    return None if answer.value is None else answer.variant


def _as_json(answer: Answer) -> str:
    """Python finds `True`, `1` and `1.0` equal, but a caller that asks for one type does not."""
    return json.dumps(answer.value, sort_keys=True)


def _shares(answer: Answer) -> dict[str, float]:
    weights = answer.split.weights if answer.split else {}
    total = sum(weights.values())
    return {name: round(weight / total, 9) for name, weight in weights.items() if weight}
