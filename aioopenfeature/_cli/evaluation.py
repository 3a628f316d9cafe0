"""Evaluating a flag whose type may be unknown, without putting the user in an experiment."""

from collections.abc import Mapping
from typing import Any

import msgspec

from aioopenfeature._cli.instances import running, trouble
from aioopenfeature._cli.output import Failure
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._support.encoding import encode
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._go_feature_flag import GoFeatureFlagProvider
from aioopenfeature.providers._ofrep_session import _FLAGS
from aioopenfeature.providers._ofrep_wire import MAX_REPLY_BYTES, Answer, failure, read_answer


async def evaluate(
    api: OpenFeature,
    domain: str | None,
    flag: str,
    defaults: Mapping[str, Any],
    context: EvaluationContext,
) -> tuple[str, FlagEvaluationDetails[Any]]:
    """Try each type of `defaults` until one fits, and return it with the answer."""
    runtime, client = api._runtime, api.get_client(domain)
    managed = runtime.registry.route(domain).provider
    async with running(api):
        await managed.changed.wait_until(managed.is_settled, runtime.startup_timeout)
        if why := trouble(managed):
            raise Failure(f"{managed.label} {why}")
        if isinstance(managed.provider, GoFeatureFlagProvider):
            _ask_in_bulk(managed.provider, flag)
        answers: list[Answer] = []

        async def resolve(key: str, default: Any, who: EvaluationContext, kind: FlagType) -> Answer:
            # A provider that leaves the type check to the SDK need not be asked for each type.
            if not answers or getattr(answers[-1], "error_code", None):
                answers.append(await managed.resolve(key, default, who, kind))
            return answers[-1]

        runtime.overrides = {flag: resolve}
        for kind, default in defaults.items():
            details = await getattr(client, f"get_{kind}_details")(flag, default, context)
            if details.error_code != ErrorCode.TYPE_MISMATCH:
                break
    return kind, details


def _ask_in_bulk(provider: GoFeatureFlagProvider, flag: str) -> None:
    """The relay itself records an exposure for each evaluation, unless it is a bulk one."""
    session = provider._session
    assert session is not None

    async def request(key: str, body: bytes) -> Answer:
        try:
            reply = await session._post(_FLAGS, body, MAX_REPLY_BYTES)
        except ConnectionError as error:
            return failure(str(error))
        summary = provider._http.describe(reply.status)
        if reply.status != 200 or reply.body is None:
            return read_answer(reply, summary)
        try:
            entries = msgspec.json.decode(reply.body, type=_Bulk).flags
        except msgspec.DecodeError:
            return failure(f"{summary} with a body that is no OFREP answer", ErrorCode.PARSE_ERROR)
        for entry in entries:
            if entry.get("key") == flag:
                return read_answer(reply._replace(body=encode(entry)), summary)
        return failure("the relay has no such flag", ErrorCode.FLAG_NOT_FOUND)

    session._request = request  # type: ignore[method-assign]


class _Bulk(msgspec.Struct):
    flags: list[dict[str, Any]]
