"""A sink that refuses all that it is sent is not healthy, until it delivers again."""

import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import BatchRejectedError, PartialError, PermanentError
from aioopenfeature.exporters import FileExporter
from tests.support.sinks import USER, Tracker, broken, counts, raising, state, track

pytestmark = pytest.mark.anyio


async def reject_each(events):
    raise PartialError("no", rejected=[event.id for event in events])


async def send_batches(api, count, *names):
    for _ in range(count):
        await track(api, *names)
        await api.flush()


@pytest.mark.parametrize(
    "fault", [raising(PermanentError), raising(BatchRejectedError), reject_each]
)
@pytest.mark.parametrize(("has_spool", "names"), [(False, "a"), (False, "abc"), (True, "a")])
async def test_it_is_down_until_it_delivers(fault, has_spool, names, tmp_path):
    store = broken(fault)
    delivery = Delivery(spool=tmp_path if has_spool else None)
    async with OpenFeature(exporters=[store], delivery=delivery) as api:
        await send_batches(api, 4, *names)
        assert (api.health()["ok"], state(api)) == (True, "up")
        await send_batches(api, 1, *names)
        assert (api.health()["ok"], state(api)) == (False, "down")
        store.fault = None
        await send_batches(api, 1, "good")
        assert (api.health()["ok"], state(api)) == (True, "up")
    assert counts(api) == (1, 0, 5 * len(names), 0)


async def test_a_provider_whose_track_always_raises_is_down():
    async with OpenFeature(broken(raising(KeyError), Tracker())) as api:
        await send_batches(api, 5, "a")
        assert (api.health()["ok"], state(api, "provider")) == (False, "down")


@pytest.mark.parametrize("names", [("good", "bad"), ("bad", "good")])
async def test_a_sink_that_takes_some_of_each_batch_stays_up(names):
    fault = raising(BatchRejectedError, only=lambda event: event.name == "bad")
    async with OpenFeature(exporters=[broken(fault)], delivery=Delivery(batch_size=2)) as api:
        await send_batches(api, 1, *names * 20)
        assert (state(api), counts(api)) == ("up", (20, 0, 20, 0))


async def test_events_that_never_reached_the_sink_say_nothing_of_it(tmp_path):
    exporter = FileExporter(tmp_path, name="store", delivery=Delivery(max_event_bytes=1000))
    async with OpenFeature(exporters=[exporter]) as api:
        for _ in range(10):
            await api.get_client().track("large", USER, {"text": "x" * 2000})
            await track(api, "")
            await api.flush()
        assert (state(api), counts(api)) == ("up", (0, 0, 20, 0))
