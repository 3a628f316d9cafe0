"""From what all the steps show to one decision. Segments take no part."""

import enum
from collections.abc import Iterator, Sequence

import attrs

from aioopenfeature.experiments import _verdicts
from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._result import ALPHA, Decision, Outcome
from aioopenfeature.experiments._weighing import Finding, ended_by
from aioopenfeature.experiments._words import joined, numbered, quoted, visible


class _Standing(enum.Enum):
    """How one variant stands against the control."""

    WINS = enum.auto()
    HARMS = enum.auto()
    #: It is better on one goal, and worse on another.
    TRADES = enum.auto()
    #: A guardrail cannot be judged.
    HELD = enum.auto()
    OPEN = enum.auto()


@attrs.frozen
class _Case:
    standing: _Standing
    text: str
    #: The findings that make it win.
    gains: Sequence[Finding] = ()


def decide(findings: Sequence[Finding], steps: Sequence[Step], correction: int) -> Decision:
    """Decide on these findings. `steps` are all the flag's, and `correction` is `Design`'s."""
    variants = dict.fromkeys(finding.row.variant for finding in findings)
    if not variants:
        return Decision("wait", None, (), "No decision yet: only the control has users.")
    judge = _Judge(findings, len(steps), correction)
    cases = {variant: judge.case_of(variant) for variant in sorted(variants)}

    def those(*standings: _Standing) -> list[str]:
        return [variant for variant, case in cases.items() if case.standing in standings]

    harmful = tuple(those(_Standing.HARMS, _Standing.TRADES))
    harms = [cases[variant].text for variant in harmful]
    if winners := those(_Standing.WINS):
        winner, text = _best({variant: cases[variant] for variant in winners})
        decision = Decision("ship", winner, harmful, " ".join([text, *harms]))
    elif len(those(_Standing.HARMS)) == len(cases):
        opening = ["Keep the control: every variant is worse on some metric."] * (len(cases) > 1)
        decision = Decision("stop", None, harmful, " ".join([*opening, *harms]))
    elif held := those(_Standing.HELD):
        decision = Decision("unknown", None, harmful, " ".join([*harms, cases[held[0]].text]))
    elif len(harmful) == len(cases):
        decision = Decision("unknown", None, harmful, " ".join(harms))
    elif harmful:
        text = " ".join([*harms, "No other variant is a clear gain yet."])
        decision = Decision("wait", None, harmful, text)
    elif len(cases) == 1:
        decision = Decision("wait", None, (), next(iter(cases.values())).text)
    else:
        decision = Decision("wait", None, (), "No decision yet: no variant is a clear gain.")

    gains = cases[decision.winner].gains if decision.winner else ()
    lines = [decision.text, *judge.reasons(gains), *_assumptions(findings)]
    return attrs.evolve(decision, text="\n".join(lines))


