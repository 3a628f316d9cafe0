"""Every kind of answer keeps the rules of OFREP 0.3.0.

The rules are those of `service/openapi.yaml` in open-feature/protocol at d1a63a4e. No package ships
that file, so they are restated here as types.
"""

from typing import Literal

import msgspec
import pytest

from aioopenfeature import FlagResolutionDetails, Provider, Reason
from aioopenfeature.errors import ErrorCode
from tests.server.support import ADA, BULK, FLAGS, SERVICE, serving

pytestmark = pytest.mark.anyio

ONE = f"{BULK}/{{key}}"
REASONS = [*Reason, "TARGETING_MATCH_SPLIT", "FALLTHROUGH", None]
ODD_ANSWERS = {
    **{f"new-reason-{reason}": FlagResolutionDetails(True, reason=reason) for reason in REASONS},
    **{f"new-error-{code}": FlagResolutionDetails(None, code, "it failed") for code in ErrorCode},
    "new-metadata": FlagResolutionDetails(True, flag_metadata={"owner": "a team"}),
}


class OddAnswers(Provider):
    """Gives every reason and every error code, most of which OFREP does not have."""

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        return ODD_ANSWERS[flag_key]

    async def resolve_all(self, evaluation_context):
        return ODD_ANSWERS


class Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A field with a default may be left out, but may not be null."""


class Success(Strict):
    key: str
    reason: Literal["STATIC", "TARGETING_MATCH", "SPLIT", "DISABLED", "UNKNOWN"]
    value: bool | str | int | float | dict = False
    variant: str = ""
    metadata: dict[str, bool | str | float] = {}


class Failure(Strict):
    key: str
    error_code: Literal["PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "GENERAL"]
    error_details: str = ""


class NotFound(Strict):
    key: str
    error_code: Literal["FLAG_NOT_FOUND"]
    error_details: str = ""


class BulkSuccess(Strict):
    flags: list[dict]


class BulkFailure(Strict):
    error_code: str
    error_details: str = ""


SHAPES = {
    (ONE, 200): Success,
    (ONE, 400): Failure,
    (ONE, 404): NotFound,
    (BULK, 200): BulkSuccess,
    (BULK, 400): BulkFailure,
}


def check(route, reply):
    assert reply.headers["content-type"] == "application/json"
    answer = msgspec.json.decode(reply.body, type=SHAPES[route, reply.status])
    if isinstance(answer, BulkSuccess):
        assert reply.headers["etag"]
        for flag in answer.flags:
            msgspec.convert(flag, Failure if "errorCode" in flag else Success)


@pytest.mark.parametrize("caller", [ADA, SERVICE])
async def test_every_answer_has_the_shape_for_its_status(flag_file, caller):
    bodies = [{"context": {"targetingKey": "cy"}}, {}, {"context": []}, b"{"]
    seen = set()
    for provider, keys in [(flag_file, FLAGS), (OddAnswers(), ODD_ANSWERS)]:
        requests = [(BULK, BULK), *((ONE, ONE.format(key=key)) for key in keys)]
        async with serving(provider) as served:
            for route, path in requests:
                for body in bodies:
                    reply = await served.post(path, body, caller)
                    check(route, reply)
                    seen.add((route, reply.status))
    assert seen == set(SHAPES)


async def test_the_reason_default_is_sent_as_static_and_recorded_as_it_is(flag_file):
    async with serving(flag_file) as served:
        answer = (await served.one("new-plan", targetingKey="cy")).json
        [exposure] = await served.stored()
    assert (answer["reason"], exposure.reason) == ("STATIC", "DEFAULT")
