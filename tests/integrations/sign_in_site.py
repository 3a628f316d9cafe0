"""A site with Django's real authentication and Django REST framework, run by `test_django_sign_in`.

Django's set-up cannot be undone, so this is a program. It asks for each path as the visitor and as
Bob, who has a session, and prints the context of each purchase.
"""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import django
from django.conf import settings

from tests.integrations.support import Sink, instance

api = instance(sink := Sink())
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="for tests",
    OPENFEATURE_API=api,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.sessions",
        "rest_framework.authtoken",
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "aioopenfeature.integrations.django.OpenFeatureMiddleware",
    ],
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [
            "rest_framework.authentication.TokenAuthentication",
            "rest_framework.authentication.SessionAuthentication",
        ]
    },
)
django.setup()

from django.contrib import auth  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.http import HttpResponse, StreamingHttpResponse  # noqa: E402
from django.test import AsyncClient, Client  # noqa: E402
from django.urls import path  # noqa: E402
from django.utils.functional import SimpleLazyObject  # noqa: E402
from rest_framework.authtoken.models import Token  # noqa: E402
from rest_framework.decorators import api_view  # noqa: E402

ADA, BOB = 1, 2
pool = ThreadPoolExecutor(1)


def buy():
    api.get_client().track_nowait("purchase")
    return HttpResponse()


def ada():
    return User.objects.get(pk=ADA)


@api_view(["GET"])
def rest(request):
    return buy()


def login(request):
    auth.login(request, ada())
    return buy()


async def alogin(request):
    await auth.alogin(request, await User.objects.aget(pk=ADA))
    return buy()


def logout(request):
    auth.logout(request)
    return buy()


def login_and_stream(request):
    request.user = ada()
    return StreamingHttpResponse(buy().content for _ in range(1))


def own_attribute(request):
    api.set_transaction_context(api.get_transaction_context().merge({"country": "NO"}))
    return login(request)


def own_key(request):
    api.set_transaction_context({"targeting_key": "acme"})
    return login(request)


async def lazy_user_on_the_loop(request):
    request.user = SimpleLazyObject(lambda: sys.exit("a lazy user was loaded"))
    return buy()


def user_without_a_key(request):
    request.user = type("Service", (), {"is_authenticated": True})()
    return buy()


def shared_thread(request):
    pool.submit(setattr, request, "user", ada()).result()
    return pool.submit(buy).result()


VIEWS = [
    *(login, alogin, logout, login_and_stream, own_attribute, own_key),
    *(lazy_user_on_the_loop, user_without_a_key, shared_thread),
]
urlpatterns = [path("rest", rest), *(path(view.__name__, view) for view in VIEWS)]
REQUESTS = {
    "rest with a token": ("/rest", {"Authorization": "Token adas"}),
    "rest": ("/rest", {}),
    **{view.__name__: (f"/{view.__name__}", {}) for view in VIEWS},
}


def ask(client, url, headers):
    if isinstance(client, AsyncClient):
        response = asyncio.run(client.get(url, headers=headers))
    else:
        response = client.get(url, headers=headers)
        response.wsgi_request.user = ada()  # The request is over, so this must change nothing.
    assert response.status_code == 200
    response.getvalue()
    assert api.export_context() == {}
    assert api.get_sync_client().flush()
    [event] = sink.events
    sink.events.clear()
    return event.context.to_dict()


def main():
    call_command("migrate", verbosity=0)
    Token.objects.create(key="adas", user=User.objects.create(pk=ADA, username="ada"))
    bob = User.objects.create(pk=BOB, username="bob")
    contexts = {"wsgi": {}, "asgi": {}}
    with api:
        for server, make_client in {"wsgi": Client, "asgi": AsyncClient}.items():
            for name, request in REQUESTS.items():
                visitor, member = make_client(), make_client()
                member.force_login(bob)
                contexts[server][name] = [ask(visitor, *request), ask(member, *request)]
    print(json.dumps(contexts))


if __name__ == "__main__":
    main()