class _Judge:
    def __init__(self, findings: Sequence[Finding], steps: int, correction: int) -> None:
        self._findings = findings
        self._steps = steps
        self._names_steps = steps > 1
        self._correction = correction
        #: Each clear finding that no longer holds, with the later one that shows it.
        self._ended = {
            finding: later
            for finding in findings
            if finding.outcome in _verdicts.CLEAR and (later := ended_by(finding, findings))
            # Among those whom the variant has already converted, a true gain fades too.
            if not (finding.outcome is Outcome.BETTER and later.comparer.has_carry_over)
        }

    def case_of(self, variant: str) -> _Case:
        own = [finding for finding in self._findings if finding.row.variant == variant]
        standing = [finding for finding in own if finding not in self._ended]
        goals = [finding for finding in standing if not finding.is_guardrail]
        guardrails = [finding for finding in standing if finding.is_guardrail]
        name, worse = quoted(variant), _with(Outcome.WORSE, goals)
        # A gain speaks only for the values that the variant and the control had then.
        better = [f for f in _with(Outcome.BETTER, goals) if not own[-1].is_edited_since(f.step)]

        if broken := _with(Outcome.WORSE, guardrails):
            why = _guardrails_are(broken, f"worse{self._in(broken)}")
            return _Case(_Standing.HARMS, f"Do not ship {name}: {why}.")
        if worse and {f.row.metric for f in better} - {f.row.metric for f in worse}:
            trade = f"{_are(better, 'better')}, but {_are(worse, 'worse')}{self._in(worse)}"
            return _Case(_Standing.TRADES, f"{name} is a trade-off: {trade}.")
        if worse:
            why = f"{_are(worse, 'worse')}{self._in(worse)}"
            return _Case(_Standing.HARMS, f"Do not ship {name}: {why}.")
        if risen := _with(Outcome.RISEN, guardrails):
            seen = _guardrails_are(risen, f"higher with {name}{self._in(risen)}")
            advice = 'Say which way is good, with better = "lower" or "higher"'
            return _Case(_Standing.HELD, f"No decision yet: {seen}. {advice}.")
        if better:
            return self._case_for_a_gain(name, better, own)
        if all(finding.outcome is Outcome.UNTESTED for finding in own):
            return _Case(_Standing.OPEN, "No decision yet: there is too little data.")
        if by_itself := [f for f in own if _is_clear_only_by_itself(f)]:
            seen = f"{_are(by_itself, 'different')}{self._in(by_itself)}"
            tried = "comparisons" if self._correction > self._steps else "steps"
            luck = f"among {self._correction} {tried} that could be luck"
            return _Case(_Standing.OPEN, f"No decision yet: {seen}, but {luck}.")
        return _Case(_Standing.OPEN, f"No decision yet: {name} is not clearly better or worse.")

    def _case_for_a_gain(self, name: str, better: list[Finding], own: list[Finding]) -> _Case:
        # Any one metric could win by luck, so the bar rises with their number (Bonferroni).
        goals = len({finding.row.metric for finding in own if not finding.is_guardrail})
        tries, gain = goals * self._correction, _are(better, "better")
        if not any((finding.row.adjusted_p_value or 0) * tries < ALPHA for finding in better):
            luck = f"but among {goals} metrics that could be luck"
            return _Case(_Standing.OPEN, f"No decision yet: {gain}, {luck}.")
        guardrails = [finding for finding in own if finding.is_guardrail]
        present = [f for f in guardrails if not own[-1].is_edited_since(f.step)]
        cleared = {f.row.metric for f in present if _has_been_watched(f)}
        if untested := [finding for finding in guardrails if finding.row.metric not in cleared]:
            doubt = _guardrails_are(untested, "untested")
            return _Case(_Standing.HELD, f"No decision yet on {name}: {gain}, but {doubt}.")
        return _Case(_Standing.WINS, f"Ship {name}: {gain}, and nothing is clearly worse.", better)

    def reasons(self, gains: Sequence[Finding]) -> Iterator[str]:
        """What the first line leaves out. `gains` are the winner's."""
        if gains and self._names_steps:
            yield f"The gain is clear{self._in(gains)}."
        for finding, later in self._ended.items():
            yield (
                f"{visible(finding.row.metric)} was {finding.outcome.value} with "
                f"{quoted(finding.row.variant)} in step {finding.step.number}, and step "
                f"{later.step.number} shows that this has gone."
            )
        yield from self._blind_spots()
        if not gains:
            return
        largest = max((f.comparer for f in gains), key=lambda step: sum(step.users.values()))
        for finding in self._findings:
            is_winners = finding.comparer is largest and finding.row.variant == gains[0].row.variant
            if is_winners and finding.is_guardrail and (bound := _verdicts.bound(finding.row)):
                yield f"The guardrail {visible(finding.row.metric)} is rare: {bound}."

    def _blind_spots(self) -> Iterator[str]:
        """Name the guardrails that could not stop the latest step, however bad they were."""
        latest = max(finding.step.number for finding in self._findings)
        for finding in _with(Outcome.UNTESTED, self._findings):
            if finding.is_guardrail and finding.step.number == latest:
                yield (
                    f"The guardrail {visible(finding.row.metric)} is untested for "
                    f"{quoted(finding.row.variant)}{self._in([finding])}: {finding.row._untested}."
                )

    def _in(self, findings: Sequence[Finding]) -> str:
        if not self._names_steps:
            return ""
        return f" in {numbered('step', {finding.step.number for finding in findings})}"


