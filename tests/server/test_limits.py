"""Input that is too large, too deep, too frequent or malformed."""

import gzip
import itertools
import json

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.server.support import ADA, BOB, BULK, COLLECTOR, SERVICE, call, serving, tracked

pytestmark = pytest.mark.anyio

ONE = f"{BULK}/new-plan"
BODY_LIMITS = [
    (BULK, ADA, 65_536),
    (ONE, SERVICE, 65_536),
    (COLLECTOR, ADA, 262_144),
    (COLLECTOR, SERVICE, 8_388_608),
]


def nested(levels):
    return b"[" * levels + b"]" * levels


@pytest.mark.parametrize(("route", "caller", "limit"), BODY_LIMITS)
async def test_a_body_is_read_no_further_than_its_limit(flag_file, route, caller, limit):
    fits = json.dumps({"context": {"targetingKey": "cy"}, "events": []}).encode().ljust(limit)
    async with serving(flag_file) as served:
        assert (await served.post(route, fits, caller)).status == 200
        endless = await served.post(route, itertools.repeat(b" " * 4096), caller)
        unread = iter([fits])
        declared = await served.post(route, unread, {**caller, "content-length": "9" * 5000})
    assert (endless.status, declared.status, list(unread)) == (413, 413, [fits])
    assert f"the limit is {limit:,} bytes" in endless.json["errorDetails"]


@pytest.mark.parametrize("route", [BULK, ONE, COLLECTOR])
@pytest.mark.parametrize(("levels", "status"), [(32, 200), (33, 400), (30_000, 400)])
async def test_nesting_has_a_limit(flag_file, route, levels, status):
    text = json.dumps('\\"' + "[{" * 50 + "\\").encode()  # Brackets in text are no nesting.
    body = b'{"events":[],"context":{"text":%b,"deep":%b}}' % (text, nested(levels - 2))
    async with serving(flag_file) as served:
        reply = await served.post(route, body)
    assert reply.status == status
    assert (b"the limit is 32 levels" in reply.body) == (status == 400)


@pytest.mark.parametrize(("caller", "limit"), [(ADA, 500), (SERVICE, 20_000)])
async def test_the_number_of_events_has_a_limit(flag_file, caller, limit):
    event = {"kind": "tracking", "key": "click-buy"}
    async with serving(flag_file) as served:
        reply = await served.report(*[event] * (limit + 1), headers=caller)
        assert (reply.status, await served.stored()) == (413, [])
    assert f"too many events: the limit is {limit:,}" in reply.json["errorDetails"]


async def test_each_user_has_a_rate_that_never_costs_them_their_flags(flag_file, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr("aioopenfeature.server._rate.monotonic", lambda: clock[0])
    async with serving(flag_file, max_events_per_minute=3) as served:

        async def status(events, caller=ADA):
            batch = [tracked(userKey="cy") for _ in range(events)]
            return (await served.report(*batch, headers=caller)).status

        assert [await status(4), await status(2), await status(2)] == [413, 200, 429]
        assert [(await served.one("new-size", ADA)).status for _ in range(2)] == [200, 429]
        clock[0] += 20
        assert (await served.report(tracked())).headers["retry-after"] == "40"
        assert await served.flags()
        assert [await status(3, BOB), await status(9, SERVICE)] == [200, 200]
        clock[0] += 40
        assert await status(3) == 200
        assert len(await served.stored()) == 2 + 1 + 3 + 9 + 3


async def test_a_crowd_displaces_quiet_users_and_not_a_busy_one(flag_file, monkeypatch):
    monkeypatch.setattr("aioopenfeature.server._rate.MAX_USERS", 5)
    async with serving(flag_file, max_events_per_minute=1) as served:
        for caller in (ADA, BOB):
            await served.report(tracked(), headers=caller)
        for number in range(10):
            await served.report(tracked(), headers={"x-user": f"user-{number}"})
            assert (await served.report(tracked())).status == 429
        assert (await served.report(tracked(), headers=BOB)).status == 200


@pytest.mark.parametrize(
    ("route", "body", "code", "cause"),
    [
        (BULK, b"", "PARSE_ERROR", "not JSON"),
        (BULK, b'{"context": {"a": NaN}}', "PARSE_ERROR", "not JSON"),
        (BULK, b'{"context": {"a": "\xff"}}', "PARSE_ERROR", "UTF-8"),
        (BULK, b'{"context": {"a": 1e999}}', "INVALID_CONTEXT", "out of range"),
        (ONE, {"context": []}, "INVALID_CONTEXT", "Expected `object | null`, got `array`"),
        (ONE, {"context": {"targetingKey": {}}}, "INVALID_CONTEXT", "targetingKey must be a"),
        (f"{BULK}/new-checkout", {}, "TARGETING_KEY_MISSING", "key"),
        (COLLECTOR, {}, "PARSE_ERROR", "missing required field `events`"),
        (COLLECTOR, {"events": [], "sentAtMs": "now"}, "PARSE_ERROR", "$.sentAtMs"),
    ],
)
async def test_a_malformed_request_is_told_the_cause(flag_file, route, body, code, cause):
    async with serving(flag_file) as served:
        reply = await served.post(route, body, SERVICE)
    assert (reply.status, reply.json["errorCode"]) == (400, code)
    assert cause in reply.json["errorDetails"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (7, "Expected `object`, got `int`"),
        (tracked(kind="custom"), "Invalid enum value 'custom'"),
        (tracked(kind="feature"), "needs `exposure` or `variation`"),
        (tracked("click-" + "x" * 200), "length <= 200 - at `$.key`"),
        (tracked(eventId=" "), "$.eventId"),
        (tracked(creationDateMs=1e300), "$.creationDateMs"),
        (tracked(trackingEventDetails={"value": "9.5"}), "$.trackingEventDetails.value"),
        (tracked(trackingEventDetails={"value": True}), "$.trackingEventDetails.value"),
        (tracked(trackingEventDetails={"value": 10**400}), "value"),
        (tracked(trackingEventDetails={"note": "x" * 16_384}), "the limit is 16,384 bytes"),
    ],
)
async def test_a_malformed_event_is_named_and_does_not_cost_the_others(flag_file, event, cause):
    async with serving(flag_file) as served:
        alone, among = await served.report(event), await served.report(tracked(), event)
        assert len(await served.stored()) == 1
    assert (alone.status, among.status, among.json["refused"]) == (400, 200, {"invalid": 1})
    assert among.json["message"].startswith("events[1]: ")
    assert cause in alone.json["errorDetails"]
    assert cause in among.json["message"]


