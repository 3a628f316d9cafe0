"""Compiling flags of GO Feature Flag's format."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from math import floor, inf
from time import time
from typing import Any, TypeAlias

from fnv_hash_fast import fnv1a_32
from msgspec.structs import replace

from aioopenfeature._model.flags import TRACK_EVENTS, FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import FrozenDict, freeze_mapping, to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.digest import digest_of
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._engine.fields import Checker, mapping
from aioopenfeature.providers._engine.flag_set import (
    Answer,
    Data,
    Evaluator,
    failure,
    split_of,
    utf8,
    whole,
    with_unit,
)
from aioopenfeature.providers._engine.goff import format as goff_format
from aioopenfeature.providers._engine.goff.query import QUERY_FAILURES, compile_query
from aioopenfeature.providers._engine.nodes import Node, Part, Pipe, Warn, always
from aioopenfeature.providers._engine.packing import Pool

#: A split has this many buckets for each percent.
_BUCKETS = 1000
_ENRICHMENT = "evaluationContextEnrichment"
#: The bucketing keys with which a split hashes the targeting key.
_BY_USER = (None, "targetingKey")


class GoffDefinitions:
    """The flags of `{"flags": ..., "evaluationContextEnrichment": ...}`, as the relay sends it."""

    def __init__(self, configuration: object, checker: Checker) -> None:
        top = mapping("the configuration", configuration)
        added = mapping(_ENRICHMENT, checker.unpack(_ENRICHMENT, top.get(_ENRICHMENT)) or {})
        self.checker = checker
        self.flags: Mapping[str, Any] = mapping("flags", top.get("flags") or {})
        self.shared: object = digest_of(added).hex()
        self._enrichment = freeze_mapping(added, "the evaluation context enrichment")
        self._pool = Pool()

    def read(self, key: str) -> tuple[Data, int]:
        flag = goff_format.read_flag(key, self.checker.unpack(key, self.flags[key]), self.checker)
        if self._enrichment:  # A change to that is a change to every flag.
            flag[_ENRICHMENT] = self.shared
        return flag, 0

    def compile(self, key: str, flag: Data, warn: Warn) -> Evaluator:
        evaluate = _Compiler(key, flag, warn, self.checker, self._pool).compile()
        if not self._enrichment:
            return evaluate
        return Pipe(_Enrichment(self._enrichment), evaluate).run


class _Enrichment(Part, frozen=True):
    """Adds the attributes that the relay adds to every context."""

    attributes: FrozenDict

    def __call__(self, context: EvaluationContext) -> EvaluationContext:
        fields = context._fields | self.attributes
        return EvaluationContext._of(context._targeting_key, fields, None, 0)


def _now(context: EvaluationContext) -> float:
    """A context may name the time at which it is to be evaluated."""
    settings = context._fields.get("gofeatureflag")
    if isinstance(settings, dict) and "currentDateTime" in settings:
        moment = goff_format.seconds(settings["currentDateTime"])
        if moment is not None:
            return moment
    return time()


class _Fixed(Part, frozen=True):
    answer: Answer

    def serve(self, context: EvaluationContext, key: str) -> Answer:
        return self.answer


class _Percentages(Part, frozen=True):
    prefix: bytes
    ends: tuple[int, ...]
    total: int
    answers: tuple[Answer, ...]
    by_user: bool

    def serve(self, context: EvaluationContext, key: str) -> Answer:
        hashed = utf8(key)
        answer = self.answers[bisect_right(self.ends, fnv1a_32(self.prefix + hashed) % self.total)]
        return answer if self.by_user else with_unit(answer, hashed)


class _Progressive(Part, frozen=True):
    prefix: bytes
    start: float
    end: float
    #: The buckets that get `after` at the start and at the end.
    first: float
    final: float
    before: Answer
    after: Answer

    def serve(self, context: EvaluationContext, key: str) -> Answer:
        now, reached = _now(context), self.final
        if now < self.start:
            return self.before
        if now < self.end:  # The share moves once a second.
            rate = (self.final - self.first) / (floor(self.end) - floor(self.start) or 1)
            reached = (floor(now) - floor(self.start)) * rate + self.first
        bucket = fnv1a_32(self.prefix + utf8(key)) % (100 * _BUCKETS)
        return self.after if bucket < int(reached) else self.before


_Serving: TypeAlias = _Fixed | _Percentages | _Progressive


class _Rule(Part, frozen=True):
    matches: Node
    serving: _Serving


class _Stage(Part, frozen=True):
    """A flag as it stands between two scheduled steps."""

    key: str
    bucketing_key: str | None
    #: One split anywhere, even in a step that is still to come, makes every user need a key.
    hashes: bool
    #: The first and last moments at which the flag is on, if it is not always.
    window: tuple[float, float] | None
    rules: tuple[_Rule, ...]
    default: _Serving
    metadata: Mapping[str, Any]
    warn: Warn

    def evaluate(self, context: EvaluationContext) -> Answer:
        path = self.bucketing_key
        key = (context._targeting_key or "") if path is None else self._read(context, path)
        if key is None or (not key and self.hashes):
            by = repr(path) if path else "targeting key"
            message = f"Flag {self.key!r} splits users by {by}, and the context has no such text"
            return failure(ErrorCode.TARGETING_KEY_MISSING, message, self.metadata)
        if self.window and not self.window[0] <= _now(context) <= self.window[1]:
            return _disabled(self.metadata)
        for rule in self.rules:
            try:
                if rule.matches(context):
                    return rule.serving.serve(context, key)
            except QUERY_FAILURES:
                self.warn("a query did not match because it failed, perhaps over a value's type")
        return self.default.serve(context, key)

    def _read(self, context: EvaluationContext, path: str) -> str | None:
        value: Any = context._as_mapping() if path == "targetingKey" else context._fields
        for part in path.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        value = to_plain(value)
        if type(value) is str or value is None:
            return value
        self.warn(f"it splits users by {path!r}, which must be text, not {type(value).__name__}")
        return None


def _disabled(metadata: Mapping[str, Any]) -> Answer:
    return FlagResolutionDetails(None, None, None, Reason.DISABLED, "SdkDefault", metadata)


class _Values(Part, frozen=True):
    """What a flag's answers are made of. Flags that are equal in this share it."""

    variations: Data
    metadata: FrozenDict


