"""Sections 2.7 and 6: tracking. The order of contexts is in test_context.py."""

import pytest

from aioopenfeature import EvaluationContext, Provider, TrackingEventDetails
from tests.spec.support import Collector, Spy, Stub, Tracking

pytestmark = pytest.mark.anyio

USER, DETAILS = EvaluationContext("u"), TrackingEventDetails(9.5, {"currency": "EUR"})
NOBODY, NOTHING = EvaluationContext(), TrackingEventDetails()


@pytest.mark.spec("2.7.1", "6.1.1.1")
@pytest.mark.parametrize(
    ("arguments", "context", "details"),
    [
        ((), NOBODY, NOTHING),
        ((USER,), USER, NOTHING),
        ((USER, DETAILS), USER, DETAILS),
        ((None, DETAILS), NOBODY, DETAILS),
        ((DETAILS,), NOBODY, DETAILS),
        (({"targetingKey": "u"}, {"value": 9.5, "currency": "EUR"}), USER, DETAILS),
        (({"targeting_key": "u"}, 3), USER, TrackingEventDetails(3)),
    ],
)
async def test_track_takes_a_name_a_context_and_details(api, client, arguments, context, details):
    await api.set_provider(provider := Tracking())
    assert await client.track("bought", *arguments) is None
    assert client.track_nowait("bought", *arguments) is None
    assert await api.flush()
    assert provider.tracked == [("bought", context, details)] * 2


@pytest.mark.spec("6.1.1.1")
async def test_an_event_goes_to_its_domains_provider_and_runs_no_hook(api):
    await api.set_provider(default := Tracking())
    await api.set_provider(shop := Tracking(), "shop")
    api.add_hooks([hook := Spy()])
    await api.get_client("shop").track(
        tracking_event_name="bought", evaluation_context=USER, tracking_event_details=DETAILS
    )
    await api.flush()
    assert (default.tracked, shop.tracked, hook.log) == ([], [("bought", USER, DETAILS)], [])


@pytest.mark.spec("6.1.4")
async def test_track_does_nothing_for_a_provider_that_does_not_track(api, client, caplog):
    assert not hasattr(Provider, "track")
    await api.set_provider(Stub())
    await client.track("bought", USER)
    assert (await api.flush(), api.stats(), caplog.messages) == (True, {}, [])
    await api.add_exporter(exporter := Collector())
    await client.track("exported", USER)
    await api.flush()
    assert [event.name for event in exporter.events] == ["exported"]


@pytest.mark.spec("6.2.1", "6.2.2")
def test_details_have_an_optional_number_and_typed_fields():
    fields = {"b": True, "s": "x", "i": 1, "f": 0.5, "o": {"k": (1,)}}
    assert [TrackingEventDetails(value).value for value in (None, 0, 9.5)] == [None, 0, 9.5]
    assert TrackingEventDetails(attributes=fields).attributes == fields
