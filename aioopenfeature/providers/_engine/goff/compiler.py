"""Compiling flags of GO Feature Flag's format."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from math import floor, inf
from time import time
from typing import Any, TypeAlias

from fnv_hash_fast import fnv1a_32
from msgspec.structs import replace

from aioopenfeature._model.flags import TRACK_EVENTS, FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import FrozenDict, freeze_mapping, to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._engine.fields import mapping
from aioopenfeature.providers._engine.flag_set import (
    Answer,
    Evaluator,
    FlagSet,
    Warn,
    failure,
    split_of,
    utf8,
    whole,
    with_unit,
)
from aioopenfeature.providers._engine.goff import format as goff_format
from aioopenfeature.providers._engine.goff.format import Data
from aioopenfeature.providers._engine.goff.query import QUERY_FAILURES, compile_query
from aioopenfeature.providers._engine.nodes import Node, Part, Pipe
from aioopenfeature.providers._engine.packing import Pool, unpack

#: A split has this many buckets for each percent.
_BUCKETS = 1000


def compile_goff(
    configuration: object, *, strict: bool = False, previous: FlagSet | None = None
) -> FlagSet:
    """Compile `{"flags": ..., "evaluationContextEnrichment": ...}`, as the relay proxy sends it.

    A mistake that is not served is a `ValueError`.
    """
    top = mapping("the configuration", configuration)
    field = "evaluationContextEnrichment"
    added, pool = mapping(field, unpack(top.get(field)) or {}), Pool()
    enrichment = freeze_mapping(added, "the evaluation context enrichment")

    def read_flags() -> Iterator[tuple[str, Any]]:
        for key, flag in mapping("flags", top.get("flags") or {}).items():
            try:
                yield key, goff_format.read_flag(key, unpack(flag), strict=strict)
            except ValueError as error:
                yield key, error

    def compile_flag(key: str, flag: Data, warn: Warn) -> Evaluator:
        evaluate = _Compiler(key, flag, warn, strict, pool).compile()
        return Pipe(enrich, evaluate).run if enrichment else evaluate

    def enrich(context: EvaluationContext) -> EvaluationContext:
        return EvaluationContext._of(context._targeting_key, context._fields | enrichment, None, 0)

    return FlagSet(read_flags(), compile_flag, strict=strict, shared=added, previous=previous)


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


class _Compiler:
    def __init__(self, key: str, flag: Data, warn: Warn, strict: bool, pool: Pool) -> None:
        self._pool = pool
        self._key = key
        self._flag = flag
        self._warn = warn
        self._strict = strict
        self._queries: dict[str, Node] = {}
        self._metadata = pool.metadata(flag.get("metadata"))
        self._by: str | None = flag.get("bucketingKey") or None
        self._hashes = any(
            rule.get("percentage") or "progressiveRollout" in rule
            for part in [flag, *flag.get("scheduledRollout", ())]
            for rule in [part.get("defaultRule", {}), *part.get("targeting", ())]
        )

    def compile(self) -> Evaluator:
        starts, stages = [], []
        for place, start, flag in goff_format.stages(self._key, self._flag):
            if self._strict:
                goff_format.check_stage(place, flag)
            starts.append(start)
            stages.append(self._stage(place, flag))
        if len(stages) == 1:
            return stages[0].evaluate
        return lambda context: stages[bisect_right(starts, _now(context)) - 1].evaluate(context)

    def _stage(self, place: str, flag: Data) -> _Stage:
        settings: Data = {"version": flag["version"]} if flag.get("version") else {}
        if flag.get("trackEvents") is False:
            settings[TRACK_EVENTS] = False
        metadata = self._pool.extended(self._metadata, settings) if settings else self._metadata
        rules = tuple(
            _Rule(self._query(f"{place}.targeting[{n}]", rule), self._serving(flag, rule, metadata))
            for n, rule in enumerate(flag.get("targeting", ()))
            if not rule.get("disable")
        )
        default = self._serving(flag, flag.get("defaultRule", {}), metadata, last=True)
        if flag.get("disable"):
            rules, default = (), _Fixed(_disabled(metadata))
        dates = flag.get("experimentation")
        window = (dates.get("start", -inf), dates.get("end", inf)) if dates else None
        return _Stage(
            self._key, self._by, self._hashes, window, rules, default, metadata, self._warn
        )

    def _query(self, place: str, rule: Data) -> Node:
        text = rule.get("query", "")
        if text not in self._queries:
            try:
                self._queries[text] = compile_query(text, self._warn, strict=self._strict)
            except ValueError as error:
                raise ValueError(f"{place}.query: {error}") from None
        return self._queries[text]

    def _serving(
        self, flag: Data, rule: Data, metadata: FrozenDict, last: bool = False
    ) -> _Serving:
        shares, ramp = rule.get("percentage"), rule.get("progressiveRollout")
        reason: str = Reason.TARGETING_MATCH
        if ramp is not None or (shares and 100 not in shares.values()):
            reason = Reason.SPLIT if last else "TARGETING_MATCH_SPLIT"
        elif last:
            reason = Reason.DEFAULT if flag.get("targeting") else Reason.STATIC
        named = metadata
        if rule.get("name") and not last:
            named = self._pool.extended(metadata, {"evaluatedRuleName": rule["name"]})

        def broken(problem: str) -> Answer:
            return failure(ErrorCode.GENERAL, f"Flag {self._key!r}: {problem}", metadata)

        def answer(name: str) -> Answer:
            value = flag.get("variations", {}).get(name)
            if value is None:
                return broken(f"the variation {name!r} has no value")
            return FlagResolutionDetails(whole(value), None, None, reason, name, named)

        if ramp is not None:
            if problem := goff_format.ramp_problem(ramp):
                return _Fixed(broken(f"its progressiveRollout {problem}"))
            return self._progressive(ramp, answer)
        if shares:
            if min(shares.values()) < 0:
                return _Fixed(broken("a percentage is negative"))
            return self._percentages(shares, answer, broken("its percentages leave this user out"))
        if "variation" in rule:
            return _Fixed(self._pool.answer(answer(rule["variation"])))
        return _Fixed(broken("a rule serves nothing"))

    def _percentages(
        self, shares: dict[str, float], answer: Callable[[str], Answer], left_out: Answer
    ) -> _Percentages:
        names = sorted(shares, reverse=True)
        ends = tuple(int(end) for end in accumulate(shares[name] * _BUCKETS for name in names))
        total = int(sum(shares[name] for name in reversed(names)) * _BUCKETS) or 1
        split = split_of(shares)
        answers = [a if a.error_code else replace(a, split=split) for a in map(answer, names)]
        if ends[-1] < total:
            answers.append(left_out)
        by_user = self._by in (None, "targetingKey")
        ends, served = self._pool.data(ends), self._pool.answers(answers)
        return _Percentages(utf8(self._key), ends, total, served, by_user)

    def _progressive(self, ramp: Data, answer: Callable[[str], Answer]) -> _Progressive:
        initial, end = ramp["initial"], ramp["end"]
        return _Progressive(
            utf8(self._key),
            initial["date"],
            end["date"],
            initial.get("percentage", 0) * _BUCKETS,
            goff_format.final_percentage(ramp) * _BUCKETS,
            answer(initial["variation"]),
            answer(end["variation"]),
        )