def _with(outcome: Outcome, findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.outcome is outcome]


def _is_clear_only_by_itself(finding: Finding) -> bool:
    is_clear = _verdicts.outcome(finding.row, finding.formula) in _verdicts.CLEAR
    return is_clear and finding.outcome is Outcome.UNCLEAR and not finding.row._is_doubtful


def _has_been_watched(guardrail: Finding) -> bool:
    """Whether a guardrail was tested, or its event is so rare that there is nothing to test."""
    if guardrail.row._affected.is_rare:
        return True
    # The exact test of a handful of users can find harm, but cannot vouch that there is none.
    return guardrail.outcome is not Outcome.UNTESTED and not guardrail.row._affected.is_tiny


def _are(findings: Sequence[Finding], what: str) -> str:
    names = list(dict.fromkeys(visible(finding.row.metric) for finding in findings))
    return f"{joined(names)} {'is' if len(names) == 1 else 'are'} {what}"


def _guardrails_are(findings: Sequence[Finding], what: str) -> str:
    is_one = len({finding.row.metric for finding in findings}) == 1
    return f"the {'guardrail' if is_one else 'guardrails'} {_are(findings, what)}"


def _best(winners: dict[str, _Case]) -> tuple[str, str]:
    """Compare the winners with one another, in the largest step that has them all."""
    gains = [finding for case in winners.values() for finding in case.gains]
    if len(winners) == 1:
        return gains[0].row.variant, winners[gains[0].row.variant].text
    names = joined([quoted(variant) for variant in winners])
    text = f"Ship one of {names}: each beats the control, and nothing is clearly worse."
    shared = [finding for finding in gains if finding.comparer.users.keys() >= winners.keys()]
    if not shared:
        latest = max(gains, key=lambda finding: finding.step.number).row.variant
        return latest, f"{text} They never ran together, and {quoted(latest)} is the latest."

    goal = max(shared, key=lambda finding: sum(finding.comparer.users.values()))
    step, sign = goal.comparer, 1 if goal.formula.metric.better == "higher" else -1
    rows = [r for r in step.results if r.metric == goal.row.metric and r.variant in winners]
    leader = max(rows, key=lambda row: sign * (row.difference or 0)).variant
    goals = {finding.row.metric: finding.formula for finding in gains}
    against = [row for row in step.results_against(leader) if row.metric in goals]

    def is_beaten(rival: str) -> bool:
        rows = [row for row in against if row.variant == rival]
        shown = {_verdicts.outcome(row, goals[row.metric], len(goals)) for row in rows}
        return Outcome.WORSE in shown and Outcome.BETTER not in shown

    rivals = [variant for variant in winners if variant != leader]
    if level := [rival for rival in rivals if not is_beaten(rival)]:
        names = joined([quoted(variant) for variant in sorted([leader, *level])])
        return leader, (
            f"Ship one of {names}: each beats the control, and nothing is clearly worse. "
            f"{quoted(leader)} leads on {visible(goal.row.metric)}, but is not clearly the best."
        )
    beaten = joined([quoted(rival) for rival in rivals])
    return leader, f"{winners[leader].text} It is also clearly better than {beaten}."


def _assumptions(findings: Sequence[Finding]) -> Iterator[str]:
    formulas = {finding.row.metric: finding.formula for finding in findings}
    assumed = [formula for formula in formulas.values() if formula.is_direction_assumed]
    if goals := [visible(f.label) for f in assumed if not f.metric.guardrail]:
        yield (
            f"This assumes that higher is better for {joined(goals)}. If not, end the name with "
            ':lower, or set better = "lower".'
        )
    if guardrails := [visible(f.label) for f in assumed if f.metric.guardrail]:
        yield (
            f"No direction was given for {joined(guardrails)}, so this assumes that a fall is "
            "worse, and that a rise may be."
        )
