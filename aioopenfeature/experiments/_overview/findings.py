"""What an overview holds."""

import enum
from collections.abc import Mapping
from datetime import datetime

import attrs

from aioopenfeature.experiments._report import Report
from aioopenfeature.experiments._result import Decision


class Attention(enum.IntEnum):
    """How much a flag needs to be looked at, the most first."""

    HARMFUL = enum.auto()
    NO_VERDICT = enum.auto()
    READY = enum.auto()
    RUNNING = enum.auto()
    NOT_RUNNING = enum.auto()


@attrs.frozen(kw_only=True)
class FlagSummary:
    flag: str
    #: Whether a split is still dividing its users, as far as that can be told.
    running: bool = False
    #: By variant: the users of a running split's latest step, or else all who were served.
    users: Mapping[str, int]
    weights: Mapping[str, float] | None = None
    #: None if nobody has been served a variant.
    last_exposure: datetime | None
    control: str | None = None
    decision: Decision | None = None
    #: Why the control was taken, why no split is running, or why it cannot be analysed.
    note: str
    warnings: tuple[str, ...] = ()
    _report: Report | None = attrs.field(default=None, repr=False)
    _is_refused: bool = attrs.field(default=False, repr=False)
    _may_hide_a_split: bool = attrs.field(default=False, repr=False)

    @property
    def report(self) -> Report | None:
        """The report behind the decision."""
        return self._report

    @property
    def may_hide_a_split(self) -> bool:
        """Whether it serves several variants, for reasons that do not rule a split out."""
        return self._may_hide_a_split

    @property
    def attention(self) -> Attention:
        if self._is_refused:
            return Attention.NO_VERDICT
        if self.decision is None:
            return Attention.RUNNING if self.running else Attention.NOT_RUNNING
        if self.decision.harmful:
            return Attention.HARMFUL
        others = {"unknown": Attention.NO_VERDICT, "ship": Attention.READY}
        return others.get(self.decision.action, Attention.RUNNING)


@attrs.frozen
class EventSummary:
    name: str
    #: From `since` to `until`. Copies with one id count once.
    count: int
    #: It is before `since` if the count is 0.
    last: datetime
    #: Whether it has been silent for longer than its earlier rate explains.
    stopped: bool = False


@attrs.frozen(kw_only=True)
class Summaries:
    """An overview's data, which the text and the page are made from."""

    flags: tuple[FlagSummary, ...]
    events: tuple[EventSummary, ...]
    warnings: tuple[str, ...]
    _method: tuple[str, ...] = attrs.field(repr=False)

    @property
    def method(self) -> tuple[str, ...]:
        """How the decisions were made, so that a saved overview explains itself."""
        return self._method
