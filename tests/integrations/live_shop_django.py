"""The live shop in Django. Its view finds the user with the ORM, and signs them in."""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import models
from django.http import JsonResponse
from django.urls import path

from tests.integrations.live_shop import api, serve

settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    MIDDLEWARE=["aioopenfeature.integrations.django.OpenFeatureMiddleware"],
    OPENFEATURE_API=api,
)
application = get_wsgi_application()


class Shopper(models.Model):
    name = models.TextField(primary_key=True)
    is_authenticated = True

    class Meta:
        app_label = "shop"


def view(request, what):
    request.user = Shopper.objects.filter(name=request.headers["x-user"]).first()
    return JsonResponse(serve(what), safe=False)


urlpatterns = [path("<what>", view)]
