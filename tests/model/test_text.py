"""Values that stand for text become their text, and a duration becomes its seconds."""

import ipaddress
from collections import UserString
from datetime import timedelta
from unittest.mock import Mock
from urllib.parse import urlparse, urlsplit

import pytest

from aioopenfeature import EvaluationContext, Flag, TrackingEventDetails
from tests.model.support import record
from tests.spec.support import Stub

pytestmark = pytest.mark.anyio
URL = "https://example.com/a?b=1"
DATABASE = "postgresql://a.example.com:5432,b.example.com:5432/shop"


def django_lazy(text):
    functional = pytest.importorskip("django.utils.functional")
    safestring = pytest.importorskip("django.utils.safestring")
    return functional.lazy(safestring.SafeString, str)(text)


def made_by(module, name):
    return lambda text: getattr(pytest.importorskip(module), name)(text)


def put_off_by(module, name):
    return lambda text: made_by(module, name)(lambda: text)


def standard(make, text):
    return pytest.param(make, text, id=make.__name__)


def library(maker, module, name, text):
    return pytest.param(maker(module, name), text, id=f"{module}.{name}", marks=pytest.mark.slow)


STAND_INS = [
    standard(UserString, "hello"),
    standard(ipaddress.IPv4Address, "192.0.2.1"),
    standard(ipaddress.IPv6Address, "2001:db8::1"),
    standard(ipaddress.IPv4Network, "192.0.2.0/24"),
    standard(ipaddress.IPv6Interface, "2001:db8::1/64"),
    standard(urlparse, URL),
    standard(urlsplit, URL),
    pytest.param(django_lazy, "hello", id="django lazy", marks=pytest.mark.slow),
    library(put_off_by, "django.utils.functional", "SimpleLazyObject", "hello"),
    library(put_off_by, "werkzeug.local", "LocalProxy", "hello"),
    library(put_off_by, "celery.local", "Proxy", "hello"),
    library(put_off_by, "flask_babel", "LazyString", "hello"),
    library(put_off_by, "babel.support", "LazyProxy", "hello"),
    library(made_by, "wrapt", "ObjectProxy", "hello"),
    library(made_by, "netaddr", "IPAddress", "192.0.2.1"),
    library(made_by, "netaddr", "IPNetwork", "192.0.2.0/24"),
    library(made_by, "furl", "furl", URL),
    library(made_by, "httpx", "URL", URL),
    library(made_by, "hyperlink", "parse", URL),
    library(made_by, "pydantic", "HttpUrl", URL),
    library(made_by, "pydantic", "PostgresDsn", DATABASE),
    library(made_by, "pydantic_core", "Url", URL),
    library(made_by, "starlette.datastructures", "URL", URL),
    library(made_by, "urllib3.util", "parse_url", URL),
    library(made_by, "yarl", "URL", URL),
]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("make", "text"), STAND_INS)
async def test_it_is_its_text_wherever_text_is_taken(make, text, tmp_path, caplog, anyio_backend):
    given = make(text)

    async def act(client):
        context = EvaluationContext(given, {"one": given, "many": [given]})
        await client.get_boolean_value(given, False, context)
        await client.track(given, context, {"detail": given}, event_id=given)

    provider = Stub()
    events = {event.kind: event for event in await record(tmp_path, act, provider)}
    exposure, tracked = events["feature"], events["tracking"]
    found = [
        Flag(given, False).key,
        exposure.flag_key,
        exposure.replace(variant=given).variant,
        tracked.name,
        tracked.id,
        tracked.context.targeting_key,
        tracked.context.attributes["one"],
        tracked.context.attributes["many"][0],
        tracked.details.attributes["detail"],
    ]
    if type(given).__hash__ is not None:
        found += EvaluationContext("u", {given: 1}).attributes
    assert {(type(one), one) for one in found} == {(str, text)}
    assert caplog.messages == []


@pytest.mark.slow
def test_a_proxy_is_read_as_what_it_stands_for():
    proxy = put_off_by("werkzeug.local", "LocalProxy")
    given = {"ip": ipaddress.ip_address("192.0.2.1"), "seats": 3, "staff": True, "tags": ["a"]}
    context = EvaluationContext("u", {name: proxy(value) for name, value in given.items()})
    assert repr(context) == repr(EvaluationContext("u", given))


@pytest.mark.slow
def test_secrets_and_lazy_numbers_are_not_taken_for_text(caplog):
    lazy = pytest.importorskip("django.utils.functional").lazy
    given = {
        "starlette": made_by("starlette.datastructures", "Secret")("hunter2"),
        "pydantic": made_by("pydantic", "SecretStr")("hunter2"),
        "number": lazy(int, int)(3),
    }
    assert EvaluationContext("u", given).attributes == {}
    assert "hunter2" not in caplog.text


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
