"""Events that are small in memory and vast when written out, and others over the limits."""

import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest

from aioopenfeature import Delivery, EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature._wire import encoding
from aioopenfeature.exporters import FileExporter
from tests.spec.support import Collector, lines_in
from tests.support.pages import run

pytestmark = pytest.mark.anyio


@dataclass
class Pair:
    left: object
    right: object


def doubled(wrap, levels=30):
    value = "leaf"
    for _ in range(levels):
        value = wrap(value)
    return value


VAST = {
    "a string": lambda: "x" * 40_000_000,
    "bytes": lambda: bytes(40_000_000),
    "a key": lambda: {"k" * 40_000_000: 1},
    "a shared string": lambda: ["x" * 20_000] * 100_000,
    "shared bytes": lambda: [bytes(20_000)] * 100_000,
    "a shared row": lambda: [dict.fromkeys("abcdefghijklmnopqrst", Decimal(1))] * 100_000,
    "doubling lists": lambda: doubled(lambda x: [x, x]),
    "doubling dicts": lambda: doubled(lambda x: {"a": x, "b": x}),
    "doubling records": lambda: doubled(lambda x: Pair(x, x)),
}


@pytest.mark.parametrize("shape", VAST)
def test_a_vast_field_is_left_out_and_named_and_the_rest_stays(shape, caplog):
    details = TrackingEventDetails(1, {"before": [1], "vast": VAST[shape](), "after": {"a": [2]}})
    assert details.to_dict() == {"before": [1], "after": {"a": [2]}, "value": 1}
    [message] = caplog.messages
    assert "'vast' (over " in message
    assert details._size < 1000


@pytest.mark.parametrize("value", ["x" * 20_000_000, [[0] * 1000] * 600], ids=["text", "items"])
def test_the_budget_is_for_all_fields_together(value, caplog):
    context = EvaluationContext("u", {"first": value, "second": value, "small": "s"})
    assert list(context.attributes) == ["first", "small"]
    assert "'second' (over " in caplog.text


def test_many_vast_fields_do_not_multiply_the_work():
    class Row(list):
        read = 0

        def __iter__(self):
            for item in super().__iter__():
                Row.read += 1
                yield item

    rows = Row([[0] * 100] * 10_000)
    assert EvaluationContext("u", {f"f{n}": [rows] for n in range(200)}).attributes == {}
    assert Row.read < 2 * len(rows)


def test_a_shared_part_is_not_carried_past_the_depth_limit():
    shared = doubled(lambda x: [x], 20)
    deep = shared
    for _ in range(20):
        deep = [deep]
    fields = {"padding": [0] * 200, "shallow": shared, "deep": deep}
    assert list(EvaluationContext("u", fields).attributes) == ["padding", "shallow"]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], lambda x: {"k": [{"j": x}]}])
async def test_the_size_counts_text_wherever_and_however_often_it_appears(wrap):
    text, sink = "x" * 10_000, Collector()
    async with OpenFeature(exporters=[sink], context={"a": wrap(text)}) as api:
        await api.get_client().track(
            "e", {"targetingKey": text, text: 1}, {"b": [wrap(text)] * 200}
        )
        await api.get_client().get_object_value("flag", [wrap(text)] * 3)
    tracked, exposure = sink.events
    assert 2_030_000 < tracked._measure() < 2_100_000
    assert 40_000 < exposure._measure() < 42_000


@pytest.mark.parametrize(
    "value",
    ["x" * 5_000_000, [{"sku": "A-1", "count": 2}] * 100_000, [10**3000] * 20_000],
    ids=["text", "rows", "digits"],
)
async def test_an_event_plainly_too_large_is_never_encoded(tmp_path, monkeypatch, caplog, value):
    def encode(values, real=encoding._encode_lines):
        encoded.extend(value.key for value in values)
        return real(values)

    encoded = []
    monkeypatch.setattr(encoding, "_encode_lines", encode)
    async with OpenFeature(exporters=[FileExporter(tmp_path, name="file")]) as api:
        for name, details in [("before", None), ("big", {"x": value}), ("after", None)]:
            await api.get_client().track(name, {"targetingKey": "u"}, details)
    assert [line["key"] for line in lines_in(tmp_path)] == encoded == ["before", "after"]
    assert api.stats()["file"].failed == 1
    assert "too large: over the limit of 262144 bytes for an event ('big')" in caplog.text


async def test_an_event_that_only_looks_too_large_is_written(tmp_path):
    context = {"targetingKey": "u", "note": "x" * 300_000}
    async with OpenFeature(exporters=[FileExporter(tmp_path)], context=context) as api:
        await api.get_client().track("e", {"note": "replaced"}, {"digits": [0] * 130_000})
        await api.get_client().get_boolean_value("flag", False)
    assert sorted(line["key"] for line in lines_in(tmp_path)) == ["e", "flag"]


async def test_a_sink_that_does_not_encode_gets_an_event_over_max_event_bytes():
    sink = Collector(delivery=Delivery(max_event_bytes=1000))
    async with OpenFeature(exporters=[sink]) as api:
        await api.get_client().track("e", {"targetingKey": "u"}, {"x": "x" * 1_000_000})
    assert len(sink.events[0].details.attributes["x"]) == 1_000_000


async def test_a_large_event_does_not_cost_one_that_shares_its_id(tmp_path):
    async with OpenFeature(exporters=[FileExporter(tmp_path, name="file")]) as api:
        for name, text in [("big", "x" * 300_000), ("small", "x")]:
            await api.get_client().track(name, {"targetingKey": "u"}, {"x": text}, event_id=7)
    assert [line["key"] for line in lines_in(tmp_path)] == ["small"]
    assert (api.stats()["file"].delivered, api.stats()["file"].failed) == (1, 1)


UNDER_A_CAP = """
import asyncio, resource
from aioopenfeature import OpenFeature
from aioopenfeature.exporters import FileExporter

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

async def main():
    tree = "leaf"
    for _ in range(30):
        tree = [tree, tree]
    values = [tree, ["x" * 20_000] * 100_000, [{"a": "x" * 100}] * 100_000, "x" * 10**8]
    async with OpenFeature(exporters=[FileExporter("events", name="file")]) as api:
        before = peak()
        for value in values:
            await api.get_client().track("big", {"targetingKey": "u"}, {"x": value})
    stats = api.stats()["file"]
    print("result:", stats.delivered, stats.failed, peak() - before < 50)

resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limits on a process")
def test_vast_events_take_little_memory(tmp_path):
    assert "result: 3 1 True" in run([sys.executable, "-c", UNDER_A_CAP], tmp_path)
