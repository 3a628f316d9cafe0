"""Which of a flag's variants the others are compared with. No exposure says, so it is chosen."""

import re
from collections.abc import Collection, Mapping, Sequence

import attrs

from aioopenfeature.experiments._exposures import Exposures
from aioopenfeature.experiments._options import check_name
from aioopenfeature.experiments._words import listing

#: What people call a control, in order of certainty. Case does not matter.
_USUAL_NAMES = (
    *("control", "baseline", "holdout", "off", "false", "disabled", "none"),
    *("original", "current", "legacy", "old", "default"),
)


@attrs.frozen
class Control:
    variant: str
    #: Why it was taken, as a phrase that can follow its name.
    reason: str
    #: Whether another variant may well be the real control.
    is_guess: bool = False


@attrs.frozen
class Controls:
    """The controls that the caller has named."""

    of_any_flag: str | None = None
    by_flag: Mapping[str, str] = attrs.Factory(dict)

    def check(self, variants: Mapping[str, Collection[str]]) -> None:
        """Refuse a name that fits nothing. `variants` has those of each flag in the data."""
        if unknown := self.by_flag.keys() - variants.keys():
            raise ValueError(
                f"control names the flag {min(unknown)!r}; flags in the data: {listing(variants)}"
            )
        every = {variant for some in variants.values() for variant in some}
        if every and self.of_any_flag is not None and self.of_any_flag not in every:
            raise ValueError(
                f"nobody got the control {self.of_any_flag!r}; variants in the data: "
                f"{listing(every)}"
            )

    def choose(self, flag: str, arms: Collection[str], history: Sequence[Exposures]) -> Control:
        """Choose among the `arms` of the flag's latest split. `history` is all its exposures."""
        if flag in self.by_flag:
            return Control(self.by_flag[flag], "as given")
        if self.of_any_flag is not None and self.of_any_flag in arms:
            return Control(self.of_any_flag, "as given")
        by_name = {arm.casefold(): arm for arm in sorted(arms)}
        for name in _USUAL_NAMES:
            if name in by_name:
                return Control(by_name[name], "going by its name")
        return _guess(arms, [group for group in history if group.variant in arms])


def parse_controls(control: str | Mapping[str, str] | None) -> Controls:
    if control is None:
        return Controls()
    if not isinstance(control, Mapping):
        return Controls(of_any_flag=check_name("control", control))
    for flag, variant in control.items():
        check_name(f"the control of {check_name('a flag in control', flag)!r}", variant)
    return Controls(by_flag=dict(control))


def _guess(arms: Collection[str], history: Sequence[Exposures]) -> Control:
    """A rollout begins with most users on what they had before."""
    start = min(history, key=lambda group: (group.first, group.variant))
    weights = start.assignment.stated_weights()
    others = [group.first for group in history if group.variant != start.variant]
    if weights is None and others:
        served_alone = sum(group.count for group in history if group.last < min(others))
        if served_alone > 1:
            return Control(start.variant, "which was served first", is_guess=True)
    shares = {arm: (weights or {}).get(arm, 0) for arm in sorted(arms)}
    largest = [arm for arm, share in shares.items() if share == max(shares.values())]
    if len(largest) == 1:
        return Control(largest[0], "which began with the largest share", is_guess=True)
    for name in _USUAL_NAMES:
        # A part of a name proves less than the whole: "10-off" is no control.
        named = [arm for arm in largest if name in re.findall("[a-z]+", arm.casefold())]
        if len(named) == 1:
            return Control(named[0], "going by a part of its name", is_guess=True)
    return Control(largest[0], "the first in alphabetical order", is_guess=True)
