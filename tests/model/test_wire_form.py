"""The wire form, against the events that GO Feature Flag itself writes."""

from datetime import UTC, datetime, timedelta

import pytest

from aioopenfeature import EvaluationContext, FlagResolutionDetails, OpenFeature, Reason
from aioopenfeature.errors import FlagNotFoundError
from tests.model.support import record
from tests.spec.support import Collector, Stub, lines_in, strict_json

pytestmark = pytest.mark.anyio

KINDS = {bool: "boolean", str: "string", int: "integer", float: "float"}
USER = EvaluationContext("u")


@pytest.fixture
def goff(reference_data):
    def read(name):
        data = (reference_data / "goff-fixtures" / name).read_bytes()
        return [strict_json(line) for line in data.splitlines()]

    return read


def assert_matches(folder, theirs):
    """Ours are their fields in their order, and then our own. Only the time may differ."""
    ours = sorted(lines_in(folder), key=lambda line: line["eventId"])
    assert len(ours) == len(theirs) > 0
    for mine, other in zip(ours, theirs, strict=True):
        last = ["assignment"] if mine["kind"] == "feature" else []
        assert list(mine) == [*other, "eventId", "creationDateMs", *last]
        assert [type(mine[name]) for name in ("creationDate", "creationDateMs")] == [int, int]
        assert {**mine, **other, "creationDate": mine["creationDateMs"] // 1000} == mine


@pytest.mark.parametrize(
    "name",
    ["feature-events.jsonl", "generated-feature-values.jsonl", "feature-event-metadata.jsonl"],
)
async def test_exposures_are_goffs_feature_events(goff, tmp_path, name):
    theirs, provider = goff(name), Stub()

    async def act(client):
        for line in theirs:
            line.pop("metadata", None)  # An exporter's own, which GOFF omits when there is none.
            line["source"] = "SERVER"
            value, metadata = line["value"], {"version": line["version"] or None}
            provider.answer = FlagResolutionDetails(
                value, variant=line["variation"], flag_metadata=metadata
            )
            context = {"targetingKey": line["userKey"], "anonymous": line["contextKind"] != "user"}
            evaluate = getattr(client, f"get_{KINDS.get(type(value), 'object')}_value")
            await evaluate(line["key"], None, context)

    await record(tmp_path, act, provider)
    assert_matches(tmp_path, theirs)


async def test_tracking_events_are_goffs(goff, tmp_path):
    # GOFF's last generated line is of a struct built by hand, with no context at all.
    theirs = goff("generated-tracking.jsonl")[:2] + goff("tracking-events.jsonl")

    async def act(client):
        for line in theirs:
            await client.track(line["key"], line["evaluationContext"], line["trackingEventDetails"])
            line["trackingEventDetails"] = line["trackingEventDetails"] or {}

    for line in theirs[2:]:  # These give the kind without the attribute that GOFF derives it from.
        line["evaluationContext"]["anonymous"] = True
    await record(tmp_path, act)
    assert_matches(tmp_path, theirs)


@pytest.mark.parametrize(
    ("kind", "answer", "variation", "value", "failed"),
    [
        ("string", FlagResolutionDetails("v", variant="arm"), "arm", "v", False),
        ("string", FlagResolutionDetails("blue"), "blue", "blue", False),
        ("boolean", FlagResolutionDetails(True, variant=""), "true", True, False),
        ("integer", FlagResolutionDetails(0), "0", 0, False),
        ("float", FlagResolutionDetails(0.5), "0.5", 0.5, False),
        (
            "object",
            FlagResolutionDetails({"b": 1, "a": 2}),
            '{"a":2,"b":1}',
            {"a": 2, "b": 1},
            False,
        ),
        ("string", FlagNotFoundError(), "SdkDefault", "mine", True),
        ("string", FlagResolutionDetails(7, variant="arm"), "SdkDefault", "mine", True),
        (
            "string",
            FlagResolutionDetails("mine", reason=Reason.DISABLED, variant="arm"),
            "SdkDefault",
            "mine",
            False,
        ),
        ("string", None, "SdkDefault", "mine", False),
    ],
)
async def test_the_variation_names_the_arm(tmp_path, kind, answer, variation, value, failed):
    async def act(client):
        await getattr(client, f"get_{kind}_value")("flag", "mine", USER)

    [event] = await record(tmp_path, act, answer and Stub(answer))
    line = event.to_dict()
    assert (line["variation"], line["value"], line["default"]) == (variation, value, failed)


async def test_only_a_true_anonymous_attribute_makes_an_anonymous_user(tmp_path):
    async def act(client):
        for anonymous in (True, "true", 1, None):
            await client.track("e", {"anonymous": anonymous})
            await client.get_boolean_value("flag", False, {"anonymous": anonymous})

    lines = [event.to_dict() for event in await record(tmp_path, act, exposure_window=0)]
    assert [line["contextKind"] for line in lines] == ["anonymousUser"] * 2 + ["user"] * 6
    assert {line["userKey"] for line in lines} == {""}


async def test_an_exporter_gets_more_than_the_wire_form_holds():
    value, exporter = {"sizes": [1]}, Collector()
    answer = FlagResolutionDetails(value, None, None, Reason.SPLIT, "arm", {"version": 3})
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    async with OpenFeature(Stub(answer), exporters=[exporter]) as api:
        (await api.get_client("shop").get_object_value("flag", {}, USER))["sizes"].append(2)
        await api.get_client("shop").track("bought", USER)
    exposure, tracked = exporter.events
    assert (exposure.kind, exposure.flag_key, exposure.variant) == ("feature", "flag", "arm")
    assert (exposure.value, exposure.reason, exposure.error_code) == ({"sizes": [1]}, "SPLIT", None)
    assert (exposure.flag_metadata, exposure.provider_name) == ({"version": 3}, "stub")
    assert exposure.to_dict()["version"] == "3"
    assert (tracked.kind, tracked.name, tracked.details.to_dict()) == ("tracking", "bought", {})
    assert exposure.id != tracked.id
    for event in exporter.events:
        line = event.to_dict()
        assert (event.context, event.domain, event.id) == (USER, "shop", line["eventId"])
        assert before <= event.timestamp <= datetime.now(UTC)
        written = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=line["creationDateMs"])
        assert timedelta(0) <= event.timestamp - written < timedelta(milliseconds=1)
        with pytest.raises(AttributeError):
            event.id = "other"
