"""A Django shop in one file, with a new checkout for its staff. Events go to `events/`.

python examples/django_app.py migrate
uvicorn examples.django_app:application  # Or: gunicorn examples.django_app:wsgi_application
curl -X POST -c cookies localhost:8000/sign-in/ada
curl -X POST -b cookies 'localhost:8000/checkout?amount=99.5'
"""

from django.conf import settings
from django.contrib import auth
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.django import get_asgi_application
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

flag = InMemoryFlag(
    "off",
    {"on": True, "off": False},
    context_evaluator=lambda _, user: "on" if user.attributes.get("staff") else None,
)
api = OpenFeature(InMemoryProvider({"new-checkout": flag}), exporters=[FileExporter("events")])
client = api.get_sync_client()


def user_context(request: HttpRequest) -> EvaluationContext:
    return EvaluationContext(request.user.get_username(), {"staff": request.user.is_staff})


settings.configure(
    SECRET_KEY="only for this example",
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "aioopenfeature.integrations.django.OpenFeatureMiddleware",
    ],
    OPENFEATURE_API=api,
    OPENFEATURE_CONTEXT=user_context,
)


def sign_in(request: HttpRequest, name: str) -> JsonResponse:
    """A real shop would ask for a password."""
    users = auth.get_user_model().objects
    user, _ = users.get_or_create(username=name, defaults={"is_staff": name == "ada"})
    auth.login(request, user)
    return JsonResponse({"user": name})


def checkout(request: HttpRequest) -> JsonResponse:
    is_new = client.get_boolean_value("new-checkout", False)
    client.track("purchase", TrackingEventDetails(float(request.GET["amount"])))
    return JsonResponse({"new_checkout": is_new})


urlpatterns = [path("sign-in/<name>", sign_in), path("checkout", checkout)]
application = get_asgi_application()
wsgi_application = get_wsgi_application()

if __name__ == "__main__":
    execute_from_command_line()
