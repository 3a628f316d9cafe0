from decimal import Decimal

import anyio
import pytest

pytest.importorskip("opentelemetry.sdk")

import anyio.lowlevel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode

from aioopenfeature import OpenFeature
from aioopenfeature.hooks import OpenTelemetryHook
from tests.hooks.support import PRIVATE, TELLTALES, USER, Flags

pytestmark = pytest.mark.anyio

EVENT = "feature_flag.evaluation"


def tracing(**options):
    provider, spans = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider, spans


async def events_of(key, default=False, **options):
    provider, spans = tracing()
    hooks = [OpenTelemetryHook(**options)]
    async with OpenFeature(Flags(), hooks=hooks, private_attributes=list(PRIVATE)) as api:
        client = api.get_client()
        get = client.get_boolean_value if isinstance(default, bool) else client.get_object_value
        with provider.get_tracer("test").start_as_current_span("request"):
            value = await get(key, default, USER)
    assert (value is default) == (key not in ("on", "own-id", "object"))
    (span,) = spans.get_finished_spans()
    assert span.status.status_code is StatusCode.UNSET
    return [(event.name, dict(event.attributes)) for event in span.events]


async def test_an_evaluation_is_an_event_with_the_attributes_of_appendix_d():
    attributes = {
        "feature_flag.key": "on",
        "feature_flag.result.variant": "yes",
        "feature_flag.result.value": True,
        "feature_flag.result.reason": "targeting_match",
        "feature_flag.provider.name": "flags",
        "feature_flag.context.id": "user-42",
        "feature_flag.set.id": "shop",
        "feature_flag.version": "7",
    }
    assert await events_of("on") == [(EVENT, attributes)]


async def test_the_providers_context_id_is_preferred_to_the_targeting_key():
    ((_, attributes),) = await events_of("own-id")
    assert attributes["feature_flag.context.id"] == "subject-1"


@pytest.mark.parametrize(
    ("key", "text"), [("object", '{"sizes":[1,2]}'), ("gone", '{"price":1.5,"tags":["a"]}')]
)
async def test_objects_are_json_text(key, text):
    events = await events_of(key, {"price": Decimal("1.5"), "tags": {"a"}, "odd": object()})
    assert events[-1][1]["feature_flag.result.value"] == text


async def test_a_failure_has_its_error_and_an_exception_event():
    (name, exception), (_, evaluation) = await events_of("gone")
    assert name == "exception"
    assert exception["exception.type"] == "aioopenfeature.errors.FlagNotFoundError"
    assert exception["exception.message"] == "no such flag"
    assert evaluation == {
        "feature_flag.key": "gone",
        "feature_flag.result.value": False,
        "feature_flag.result.reason": "error",
        "feature_flag.provider.name": "flags",
        "feature_flag.context.id": "user-42",
        "error.type": "flag_not_found",
        "error.message": "no such flag",
        "feature_flag.error.message": "no such flag",
    }


@pytest.mark.parametrize("key", ["returns-quote", "raises-quote", "crashes"])
async def test_nothing_private_is_recorded_even_if_an_error_quotes_it(key):
    events = await events_of(key, exclude_attributes=["feature_flag.context.id"])
    assert [name for name, _ in events] == ["exception", EVENT]
    stack = events[0][1].pop("exception.stacktrace")
    assert "in evaluate" in stack
    assert "mail.test" not in stack
    assert [word for word in (*TELLTALES, "user-42") if word in str(events)] == []


async def test_attributes_and_exceptions_can_be_left_out():
    excluded = ["feature_flag.result.value", "error.message", "not there"]
    ((name, attributes),) = await events_of(
        "gone", exclude_attributes=excluded, exclude_exceptions=True
    )
    assert (name, attributes["error.type"]) == (EVENT, "flag_not_found")
    assert not attributes.keys() & excluded


async def test_a_mapper_adds_attributes():
    def mapper(hook_context, details):
        return {"born": hook_context.evaluation_context.attributes["born"], "is": details.variant}

    ((_, attributes),) = await events_of("on", attribute_mapper=mapper)
    assert attributes.items() >= {"born": 1987, "is": "yes", "feature_flag.key": "on"}.items()


async def test_a_failing_mapper_costs_only_its_attributes(caplog):
    assert await events_of("on", attribute_mapper=lambda *_: 1 / 0) == await events_of("on")
    assert "OpenTelemetryHook.finally_after failed: ZeroDivisionError" in caplog.text


async def test_with_no_recording_span_it_does_nothing(caplog):
    calls = []
    hook = OpenTelemetryHook(attribute_mapper=lambda *arguments: calls.append(arguments))
    provider, _ = tracing(sampler=ALWAYS_OFF)
    async with OpenFeature(Flags(), hooks=[hook]) as api:
        assert await api.get_client().get_boolean_value("on", False) is True
        with provider.get_tracer("test").start_as_current_span("not sampled"):
            assert await api.get_client().get_boolean_value("on", False) is True
    assert (calls, caplog.records) == ([], [])


async def test_overlapping_requests_each_get_their_own_event():
    provider, spans = tracing()

    async def request(user):
        with provider.get_tracer("test").start_as_current_span(user):
            await anyio.lowlevel.checkpoint()
            await api.get_client().get_boolean_value("on", False, {"targeting_key": user})

    api = OpenFeature(Flags(), hooks=[OpenTelemetryHook()])
    async with api, anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(request, f"user-{number}")
    assert {
        span.name: [event.attributes["feature_flag.context.id"] for event in span.events]
        for span in spans.get_finished_spans()
    } == {f"user-{number}": [f"user-{number}"] for number in range(20)}


def test_in_a_web_application_the_event_is_on_the_requests_span():
    pytest.importorskip("fastapi.telemetry")
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    from aioopenfeature.integrations.fastapi import FeatureClient, OpenFeatureMiddleware

    provider, spans = tracing()
    app = FastAPI(telemetry={"tracer_provider": provider, "operation_spans": False})
    api = OpenFeature(Flags(), hooks=[OpenTelemetryHook()])
    app.add_middleware(OpenFeatureMiddleware, api=api, context=lambda scope: USER)

    @app.get("/")
    async def home(client: FeatureClient):
        return await client.get_boolean_value("on", False)

    with TestClient(app) as http:
        assert http.get("/").json() is True
    (span,) = spans.get_finished_spans()
    assert span.kind is SpanKind.SERVER
    (event,) = span.events
    assert (event.name, event.attributes["feature_flag.context.id"]) == (EVENT, "user-42")


def test_set_up_mistakes_raise_at_set_up():
    async def async_mapper(hook_context, details):
        return {}

    with pytest.raises(TypeError, match="exclude_attributes must be a list"):
        OpenTelemetryHook(exclude_attributes="feature_flag.result.value")
    for mapper in ({}, async_mapper):
        with pytest.raises(TypeError, match="attribute_mapper must be a plain function"):
            OpenTelemetryHook(attribute_mapper=mapper)


def test_text_is_not_taken_for_a_switch():
    with pytest.raises(TypeError, match="exclude_exceptions must be True or False"):
        OpenTelemetryHook(exclude_exceptions="false")
