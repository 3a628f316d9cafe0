"""Values that stand for text become their text, and a duration becomes its seconds."""

import ipaddress
from collections import UserString
from datetime import timedelta
from unittest.mock import Mock
from urllib.parse import urlparse, urlsplit

import pytest

from aioopenfeature import EvaluationContext, TrackingEventDetails
from tests.model.support import check_stands_for, record

pytestmark = pytest.mark.anyio
URL = "https://example.com/a?b=1"
STAND_INS = [
    (UserString, "hello"),
    (ipaddress.IPv4Address, "192.0.2.1"),
    (ipaddress.IPv6Address, "2001:db8::1"),
    (ipaddress.IPv4Network, "192.0.2.0/24"),
    (ipaddress.IPv6Interface, "2001:db8::1/64"),
    (urlparse, URL),
    (urlsplit, URL),
]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("make", "text"), STAND_INS)
async def test_it_is_its_text_wherever_text_is_taken(make, text, tmp_path, caplog, anyio_backend):
    await check_stands_for(make(text), text, tmp_path)
    assert caplog.messages == []


def test_an_object_that_has_every_method_is_not_taken_for_text(caplog):
    assert EvaluationContext("u", {"double": Mock()}).attributes == {}
    assert "unknown type Mock" in caplog.text


async def test_a_lazy_string_that_raises_costs_only_its_field_or_its_event(tmp_path, caplog):
    class Untranslatable:
        def __getattr__(self, name):
            raise RuntimeError("no language is active")

    async def act(client):
        await client.track(Untranslatable(), {"targetingKey": "u"})
        await client.track("id", {"targetingKey": "u"}, event_id=Untranslatable())
        await client.track("field", {"targetingKey": "u", "title": Untranslatable()})

    [event] = await record(tmp_path, act)
    assert (event.name, event.context) == ("field", EvaluationContext("u"))
    assert "raised RuntimeError" in caplog.text


def test_a_duration_is_its_seconds(caplog):
    took = timedelta(minutes=1, milliseconds=500)
    assert TrackingEventDetails(took, {"wait": -took}).to_dict() == {"value": 60.5, "wait": -60.5}
    assert caplog.messages == []
    assert EvaluationContext(timedelta(seconds=7)).targeting_key is None