async def test_a_compressed_body_is_told_the_cause(flag_file):
    body = gzip.compress(b'{"events": []}')
    async with serving(flag_file) as served:
        reply = await served.post(COLLECTOR, body, {**SERVICE, "content-encoding": "gzip"})
    assert (reply.status, "compressed" in reply.json["errorDetails"]) == (415, True)


async def test_a_wrong_path_or_method_is_a_json_error(flag_file):
    async with serving(flag_file) as served:
        replies = [
            await served.post("/v1/allflags", {}),
            await call(served.app, BULK, method="GET"),
        ]
    assert [(one.status, one.json["errorCode"]) for one in replies] == [
        (404, "GENERAL"),
        (405, "GENERAL"),
    ]


TEXT = st.text(st.characters(), max_size=6)  # This includes lone surrogates.
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
NAMES = st.sampled_from(["targetingKey", "targeting_key", "plan", "value", "anonymous"]) | TEXT
DATA = st.recursive(SCALARS, lambda x: st.lists(x) | st.dictionaries(NAMES, x), max_leaves=4)
OBJECTS = st.dictionaries(NAMES, DATA, max_size=3)
TIMES = st.integers(0, 2**48) | st.floats(0, 2**48)
EVENTS = st.builds(
    lambda good, mistakes: {**good, **mistakes},
    st.fixed_dictionaries(
        {
            "kind": st.sampled_from(["feature", "tracking"]),
            "key": st.sampled_from(["new-plan", "new-checkout", "click-buy"]),
            "variation": st.sampled_from(["other", "on"]),
        },
        optional={
            "userKey": TEXT,
            "eventId": TEXT,
            "evaluationContext": OBJECTS,
            "trackingEventDetails": OBJECTS,
            "creationDate": TIMES,
            "creationDateMs": TIMES,
            "notBeforeMs": TIMES,
        },
    ),
    st.dictionaries(st.sampled_from([*tracked(), "userKey", "exposure"]), DATA, max_size=1),
)
DOCUMENTS = DATA | st.fixed_dictionaries(
    {"context": OBJECTS, "events": st.lists(EVENTS, max_size=3)}, optional={"sentAtMs": TIMES}
)
BODIES = DOCUMENTS.map(lambda document: json.dumps(document).encode())
DAMAGED = st.builds(
    lambda body, at, noise: body[: at % len(body)] + noise + body[at % len(body) + 1 :],
    BODIES,
    st.integers(0, 1000),
    st.binary(max_size=2),
)
HEADERS = st.dictionaries(
    st.sampled_from(["origin", "authorization", "x-api-key", "content-length", "if-none-match"]),
    st.text(st.characters(max_codepoint=255), max_size=8),
    max_size=1,
)


@pytest.mark.slow
def test_no_input_gives_a_500_or_an_event_that_cannot_be_stored(flag_file):
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(
            serving(flag_file, attributes=["plan"], max_events_per_minute=10**6)
        ) as served,
    ):

        @settings(
            max_examples=400, derandomize=True, deadline=None, suppress_health_check=HealthCheck
        )
        @given(BODIES | DAMAGED, HEADERS, st.text(max_size=4))
        def check(body, headers, key):
            routes = [BULK, ONE, f"{BULK}/new-{key}", COLLECTOR]
            for route, caller in itertools.product(routes, [ADA, SERVICE]):
                reply = portal.call(served.post, route, body, {**caller, **headers})
                assert reply.status == 200 or (400 <= reply.status < 500), reply
                assert reply.status == 200 or reply.json["errorDetails"]

        check()
        kinds = {event.kind for event in portal.call(served.stored)}
    assert (kinds, served.api.stats()["store"].failed) == ({"feature", "tracking"}, 0)
