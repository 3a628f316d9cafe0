"""One shop for gunicorn in each framework. Every other purchase is made in a streamed body."""

from aioopenfeature.integrations.wsgi import OpenFeatureMiddleware
from tests.integrations.sync_shop import api, buy

urlpatterns = []


def respond(number):
    def chunks():
        yield b"null"
        buy(number)

    return chunks() if int(number) % 2 else list(chunks())


def user(request):
    return {"targeting_key": request.headers["x-user"]}


def wsgi():
    def app(environ, start_response):
        start_response("200 OK", [])
        return respond(environ["PATH_INFO"][1:])

    return OpenFeatureMiddleware(
        app, api, lambda environ: {"targeting_key": environ["HTTP_X_USER"]}
    )


def flask():
    from flask import Flask, Response

    from aioopenfeature.integrations.flask import setup

    app = Flask(__name__)
    setup(app, api, user)
    app.post("/<number>")(lambda number: Response(respond(number)))
    return app


def django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import StreamingHttpResponse
    from django.urls import path

    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        MIDDLEWARE=["aioopenfeature.integrations.django.OpenFeatureMiddleware"],
        OPENFEATURE_API=api,
        OPENFEATURE_CONTEXT=user,
    )
    urlpatterns.append(path("<number>", lambda _, number: StreamingHttpResponse(respond(number))))
    return get_wsgi_application()
