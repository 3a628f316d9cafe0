"""Compiling flags of GO Feature Flag's format."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate
from math import floor, inf
from time import time
from typing import Any, TypeAlias

from fnv_hash_fast import fnv1a_32
from msgspec.structs import replace

from aioopenfeature._model.flags import FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import FrozenDict, freeze_mapping, to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._engine import goff_format
from aioopenfeature.providers._engine.fields import mapping
from aioopenfeature.providers._engine.flag_set import (
    TRACK_EVENTS,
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
from aioopenfeature.providers._engine.goff_format import Data
from aioopenfeature.providers._engine.goff_query import compile_query
from aioopenfeature.providers._engine.logic import Node

#: What a rule serves, given the context and the text that a split hashes.
_Serve: TypeAlias = Callable[[EvaluationContext, str], Answer]

#: A split has this many buckets for each percent.
_BUCKETS = 1000


def compile_goff(
    configuration: object, *, strict: bool = False, previous: FlagSet | None = None
) -> FlagSet:
    """Compile `{"flags": ..., "evaluationContextEnrichment": ...}`, as the relay proxy sends it.

    A mistake that is not served is a `ValueError`.
    """
    top = mapping("the configuration", configuration)
    added = mapping("evaluationContextEnrichment", top.get("evaluationContextEnrichment") or {})
    enrichment = freeze_mapping(added, "the evaluation context enrichment")
    flags: dict[str, Any] = {}
    for key, flag in mapping("flags", top.get("flags") or {}).items():
        try:
            flags[key] = goff_format.read_flag(key, flag, strict=strict)
        except ValueError as error:
            flags[key] = error

    def compile_flag(key: str, flag: Data, warn: Warn) -> Evaluator:
        evaluate = _Flag(key, flag, warn, strict).compile()
        if not enrichment:
            return evaluate
        return lambda context: evaluate(
            EvaluationContext._of(context._primary, context._fields | enrichment, None)
        )

    return FlagSet(flags, compile_flag, strict=strict, shared=added, previous=previous)


def _now(context: EvaluationContext) -> float:
    """A context may name the time at which it is to be evaluated."""
    settings = context._fields.get("gofeatureflag")
    if isinstance(settings, dict) and "currentDateTime" in settings:
        moment = goff_format.seconds(settings["currentDateTime"])
        if moment is not None:
            return moment
    return time()


class _Flag:
    def __init__(self, key: str, flag: Data, warn: Warn, strict: bool) -> None:
        self._key = key
        self._flag = flag
        self._warn = warn
        self._strict = strict
        self._queries: dict[str, Node] = {}
        self._own_metadata = freeze_mapping(flag.get("metadata"), "flag metadata")
        # One split anywhere, even in a step that is still to come, makes every user need a key.
        self._hashes = any(
            rule.get("percentage") or "progressiveRollout" in rule
            for part in [flag, *flag.get("scheduledRollout", ())]
            for rule in [part.get("defaultRule", {}), *part.get("targeting", ())]
        )
        self._by = flag.get("bucketingKey") or "targetingKey"

    def compile(self) -> Evaluator:
        starts, versions = [], []
        for place, start, stage in goff_format.stages(self._key, self._flag):
            if self._strict:
                goff_format.check_stage(place, stage)
            starts.append(start)
            versions.append(self._stage(place, stage))
        if len(versions) == 1:
            return versions[0]
        return lambda context: versions[bisect_right(starts, _now(context)) - 1](context)

    def _stage(self, place: str, flag: Data) -> Evaluator:
        settings: Data = {"version": flag["version"]} if flag.get("version") else {}
        if flag.get("trackEvents") is False:
            settings[TRACK_EVENTS] = False
        metadata = FrozenDict(self._own_metadata | settings) if settings else self._own_metadata
        rules = [
            (self._query(f"{place}.targeting[{n}]", rule), self._serve(flag, rule, metadata))
            for n, rule in enumerate(flag.get("targeting", ()))
            if not rule.get("disable")
        ]
        default = self._serve(flag, flag.get("defaultRule", {}), metadata, last=True)
        disabled = FlagResolutionDetails(None, None, None, Reason.DISABLED, "SdkDefault", metadata)
        window = flag.get("experimentation", {})
        start, end = window.get("start", -inf), window.get("end", inf)
        if flag.get("disable"):
            rules, default = [], _fixed(disabled)
        read_key, hashes = self._key_reader(), self._hashes
        by = "targeting key" if self._by == "targetingKey" else repr(self._by)
        message = f"Flag {self._key!r} splits users by {by}, and the context has none"
        keyless = failure(ErrorCode.TARGETING_KEY_MISSING, message, metadata)

        def evaluate(context: EvaluationContext) -> Answer:
            key = read_key(context)
            if not key and (hashes or key is None):
                return keyless
            if window and not start <= _now(context) <= end:
                return disabled
            for matches, serve in rules:
                if matches(context):
                    return serve(context, key)
            return default(context, key)

        return evaluate

    def _key_reader(self) -> Node:
        """Read what a split hashes. None fails the flag even where no split is reached."""
        if not self._flag.get("bucketingKey"):
            return lambda context: context._primary or ""
        parts, warn = self._by.split("."), self._warn

        def read(context: EvaluationContext) -> str | None:
            value: Any = context._as_mapping() if parts[0] == "targetingKey" else context._fields
            for part in parts:
                value = value.get(part) if isinstance(value, dict) else None
            value = to_plain(value)
            if type(value) is str or value is None:
                return value
            warn("its bucketingKey must name text")
            return None

        return read

    def _query(self, place: str, rule: Data) -> Node:
        text = rule.get("query", "")
        if text not in self._queries:
            try:
                self._queries[text] = compile_query(text, self._warn, strict=self._strict)
            except ValueError as error:
                raise ValueError(f"{place}.query: {error}") from None
        return self._queries[text]

    def _serve(
        self, flag: Data, rule: Data, metadata: Mapping[str, Any], last: bool = False
    ) -> _Serve:
        shares, ramp = rule.get("percentage"), rule.get("progressiveRollout")
        reason: str = Reason.TARGETING_MATCH
        if ramp is not None or (shares and 100 not in shares.values()):
            reason = Reason.SPLIT if last else "TARGETING_MATCH_SPLIT"
        elif last:
            reason = Reason.DEFAULT if flag.get("targeting") else Reason.STATIC
        named = metadata
        if rule.get("name") and not last:
            named = FrozenDict({**metadata, "evaluatedRuleName": rule["name"]})

        def broken(problem: str) -> Answer:
            return failure(ErrorCode.GENERAL, f"Flag {self._key!r}: {problem}", metadata)

        def answer(name: str) -> Answer:
            value = flag.get("variations", {}).get(name)
            if value is None:
                return broken(f"the variation {name!r} has no value")
            return FlagResolutionDetails(whole(value), None, None, reason, name, named)

        if ramp is not None:
            if problem := goff_format.ramp_problem(ramp):
                return _fixed(broken(f"its progressiveRollout {problem}"))
            return self._ramp(ramp, answer)
        if shares:
            if min(shares.values()) < 0:
                return _fixed(broken("a percentage is negative"))
            return self._split(shares, answer, broken("its percentages leave this user out"))
        if "variation" in rule:
            return _fixed(answer(rule["variation"]))
        return _fixed(broken("a rule serves nothing"))

    def _split(
        self, shares: dict[str, float], answer: Callable[[str], Answer], left_out: Answer
    ) -> _Serve:
        names = sorted(shares, reverse=True)
        ends = [int(end) for end in accumulate(shares[name] * _BUCKETS for name in names)]
        total = int(sum(shares[name] for name in reversed(names)) * _BUCKETS) or 1
        split = split_of(shares)
        answers = [a if a.error_code else replace(a, split=split) for a in map(answer, names)]
        answers.append(left_out)
        prefix, by_user = utf8(self._key), self._by == "targetingKey"

        def serve(_: EvaluationContext, key: str) -> Answer:
            hashed = utf8(key)
            chosen = answers[bisect_right(ends, fnv1a_32(prefix + hashed) % total)]
            return chosen if by_user else with_unit(chosen, hashed)

        return serve

    def _ramp(self, ramp: Data, answer: Callable[[str], Answer]) -> _Serve:
        before, after = answer(ramp["initial"]["variation"]), answer(ramp["end"]["variation"])
        start, end = ramp["initial"]["date"], ramp["end"]["date"]
        first = ramp["initial"].get("percentage", 0) * _BUCKETS
        final = goff_format.final_percentage(ramp) * _BUCKETS
        # The share moves once a second.
        rate = (final - first) / (floor(end) - floor(start) or 1)
        prefix = utf8(self._key)

        def serve(context: EvaluationContext, key: str) -> Answer:
            now = _now(context)
            if now < start:
                return before
            reached = final if now >= end else (floor(now) - floor(start)) * rate + first
            bucket = fnv1a_32(prefix + utf8(key)) % (100 * _BUCKETS)
            return after if bucket < int(reached) else before

        return serve


def _fixed(answer: Answer) -> _Serve:
    return lambda _context, _key: answer
