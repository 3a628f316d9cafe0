"""Making up users who meet a flag's rules.

No rule is solved. The values that it names are tried in combination, and the users are grouped by
which rules they then meet. The simplest user of each group stands for it.
"""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import chain, combinations, islice, product
from math import prod
from random import Random
from typing import Any
from zlib import crc32

import attrs

from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.providers._engine.flag_set import utf8
from aioopenfeature.providers._review.rules import TARGETING_KEY, Candidates, Rule, Targeting

#: For each rule: the most values of one attribute, and the most combinations, that are tried.
_MOST_VALUES = 8
_MOST_COMBINATIONS = 1000
_MOST_GROUPS_FOR_A_RULE = 6
#: Where a seeded id can go in a value that a split hashes and a rule tests too, such as an email.
_BEFORE, _AFTER, _NOWHERE = "{id}{value}", "{value}{id}", "{value}"


@attrs.frozen
class Ids:
    """One kind of seeded id: numbers that count up from `first`, or else random text."""

    first: int | None = None

    def of(self, attribute: str, number: int) -> str:
        """Give a user's value of an attribute. It is the same for every flag."""
        if self.first is None:
            return blake2b(utf8(f"{attribute} {number}"), digest_size=8).hexdigest()
        offset = 0 if attribute == TARGETING_KEY else crc32(utf8(attribute))
        return str(self.first + offset % 1_000_000 + number)


RANDOM_IDS = Ids()


@attrs.frozen
class Audience:
    """Users who have these attributes, and who differ only in what the splits hash."""

    attributes: dict[str, Any]
    hashed: frozenset[str]
    template: str = _NOWHERE

    @property
    def is_one_user(self) -> bool:
        """Whether every split would see the same user, however many were made up."""
        return self.template == _NOWHERE and self.hashed <= self.attributes.keys()

    def user(self, number: int, ids: Ids = RANDOM_IDS) -> EvaluationContext:
        values = dict(self.attributes)
        for name in {TARGETING_KEY, *self.hashed}:
            if name not in values:
                values[name] = ids.of(name, number)
            elif name in self.hashed and self.template != _NOWHERE:
                values[name] = self.template.format(id=ids.of(name, number), value=values[name])
        return EvaluationContext(str(values.pop(TARGETING_KEY)), _nested(values))


def audiences_of(versions: Sequence[Targeting]) -> tuple[list[Audience], list[str]]:
    """Give audiences that these versions of a flag tell apart, and the rules that they may miss.

    The first audience has no attributes. A rule is missed if none meets it, or if it was edited and
    computes with an attribute, since the values that it names are then not the ones that matter.
    """
    rules = list({rule.text: rule for version in versions for rule in version.rules}.values())
    hashed = frozenset[str]().union(*(version.hashed for version in versions))
    edited = _edited_values(versions)

    def rules_met(audience: Audience) -> tuple[bool, ...]:
        user = audience.user(0)
        return tuple(rule.is_met_by(user) for rule in rules)

    anybody = Audience({}, hashed)
    groups = {rules_met(anybody): anybody}
    for index, rule in enumerate(rules):
        room = len(groups) + _MOST_GROUPS_FOR_A_RULE
        for attributes in _combinations(rule, edited):
            audience = Audience(attributes, hashed)
            is_full = len(groups) >= room
            if is_full and any(met[index] for met in groups):
                break
            met = rules_met(audience)
            if met[index] or not is_full:
                groups.setdefault(met, audience)
    for met, audience in groups.items():
        if not hashed.isdisjoint(audience.attributes):
            varied = [attrs.evolve(audience, template=one) for one in (_BEFORE, _AFTER)]
            groups[met] = next((one for one in varied if rules_met(one) == met), audience)
    texts = [{rule.text for rule in version.rules} for version in versions]
    missed = []
    for index, rule in enumerate(rules):
        is_met = any(met[index] for met in groups)
        is_edited = not all(rule.text in own for own in texts)
        if not is_met or (is_edited and rule.computes):
            missed.append(rule.text)
    return list(groups.values()), missed


def blends_of(audiences: Sequence[Audience]) -> Iterator[Audience]:
    """Give users who are in two of these audiences at once, and then those who are in three.

    Only they show that two rules have changed places, or reach a rule that another one guards.
    """
    specific = [audience for audience in audiences if audience.attributes]
    for parts in chain(combinations(specific, 2), combinations(specific, 3)):
        attributes = {name: value for part in parts for name, value in part.attributes.items()}
        template = next((part.template for part in parts if part.template != _NOWHERE), _NOWHERE)
        yield Audience(attributes, parts[0].hashed, template)


def _edited_values(versions: Sequence[Targeting]) -> Candidates:
    """Give the values that only some of the versions name. An edit is likeliest to move those."""
    named = [
        {
            (attribute, repr(value)): value
            for rule in version.rules
            for attribute, values in rule.candidates.items()
            for value in values
        }
        for version in versions
    ]
    edited: Candidates = {}
    for own in named:
        only_here: Candidates = {}
        for (attribute, shown), value in own.items():
            if not all((attribute, shown) in other for other in named):
                only_here.setdefault(attribute, []).append(value)
        for attribute, values in only_here.items():
            edited.setdefault(attribute, []).extend(values[: _MOST_VALUES // 2])
    return edited


def _combinations(rule: Rule, edited: Candidates) -> list[dict[str, Any]]:
    """Give attributes to try for a rule, the fewest first."""
    choices = []
    for attribute, own in rule.candidates.items():
        values = {repr(value): value for value in [*edited.get(attribute, ()), *own]}
        choices.append(list(islice(values.values(), 2 * _MOST_VALUES)))
    if prod(len(values) + 1 for values in choices) <= _MOST_COMBINATIONS:
        rows: list[Any] = list(product(*([None, *values] for values in choices)))
    else:
        # Each value alone meets a long `or`, and a full row has a chance of meeting a long `and`.
        chance = Random(0)
        rows = [[None] * n + [value] for n, values in enumerate(choices) for value in values]
        rows += [
            [chance.choice(values or [None]) for values in choices]
            for _ in range(_MOST_COMBINATIONS)
        ]
    tried = [
        {
            name: value
            for name, value in zip(rule.candidates, row, strict=False)
            if value is not None
        }
        for row in rows
    ]
    return sorted(tried, key=len)


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    """Turn dotted names into mappings within mappings."""
    nested: dict[str, Any] = {}
    for name, value in values.items():
        *parents, last = name.split(".")
        level = nested
        for parent in parents:
            if not isinstance(level.get(parent), dict):
                level[parent] = {}
            level = level[parent]
        level[last] = value
    return nested
