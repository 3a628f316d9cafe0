"""The lazy strings, proxies, addresses and URLs of frameworks and libraries become their text."""

import ipaddress

import pytest

from aioopenfeature import EvaluationContext
from tests.model.support import check_stands_for

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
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


def library(maker, module, name, text):
    return pytest.param(maker(module, name), text, id=f"{module}.{name}")


STAND_INS = [
    pytest.param(django_lazy, "hello", id="django lazy"),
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
    library(made_by, "httpx2", "URL", URL),
]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("make", "text"), STAND_INS)
async def test_it_is_its_text_wherever_text_is_taken(make, text, tmp_path, caplog, anyio_backend):
    await check_stands_for(make(text), text, tmp_path)
    assert caplog.messages == []


def test_a_proxy_is_read_as_what_it_stands_for():
    proxy = put_off_by("werkzeug.local", "LocalProxy")
    given = {"ip": ipaddress.ip_address("192.0.2.1"), "seats": 3, "staff": True, "tags": ["a"]}
    context = EvaluationContext("u", {name: proxy(value) for name, value in given.items()})
    assert repr(context) == repr(EvaluationContext("u", given))


def test_secrets_and_lazy_numbers_are_not_taken_for_text(caplog):
    lazy = pytest.importorskip("django.utils.functional").lazy
    given = {
        "starlette": made_by("starlette.datastructures", "Secret")("hunter2"),
        "pydantic": made_by("pydantic", "SecretStr")("hunter2"),
        "number": lazy(int, int)(3),
    }
    assert EvaluationContext("u", given).attributes == {}
    assert "hunter2" not in caplog.text