class _Answers(Part, frozen=True):
    """The answers that one rule can give. Equal rules of different flags share them."""

    variations: Data
    reason: str
    metadata: FrozenDict
    #: The metadata with the rule's name, which an answer that is an error does not have.
    named: FrozenDict

    def of(self, name: str) -> Answer:
        value = self.variations.get(name)
        if value is None:
            return self.broken(f"the variation {name!r} has no value")
        return FlagResolutionDetails(whole(value), None, None, self.reason, name, self.named)

    def broken(self, problem: str) -> Answer:
        return failure(ErrorCode.GENERAL, f"The flag is broken: {problem}", self.metadata)


class _Compiler:
    def __init__(self, key: str, flag: Data, warn: Warn, checker: Checker, pool: Pool) -> None:
        self._pool = pool
        self._key = key
        self._flag = flag
        self._warn = warn
        self._checker = checker
        self._queries: dict[str, Node] = {}
        self._by: str | None = flag.get("bucketingKey") or None
        self._hashes = _has_split(flag) or any(map(_has_split, flag.get("scheduledRollout", ())))

    def compile(self) -> Evaluator:
        first = self._stage(self._key, self._flag)
        if not self._flag.get("scheduledRollout"):
            return first.evaluate
        starts, stages = [-inf], [first]
        for place, start, flag in goff_format.later_stages(self._key, self._flag):
            starts.append(start)
            stages.append(self._stage(place, flag))
        return lambda context: stages[bisect_right(starts, _now(context)) - 1].evaluate(context)

    def _stage(self, place: str, flag: Data) -> _Stage:
        if self._checker.strict:
            goff_format.check_stage(place, flag, self._checker)
        variations = flag.get("variations", {})
        notes = flag.get("metadata"), flag.get("version"), flag.get("trackEvents")
        values = self._pool.once((variations, notes), lambda: self._values(variations, notes))
        metadata = values.metadata
        rules = []
        for index, rule in enumerate(flag.get("targeting", ())):
            if not rule.get("disable"):
                matches = self._query(f"{place}.targeting[{index}].query", rule.get("query", ""))
                rules.append(_Rule(matches, self._serving(rule, values, Reason.TARGETING_MATCH)))
        reason = Reason.DEFAULT if flag.get("targeting") else Reason.STATIC
        default = self._serving(flag.get("defaultRule", {}), values, reason)
        if flag.get("disable"):
            rules, default = [], _Fixed(_disabled(metadata))
        dates = flag.get("experimentation")
        window = (dates.get("start", -inf), dates.get("end", inf)) if dates else None
        return _Stage(
            self._key, self._by, self._hashes, window, tuple(rules), default, metadata, self._warn
        )

    def _values(self, variations: Data, notes: tuple[Any, Any, Any]) -> _Values:
        return _Values(variations, self._pool.once(notes, lambda: _metadata(*notes)))

    def _query(self, place: str, text: str) -> Node:
        if text not in self._queries:
            try:
                self._queries[text] = compile_query(text, self._warn, strict=self._checker.strict)
            except ValueError as error:
                self._checker.mistake(f"{place}: {error}")
                self._queries[text] = always(False)
        return self._queries[text]

    def _serving(self, rule: Data, values: _Values, reason: str) -> _Serving:
        """Give the way in which a rule serves. Flags share all of it but what they hash.

        `reason` is the rule's, unless it splits its users.
        """
        outcome = rule.get("variation"), rule.get("percentage"), rule.get("progressiveRollout")
        serving = self._pool.once(
            (id(values), str(reason), rule.get("name"), outcome),
            lambda: _unkeyed_serving(rule, _answers(rule, values, reason)),
        )
        if type(serving) is _Percentages:
            return replace(serving, prefix=utf8(self._key), by_user=self._by in _BY_USER)
        if type(serving) is _Progressive:
            return replace(serving, prefix=utf8(self._key))
        return serving


def _has_split(flag: Data) -> bool:
    for rule in (flag.get("defaultRule", {}), *flag.get("targeting", ())):
        if rule.get("percentage") or "progressiveRollout" in rule:
            return True
    return False


def _metadata(given: Data | None, version: str | None, tracks_events: bool | None) -> FrozenDict:
    settings: Data = {"version": version} if version else {}
    if tracks_events is False:
        settings[TRACK_EVENTS] = False
    return FrozenDict(freeze_mapping(given, "flag metadata") | settings)


def _answers(rule: Data, values: _Values, reason: str) -> _Answers:
    is_targeting, named = reason == Reason.TARGETING_MATCH, values.metadata
    if is_targeting and rule.get("name"):
        named = FrozenDict(named | {"evaluatedRuleName": rule["name"]})
    shares = rule.get("percentage")
    if "progressiveRollout" in rule or (shares and 100 not in shares.values()):
        reason = "TARGETING_MATCH_SPLIT" if is_targeting else Reason.SPLIT
    return _Answers(values.variations, reason, values.metadata, named)


def _unkeyed_serving(rule: Data, answers: _Answers) -> _Serving:
    """Compile what a rule serves, with no flag's key in front of what it hashes."""
    if (ramp := rule.get("progressiveRollout")) is not None:
        if problem := goff_format.ramp_problem(ramp):
            return _Fixed(answers.broken(f"its progressiveRollout {problem}"))
        return _progressive(ramp, answers)
    if shares := rule.get("percentage"):
        if min(shares.values()) < 0:
            return _Fixed(answers.broken("a percentage is negative"))
        return _percentages(shares, answers)
    if "variation" in rule:
        return _Fixed(answers.of(rule["variation"]))
    return _Fixed(answers.broken("a rule serves nothing"))


def _percentages(shares: dict[str, float], answers: _Answers) -> _Percentages:
    names = sorted(shares, reverse=True)
    ends = tuple(int(end) for end in accumulate(shares[name] * _BUCKETS for name in names))
    total = int(sum(shares[name] for name in reversed(names)) * _BUCKETS) or 1
    split = split_of(shares)
    arms = [arm if arm.error_code else replace(arm, split=split) for arm in map(answers.of, names)]
    if ends[-1] < total:
        arms.append(answers.broken("its percentages leave this user out"))
    return _Percentages(b"", ends, total, tuple(arms), by_user=True)


def _progressive(ramp: Data, answers: _Answers) -> _Progressive:
    initial, end = ramp["initial"], ramp["end"]
    return _Progressive(
        b"",
        initial["date"],
        end["date"],
        initial.get("percentage", 0) * _BUCKETS,
        goff_format.final_percentage(ramp) * _BUCKETS,
        answers.of(initial["variation"]),
        answers.of(end["variation"]),
    )
